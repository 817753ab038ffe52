//! Each queue's use beside what it is promised, for `berth queues`. The names of the serialized fields are a public format.

use serde::Serialize;

use super::{Amounts, Ledger, entitlement::DemandShift, pools::PoolId, tree::QueueId};
use crate::model::{ResourceName, Sym};

/// What a queue may use of one pool.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QueueTerms {
    pub guaranteed: Amounts,
    pub entitled: Amounts,
    /// Its own limit.
    pub max: Amounts,
    /// Set if its parent has `fairShare`.
    pub past_share: Option<f64>,
}

/// One queue in one pool.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct QueueStanding {
    pub name: Sym,
    pub parent: Option<Sym>,
    /// How many queues are above it.
    #[serde(skip)]
    pub depth: usize,
    pub pool: Sym,
    pub weight: u32,
    #[serde(flatten)]
    pub terms: QueueTerms,
    pub used: Amounts,
    pub share: f64,
    pub pending_pods: usize,
    pub problem: Option<String>,
}

impl Ledger {
    pub(super) fn terms(&self, queue: QueueId, pool: PoolId) -> QueueTerms {
        let (entitlements, [mut entitled, mut max]) = (self.entitlements(DemandShift::default()), [Amounts::NONE; 2]);
        for (resource, _) in self.pools[pool].total.shared() {
            entitled.add(resource, entitlements.get(queue, pool, resource).map_or(0, |it| it.total));
        }
        let quotas = self.tree[queue].spec.pools.iter().filter(|quota| quota.pool == self.pools[pool].name);
        quotas.flat_map(|quota| &quota.max).for_each(|(resource, amount)| max.set(resource, (*amount).into()));
        let guaranteed = self.guaranteed(queue, pool).cloned().unwrap_or_default();
        QueueTerms { guaranteed, entitled, max, past_share: self.reported_past_share(queue, pool) }
    }

    fn standing(&self, queue: QueueId, pool: PoolId) -> QueueStanding {
        let (node, usage, name, mut used) =
            (&self.tree[queue], self.usage(queue, pool), &self.pools[pool].name, Amounts::NONE);
        usage.used.shared().for_each(|(resource, amount)| used.add(resource, amount));
        QueueStanding {
            name: node.spec.name.clone(),
            parent: node.spec.parent.clone(),
            depth: self.tree.chain(queue).count() - 1,
            pool: name.clone(),
            weight: node.spec.weight,
            terms: self.terms(queue, pool),
            used,
            share: self.share(&self.accounts[queue].account, pool),
            pending_pods: (usage.pending.get(&ResourceName::Pods) + usage.reserved.get(&ResourceName::Pods)) as usize,
            problem: node.fault.as_ref().map(|fault| fault.message.clone()).or_else(|| self.warning(queue)),
        }
    }

    /// By pool, with parents before their children. A pool with no node is left out, unless a queue names it or waits for it.
    pub fn standings(&self) -> Vec<QueueStanding> {
        let mut pools = Vec::from_iter(self.pools.ids());
        pools.sort_by_key(|pool| &self.pools[*pool].name);
        let is_shown = |queue: QueueId, pool: PoolId| {
            !self.pools[pool].nodes.is_empty()
                || !self.usage(queue, pool).pending.is_empty()
                || self.tree[queue].spec.pools.iter().any(|quota| quota.pool == self.pools[pool].name)
        };
        let each = pools.into_iter().flat_map(|pool| self.queues().into_iter().map(move |queue| (queue, pool)));
        each.filter(|(queue, pool)| is_shown(*queue, *pool)).map(|(queue, pool)| self.standing(queue, pool)).collect()
    }
}
