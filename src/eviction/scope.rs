//! The parts of the cluster that a plan may lie in. A plan is made for each, and the cheapest is taken.

use std::{collections::VecDeque, sync::Arc};

use foldhash::HashMap;

use crate::{
    cache::{NodeSet, PodId},
    fairness::{Ledger, PoolId},
    framework::ClusterState,
    model::Pod,
    placement::{Layout, PodSet, Profile, Region, suitable_nodes, tie_breaker},
};

/// A lone pod takes the cheapest plan of this many pools that have one.
pub(super) const POOLS_COMPARED: usize = 8;

#[derive(Clone, Default)]
pub(super) struct Scope {
    /// The pool for each pod. Entitlements and limits are by pool, so nothing is reclaimed where this is not set.
    pub pools: Option<Arc<HashMap<PodId, PoolId>>>,
    /// The only nodes to use, if that is set.
    pub nodes: Option<NodeSet>,
    /// Which of a gang's members have to be together, and where they are in this scope.
    pub layout: Arc<Layout>,
    pub region: Region,
    pub method: Method,
    /// It is one rack or domain among others, so a long search may leave it out.
    pub is_one_of_many: bool,
}

/// How the plan for a scope is made.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Method {
    /// Each pod in turn takes the node that is cheapest to clear.
    #[default]
    PodByPod,
    /// Each pod keeps the node that is reserved for it.
    KeepReserved,
    /// Ever more pods are taken off, until the whole gang can be placed.
    Clearing,
}

/// The pools that have the pod's resources, and a node that its selectors and tolerations allow.
fn usable_pools(pod: &Pod, ledger: &Ledger, cluster: &ClusterState) -> Vec<PoolId> {
    let suitable = suitable_nodes(pod, cluster);
    let is_suitable = |id: &PoolId| ledger.pools[*id].nodes.overlaps(&suitable);
    let mut pools = Vec::from_iter(ledger.pools.offering(pod).iter().copied().filter(is_suitable));
    if pools.is_empty() {
        pools.extend(ledger.pools.ids().filter(is_suitable));
        pools.sort_by_key(|id| &ledger.pools[*id].name);
    }
    pools
}

/// The pools for a lone pod to try, in order.
///
/// Among more pools than it compares, it starts where it has room reserved, or else at one that its name picks. If all
/// pods started at the first, each would have to pass the pools that those before it had exhausted.
pub(super) fn pools_to_try(id: PodId, ledger: &Ledger, cluster: &ClusterState) -> VecDeque<PoolId> {
    let mut pools = VecDeque::from(usable_pools(cluster.pod(id), ledger, cluster));
    if pools.len() > POOLS_COMPARED {
        let reserved = cluster.reserved_node(id).and_then(|node| ledger.pools.of(node));
        let first = pools.iter().position(|pool| Some(*pool) == reserved);
        pools.rotate_left(first.unwrap_or(tie_breaker(cluster.pod(id), 0) as usize % pools.len()));
    }
    pools
}

impl Scope {
    pub fn of_lone_pod(id: PodId, pool: PoolId) -> Self {
        Self { pools: Some(Arc::new(HashMap::from_iter([(id, pool)]))), ..Self::default() }
    }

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
                scopes.push(Self { pools, ..Self::default() });
            }
        }
        if scopes.is_empty() || (scopes.len() > 1 && pods.need > 1) {
            scopes.push(Self::default());
        }
        scopes
    }

    /// Splits it by the pools and domains that a gang could go to.
    pub fn by_region(
        &self,
        regions: &[Region],
        layout: &Arc<Layout>,
        pods: &PodSet,
        cluster: &ClusterState,
    ) -> Vec<Self> {
        let method = if layout.is_settled_by_region() { Method::PodByPod } else { Method::Clearing };
        let within = |region: &Region| Self {
            layout: layout.clone(),
            region: region.clone(),
            method,
            is_one_of_many: region.domain.is_some(),
            ..self.clone()
        };
        let largest = pods.largest(cluster);
        regions
            .iter()
            .map(within)
            .filter(|scope| scope.nodes_for(largest, cluster).is_none_or(|nodes| !nodes.is_empty()))
            .collect()
    }

    /// Splits it by rack, for a gang that has to stay in one. The racks where it has room reserved come first.
    pub fn by_rack(self, pods: &PodSet, profile: &mut Profile, cluster: &ClusterState) -> Vec<Self> {
        let Some(rules) =
            profile.gang_auction().filter(|rules| !rules.spans_racks && pods.need > 1 && !self.layout.has_topology())
        else {
            return vec![self];
        };
        let of_gang = rules.racks_of_gang(cluster.pod(pods.leader()), cluster);
        let reserved: NodeSet = pods.members.iter().filter_map(|id| cluster.reserved_node(*id)).collect();
        let topology = rules.racks(cluster);
        let mut racks = topology.domains(0, of_gang.as_ref().unwrap_or(cluster.nodes().existing()));
        racks.sort_by_key(|rack| !rack.nodes.overlaps(&reserved));
        let narrow = |rack: &NodeSet| self.nodes.as_ref().map_or_else(|| rack.clone(), |nodes| nodes.and(rack));
        racks
            .into_iter()
            .map(|rack| Self { nodes: Some(narrow(&rack.nodes)), is_one_of_many: true, ..self.clone() })
            .collect()
    }

    /// The pods that have to start, each with its pool, as far as the scope gives those.
    pub fn claim(&self, pods: &PodSet) -> Vec<(PodId, PoolId)> {
        let with_pool = pods.candidates().iter().filter_map(|id| Some((*id, *self.pools.as_ref()?.get(id)?)));
        with_pool.take(pods.need).collect()
    }

    /// The nodes that a pod may use. `None` is all of them.
    pub fn nodes_for(&self, id: PodId, cluster: &ClusterState) -> Option<NodeSet> {
        let pool = || Some(&cluster.ledger()?.pools[*self.pools.as_ref()?.get(&id)?].nodes);
        let (pool, of_region) = (pool().cloned(), self.layout.nodes_for(id, &self.region));
        [pool, self.nodes.clone(), of_region].into_iter().flatten().reduce(|all, more| all.and(&more))
    }
}
