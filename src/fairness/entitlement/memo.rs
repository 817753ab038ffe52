//! Keeps the division of each pool from one question to the next.
//!
//! Dividing a pool goes through all the queues that have pods there. Two common changes to one leaf's demand leave
//! the others' parts as they are, and so need no new division: the leaf still wants at least what it gets, or there is
//! enough of the resource for everybody.

use std::sync::Arc;

use super::{DemandShift, PoolEntitlements};
use crate::fairness::{Amounts, Ledger, pools::PoolId, tree::QueueId};

/// How many answers for a corrected demand are remembered for one pool.
const MAX_SHIFTED: usize = 3;
/// After changes to more leaves than this, the pool is divided again.
const MAX_CHANGED: usize = 16;

#[derive(Default)]
struct PoolMemo {
    /// For the demand that the ledger showed before the leaves in `changed` changed theirs.
    plain: Option<Arc<PoolEntitlements>>,
    changed: Vec<QueueId>,
    /// Each with a leaf, and how much more it wants than the ledger shows.
    shifted: Vec<(QueueId, Amounts, Arc<PoolEntitlements>)>,
}

#[derive(Default)]
pub(in crate::fairness) struct EntitlementMemo {
    pools: Vec<PoolMemo>,
    divisions: u64,
}

impl EntitlementMemo {
    pub fn clear(&mut self) {
        self.pools.clear();
    }

    /// Records that a leaf's demand in a pool has changed.
    pub fn touch(&mut self, leaf: QueueId, pool: PoolId) {
        let Some(memo) = self.pools.get_mut(pool) else { return };
        memo.shifted.clear();
        if memo.plain.is_some() && !memo.changed.contains(&leaf) {
            memo.changed.push(leaf);
            memo.plain.take_if(|_| memo.changed.len() > MAX_CHANGED);
        }
    }
}

impl PoolEntitlements {
    fn position(&self, queue: QueueId) -> Option<usize> {
        self.of_leaf(queue).queue.map(|queue| queue.position)
    }

    /// Takes in a leaf's new demand. `None` if that may move another queue's part, and this is then of no more use.
    fn follow(&mut self, leaf: QueueId, pool: PoolId, ledger: &Ledger) -> Option<()> {
        let (tree, position) = (&ledger.tree, self.position(leaf)?);
        tree[leaf].children.is_empty().then_some(())?;
        for index in 0..self.parts.len() {
            let parts = &mut self.parts[index];
            let wanted = ledger.usage(leaf, pool).wanted(&parts.resource, 0, tree[leaf].closed.is_some());
            let (before, (total, _)) =
                (std::mem::replace(&mut parts.wanted[position], wanted), parts.by_position[position]);
            let more = wanted - before;
            if more == 0.0 || (before > total && wanted >= total) {
                continue;
            }
            let is_unbounded = |queue| {
                ledger.guaranteed(queue, pool).is_none_or(|amounts| amounts.get(&parts.resource) == 0)
                    && tree[queue].own_max(&ledger.pools[pool].name, &parts.resource).is_none()
                    && !tree.is_outbid(queue)
            };
            (parts.spare >= more.max(0.0) && tree.chain(leaf).all(is_unbounded)).then_some(())?;
            parts.spare -= more;
            for queue in tree.chain(leaf) {
                let position = self.position(queue)?;
                self.parts[index].by_position[position].0 += more;
            }
        }
        Some(())
    }
}

impl Ledger {
    pub(super) fn pool_entitlements(
        &self,
        pool: PoolId,
        DemandShift { leaf, by_pool }: &DemandShift,
    ) -> Arc<PoolEntitlements> {
        let EntitlementMemo { pools, divisions } = &mut *self.entitlement_memo.borrow_mut();
        pools.resize_with(self.pools.ids().end.max(pool + 1), PoolMemo::default);
        let memo = &mut pools[pool];
        let mut divide = |shift| {
            *divisions += 1;
            Arc::new(self.divide(pool, shift, *divisions))
        };
        let Some((_, wanted)) = by_pool.iter().find(|(own, _)| *own == pool) else {
            if !memo.changed.is_empty() {
                memo.plain.take_if(|plain| !self.update(Arc::make_mut(plain), pool, &memo.changed));
                memo.changed.clear();
            }
            return memo.plain.get_or_insert_with(|| divide(None)).clone();
        };
        let known =
            memo.shifted.iter().find(|(own, amounts, _)| amounts == wanted && self.are_alike_in(pool, [*own, *leaf]));
        if let Some((.., known)) = known {
            return known.clone();
        }
        if memo.shifted.len() >= MAX_SHIFTED {
            // The first answer that serves many leaves is the one that is asked for again.
            memo.shifted.retain(|(leaf, ..)| !self.accounts[*leaf].account.knows(pool));
            memo.shifted.truncate(1);
        }
        let entitlements = divide(Some((*leaf, wanted)));
        memo.shifted.push((*leaf, wanted.clone(), entitlements.clone()));
        entitlements
    }

    /// Returns whether the division could be brought up to date.
    fn update(&self, known: &mut PoolEntitlements, pool: PoolId, changed: &[QueueId]) -> bool {
        let none = Amounts::NONE;
        let listed =
            self.wanted_resources(pool, &none).into_iter().filter(|name| self.pools[pool].total.find(name).is_some());
        let is_updated = listed.eq(known.parts.iter().map(|parts| &parts.resource))
            && changed.iter().all(|leaf| known.follow(*leaf, pool, self).is_some());
        #[cfg(test)]
        if is_updated {
            self.assert_is_as_if_divided(known, pool);
        }
        is_updated
    }

    /// Whether two leaves would get the same part of a pool for the same demand. Among many teams and many pools,
    /// most are such: siblings of one weight that are new to the pool.
    fn are_alike_in(&self, pool: PoolId, [own, other]: [QueueId; 2]) -> bool {
        let is_plain = |leaf: QueueId| {
            let has_quota = self.tree[leaf].spec.pools.iter().any(|quota| quota.pool == self.pools[pool].name);
            !(has_quota
                || self.accounts[leaf].account.knows(pool)
                || self.tree[leaf].closed.is_some()
                || self.tree.is_outbid(leaf))
        };
        let place = |leaf: QueueId| (self.tree[leaf].parent, self.weight(leaf, pool).to_bits());
        own == other || (is_plain(own) && is_plain(other) && place(own) == place(other))
    }
}

#[cfg(test)]
impl Ledger {
    /// Every update of every test with few queues is checked here.
    fn assert_is_as_if_divided(&self, known: &PoolEntitlements, pool: PoolId) {
        if known.queues.len() > 50 {
            return;
        }
        let fresh = self.divide(pool, None, 0);
        for queue in &fresh.queues {
            let [known_part, fresh_part] = [known, &fresh].map(|it| it.of_leaf(queue.id));
            assert!(known_part.may_limit() || !fresh_part.may_limit(), "{} is limited", self.name(queue.id));
            for resource in fresh.parts.iter().map(|parts| &parts.resource) {
                assert_eq!(known_part.get(resource), fresh_part.get(resource), "{} {resource}", self.name(queue.id));
            }
        }
    }
}
