//! The pools in which a waiting pod could start, now or once an autoscaler has added nodes.

use super::{Ledger, PoolId, RequestedRoom};
use crate::{
    cache::Cache,
    model::{Pod, Sym},
};

impl Ledger {
    /// The pools that have a node which suits the pod or, if none has, the pool that it asks for.
    pub fn usable_pools(&self, pod: &Pod, cache: &Cache) -> Vec<PoolId> {
        let suitable =
            cache.nodes().matching(&pod.shape.node_rule).and(&cache.nodes().tolerated(&pod.shape.tolerations));
        let is_usable = |id: &PoolId| self.pools[*id].offers(pod) && self.pools[*id].nodes.overlaps(&suitable);
        let usable = Vec::from_iter(self.pools.ids().filter(is_usable));
        if usable.is_empty() { vec![self.pool_asked_by(pod).0] } else { usable }
    }

    /// Whether its limits would let the pod start once a pool had grown, if no other pod waited.
    pub fn admits_to_new_node(&self, pod: &Pod, cache: &Cache) -> bool {
        let admits = |pool| self.request_room(pod, pool, &RequestedRoom::default()).is_ok();
        self.pools_to_grow(pod, cache).into_iter().any(|pool| pool.is_none_or(admits))
    }

    /// The usable pools, and then those that are scaled to zero and that the pod or its queue names.
    ///
    /// `None` stands for a pool that no queue and no node has named. No limit holds there.
    pub fn pools_to_grow(&self, pod: &Pod, cache: &Cache) -> Vec<Option<PoolId>> {
        let mut pools = Vec::from_iter(self.usable_pools(pod, cache).into_iter().map(Some));
        let quotas = self.tree.chain(self.queue_of(pod)).flat_map(|queue| &self.tree[queue].spec.pools);
        let names: Vec<&Sym> = self.pools.names_in(pod).chain(quotas.map(|quota| &quota.pool)).collect();
        for name in names.into_iter().filter(|name| self.pools.allows(pod, name)) {
            let pool = self.pools.find(name);
            let is_open = pool.map_or(!self.is_unreclaimable(pod), |id| self.pools[id].total.is_empty());
            if is_open && !pools.contains(&pool) {
                pools.push(pool);
            }
        }
        pools
    }
}
