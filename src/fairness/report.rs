//! The ledger as readers get it. The names of the serialized fields are a public format.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;
use serde::Serialize;

use super::{
    Amounts, Ledger,
    amounts::dominant,
    ledger::Account,
    market::{BuyerAccount, SellerTerms},
    pools::PoolId,
    standing::QueueTerms,
    tree::{Fault, QueueId},
};
use crate::model::Sym;

/// A report names this many of a queue's users, and of its applications: those with the largest shares.
const LISTED: usize = 20;

/// What a queue, a user or an application has in one pool.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Holdings {
    pub used: Amounts,
    pub drivers: Amounts,
    pub reserved: Amounts,
    pub pending: Amounts,
    pub headroom: Amounts,
    /// The dominant share of the pool that `used` is, from 0 to 1.
    pub share: f64,
    /// Set for a queue in `reports_with_terms`.
    #[serde(flatten)]
    pub terms: Option<QueueTerms>,
}

/// By pool, what every queue has there that has no pod there and no limit. Most queues are such in most pools.
type IdleHoldings = HashMap<PoolId, Arc<Holdings>>;

impl Holdings {
    pub fn columns(&self) -> [(&'static str, &Amounts); 5] {
        [
            ("used", &self.used),
            ("drivers", &self.drivers),
            ("reserved", &self.reserved),
            ("pending", &self.pending),
            ("headroom", &self.headroom),
        ]
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Member {
    pub name: String,
    pub pools: BTreeMap<Sym, Arc<Holdings>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct QueueReport {
    pub name: Sym,
    pub parent: Option<Sym>,
    pub weight: u32,
    #[serde(rename = "problem", serialize_with = "only_message")]
    pub fault: Option<Fault>,
    /// What is allowed, but looks like a mistake.
    pub warning: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub market: Option<SellerTerms>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<BuyerAccount>,
    /// By pool and resource, in cores, bytes or units.
    #[serde(rename = "pastUse", skip_serializing_if = "Option::is_none")]
    pub past_use: Option<BTreeMap<Sym, BTreeMap<String, f64>>>,
    pub pools: BTreeMap<Sym, Arc<Holdings>>,
    pub users: Vec<Member>,
    pub applications: Vec<Member>,
}

#[expect(clippy::ref_option, reason = "serde passes the field so")]
fn only_message<S: serde::Serializer>(fault: &Option<Fault>, serializer: S) -> Result<S::Ok, S::Error> {
    fault.as_ref().map(|fault| &fault.message).serialize(serializer)
}

impl Ledger {
    pub(super) fn share(&self, account: &Account, pool: PoolId) -> f64 {
        (dominant(account.get(pool).used.shares_of(&self.pools[pool].total)) * 1e4).round() / 1e4
    }

    /// For the pools that the account has pods in, and those that are `wanted`.
    fn holdings(
        &self,
        account: &Account,
        queue: QueueId,
        user: Option<&Sym>,
        wanted: impl Fn(PoolId) -> bool,
        idle: &mut IdleHoldings,
    ) -> BTreeMap<Sym, Arc<Holdings>> {
        let has_limits = self.tree[queue].is_limited || !self.tree[queue].children.is_empty();
        let each = self.pools.ids().filter_map(|pool| {
            let usage = account.get(pool);
            let is_idle = usage.used.is_empty() && usage.reserved.is_empty() && usage.pending.is_empty();
            let with_starving = |column: &Amounts, sign: i128| {
                let mut sum = column.clone();
                usage.starving.iter().for_each(|(name, amount)| sum.add(name, sign * amount));
                sum
            };
            let holdings = || Holdings {
                used: usage.used.clone(),
                drivers: usage.drivers.clone(),
                reserved: with_starving(&usage.reserved, 1),
                pending: with_starving(&usage.pending, -1),
                headroom: self.headroom(queue, pool, user),
                share: self.share(account, pool),
                terms: None,
            };
            (!is_idle || wanted(pool)).then(|| {
                let holdings = if is_idle && !has_limits {
                    idle.entry(pool).or_insert_with(|| Arc::new(holdings())).clone()
                } else {
                    Arc::new(holdings())
                };
                (self.pools[pool].name.clone(), holdings)
            })
        });
        each.collect()
    }

    /// Each is a namespace, an application's name if it is one, and an account.
    fn members<'a>(
        &self,
        queue: QueueId,
        all: impl Iterator<Item = (&'a Sym, Option<&'a Sym>, &'a Account)>,
    ) -> Vec<Member> {
        let largest = |account| dominant(self.pools.ids().map(|pool| self.share(account, pool)));
        let mut all: Vec<_> = all.map(|(user, name, account)| (largest(account), user, name, account)).collect();
        all.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then_with(|| (a.1, a.2).cmp(&(b.1, b.2))));
        let member = |(_, user, name, account): (_, &Sym, Option<&Sym>, _)| Member {
            name: name.map_or_else(|| user.to_string(), |name| format!("{user}/{name}")),
            pools: self.holdings(account, queue, Some(user), |_| false, &mut IdleHoldings::default()),
        };
        all.into_iter().take(LISTED).map(member).collect()
    }

    /// The queues that have a report, parents before their children.
    pub fn queues(&self) -> Vec<QueueId> {
        let (mut order, mut stack) = (Vec::new(), vec![super::tree::ROOT]);
        while let Some(queue) = stack.pop() {
            order.push(queue);
            stack.extend(self.tree[queue].children.iter().rev().filter(|child| !self.tree[**child].is_implicit_leaf));
        }
        order.split_off(1)
    }

    pub fn report(&self, queue: QueueId) -> QueueReport {
        self.report_with(queue, &mut IdleHoldings::default())
    }

    fn report_with(&self, queue: QueueId, idle: &mut IdleHoldings) -> QueueReport {
        let (node, book) = (&self.tree[queue], &self.accounts[queue]);
        let is_shown = |pool: PoolId| {
            let pool = &self.pools[pool];
            !pool.total.is_empty() || node.spec.pools.iter().any(|quota| quota.pool == pool.name)
        };
        QueueReport {
            name: node.spec.name.clone(),
            parent: node.spec.parent.clone(),
            weight: node.spec.weight,
            fault: node.fault.clone(),
            warning: self.warning(queue),
            market: node.spec.market.as_ref().map(|_| book.offer.clone()),
            account: node.bought.map(|_| book.position.clone()),
            past_use: self.past_use_report(queue),
            pools: self.holdings(&book.account, queue, None, is_shown, idle),
            users: self.members(queue, book.users.iter().map(|(user, account)| (user, None, account))),
            applications: self
                .members(queue, book.applications.iter().map(|((user, name), account)| (user, Some(name), account))),
        }
    }

    pub fn reports(&self) -> Vec<QueueReport> {
        let mut idle = IdleHoldings::default();
        self.queues().into_iter().map(|queue| self.report_with(queue, &mut idle)).collect()
    }

    /// `reports`, with each queue's terms in the pools where it has pods or a quota.
    pub fn reports_with_terms(&self) -> Vec<QueueReport> {
        let mut reports = self.reports();
        for (queue, report) in self.queues().into_iter().zip(&mut reports) {
            let has_quota =
                |pool: PoolId| self.tree[queue].spec.pools.iter().any(|quota| quota.pool == self.pools[pool].name);
            for pool in self.pools.ids().filter(|pool| self.accounts[queue].account.knows(*pool) || has_quota(*pool)) {
                if let Some(holdings) = report.pools.get_mut(&self.pools[pool].name) {
                    Arc::make_mut(holdings).terms = Some(self.terms(queue, pool));
                }
            }
        }
        reports
    }
}
