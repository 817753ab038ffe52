//! What is allowed in a queue, but looks like a mistake. None of it is a fault, since nodes and sellers may be yet to come.

use super::{
    Ledger,
    pools::PoolId,
    tree::{QueueId, ROOT},
};
use crate::model::{Credits, PoolQuota, ResourceName};

impl Ledger {
    pub(super) fn warning(&self, queue: QueueId) -> Option<String> {
        let node = &self.tree[queue];
        let is_idle_budget = node.spec.budget > Credits::ZERO && node.bought.is_none();
        let of_budget = || is_idle_budget.then(|| "it has a budget, but its parent has no market".into());
        node.spec.pools.iter().find_map(|quota| self.quota_warning(queue, quota)).or_else(of_budget)
    }

    fn quota_warning(&self, queue: QueueId, quota: &PoolQuota) -> Option<String> {
        let pool = self.pools.ids().find(|pool| self.pools[*pool].name == quota.pool)?;
        if self.pools[pool].nodes.is_empty() {
            return Some(format!("no node is in the pool {:?}", quota.pool));
        }
        quota.guaranteed.iter().filter(|(_, amount)| *amount > 0).find_map(|(name, amount)| {
            if self.pools[pool].total.get(name) < (*amount).into() {
                let amount = name.show(*amount);
                return Some(format!("its guarantee of {amount} {name} is more than the pool {:?} has", quota.pool));
            }
            self.overcommitment(queue, pool, name)
        })
    }

    fn own_guarantee(&self, queue: QueueId, pool: PoolId, name: &ResourceName) -> Option<i128> {
        self.guaranteed(queue, pool)?.find(name)
    }

    /// What the queues below one are guaranteed together. A queue with no guarantee of its own passes on its children's.
    fn guaranteed_below(&self, queue: QueueId, pool: PoolId, name: &ResourceName) -> i128 {
        let of = |child: &QueueId| {
            self.own_guarantee(*child, pool, name).unwrap_or_else(|| self.guaranteed_below(*child, pool, name))
        };
        self.tree[queue].children.iter().map(of).sum()
    }

    /// Says so if the queue and its siblings are guaranteed more than there is for them: the guarantee of the nearest
    /// ancestor that has one, or else the pool.
    fn overcommitment(&self, queue: QueueId, pool: PoolId, name: &ResourceName) -> Option<String> {
        let above = self.tree.chain(queue).skip(1).find_map(|it| Some((it, self.own_guarantee(it, pool, name)?)));
        let (above, available) = above.unwrap_or((ROOT, self.pools[pool].total.get(name)));
        let (promised, pool) = (self.guaranteed_below(above, pool, name), &self.pools[pool].name);
        (promised > available).then(|| {
            let [promised, available] = [promised, available].map(|amount| name.show_sum(amount));
            let bound = if above == ROOT {
                format!("the pool has only {available}")
            } else {
                format!("the queue {:?} above them is guaranteed only {available}", self.name(above))
            };
            format!("it and its siblings are guaranteed {promised} {name} in the pool {pool:?} together, but {bound}")
        })
    }
}
