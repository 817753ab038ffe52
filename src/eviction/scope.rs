//! The parts of the cluster that a plan may lie in. A plan is made for each, and the cheapest is taken.

use std::sync::Arc;

use foldhash::HashMap;

use crate::{
    cache::{NodeSet, PodId},
    fairness::{Ledger, PoolId},
    framework::ClusterState,
    model::Pod,
    placement::{PodSet, Profile},
};

#[derive(Clone, Default)]
pub(super) struct Scope {
    /// The pool for each pod. Entitlements and limits are by pool, so nothing is reclaimed where this is not set.
    pub pools: Option<Arc<HashMap<PodId, PoolId>>>,
    /// The only nodes to use, if that is set.
    pub nodes: Option<NodeSet>,
}

/// The pools that have the pod's resources, and a node that its selectors and tolerations allow.
fn usable_pools(pod: &Pod, ledger: &Ledger, cluster: &ClusterState) -> Vec<PoolId> {
    let suitable =
        cluster.nodes().matching(&pod.shape.node_rule).and(&cluster.nodes().tolerated(&pod.shape.tolerations));
    let mut pools = Vec::from_iter(ledger.pools.ids().filter(|id| ledger.pools[*id].nodes.overlaps(&suitable)));
    if pools.iter().any(|id| ledger.pools[*id].offers(pod)) {
        pools.retain(|id| ledger.pools[*id].offers(pod));
    }
    pools.sort_by_key(|id| &ledger.pools[*id].name);
    pools
}

impl Scope {
    /// One for each pool that some pod can use. A pod that cannot use that pool goes to the first that it can.
    ///
    /// A gang that has a choice of pools also gets one that lets it spread over them.
    pub fn by_pool(pods: &PodSet, ledger: &Ledger, cluster: &ClusterState) -> Vec<Self> {
        let mut usable = HashMap::default();
        let mut choices = Vec::new();
        for pod in pods.members.iter().map(|id| cluster.pod(*id)) {
            let pools = usable.entry(&pod.shape).or_insert_with(|| usable_pools(pod, ledger, cluster));
            choices.extend(Vec::from_iter(pools.iter().copied().filter(|pool| !choices.contains(pool))));
        }
        let mut scopes = Vec::<Self>::new();
        for choice in choices {
            let pool_of = |id: &PodId| {
                let pools = &usable[&cluster.pod(*id).shape];
                Some((*id, if pools.contains(&choice) { choice } else { *pools.first()? }))
            };
            let pools = Some(Arc::new(pods.members.iter().filter_map(pool_of).collect()));
            if scopes.iter().all(|scope| scope.pools != pools) {
                scopes.push(Self { pools, nodes: None });
            }
        }
        if scopes.is_empty() || (scopes.len() > 1 && pods.need > 1) {
            scopes.push(Self::default());
        }
        scopes
    }

    /// Splits it by rack, for a gang that has to stay in one. The racks where it has room reserved come first.
    pub fn by_rack(self, pods: &PodSet, profile: &mut Profile, cluster: &ClusterState) -> Vec<Self> {
        let Some(rules) = profile.gang_auction().filter(|rules| !rules.spans_racks && pods.need > 1) else {
            return vec![self];
        };
        let of_gang = rules.racks_of_gang(cluster.pod(pods.leader()), cluster);
        let reserved: NodeSet = pods.members.iter().filter_map(|id| cluster.reserved_node(*id)).collect();
        let topology = rules.racks(cluster);
        let mut racks = topology.domains(0, of_gang.as_ref().unwrap_or(cluster.nodes().existing()));
        racks.sort_by_key(|rack| !rack.nodes.overlaps(&reserved));
        let narrow = |rack: &NodeSet| self.nodes.as_ref().map_or_else(|| rack.clone(), |nodes| nodes.and(rack));
        racks.into_iter().map(|rack| Self { pools: self.pools.clone(), nodes: Some(narrow(&rack.nodes)) }).collect()
    }

    /// The pods that have to start, each with its pool, as far as the scope gives those.
    pub fn claim(&self, pods: &PodSet) -> Vec<(PodId, PoolId)> {
        let with_pool = pods.members.iter().filter_map(|id| Some((*id, *self.pools.as_ref()?.get(id)?)));
        with_pool.take(pods.need).collect()
    }

    /// The nodes that a pod may use. `None` is all of them.
    pub fn nodes_for(&self, id: PodId, cluster: &ClusterState) -> Option<NodeSet> {
        let pool = || Some(&cluster.ledger()?.pools[*self.pools.as_ref()?.get(&id)?].nodes);
        match (pool(), &self.nodes) {
            (Some(pool), Some(nodes)) => Some(pool.and(nodes)),
            (pool, nodes) => pool.or(nodes.as_ref()).cloned(),
        }
    }
}
