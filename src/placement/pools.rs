//! The node pools that a pod could use. They need no Queue object.

use crate::{
    cache::{Cache, NodeSet},
    framework::ClusterState,
    model::{Pod, ResourceName, Sym},
};

pub(super) fn devices_of(pod: &Pod) -> impl Iterator<Item = &ResourceName> {
    pod.shape.demand.requests.iter().map(|(name, _)| name).filter(|name| name.is_device())
}

/// The nodes that the pod's selectors and tolerations allow.
pub(crate) fn suitable_nodes(pod: &Pod, cache: &Cache) -> NodeSet {
    cache.nodes().matching(&pod.shape.node_rule).and(&cache.nodes().tolerated(&pod.shape.tolerations))
}

/// The pools that have any of `nodes`, each with its name and all its nodes.
pub(crate) fn pools_of(nodes: &NodeSet, cluster: &ClusterState) -> Vec<(Sym, NodeSet)> {
    let topology = cluster.nodes().topology(&[cluster.queues.pool_label()]);
    let name = |label: &Sym| if label.is_empty() { "default".into() } else { label.clone() };
    topology.domains(0, nodes).into_iter().map(|pool| (name(&pool.name), pool.nodes.clone())).collect()
}

pub(super) fn has_several_pools(cluster: &ClusterState) -> bool {
    cluster.nodes().topology(&[cluster.queues.pool_label()]).root().children.len() > 1
}

/// The pools that have a suitable node. If some of those have the pod's devices, the others are left out.
pub(crate) fn usable_pools(pod: &Pod, cluster: &ClusterState) -> Vec<(Sym, NodeSet)> {
    let mut pools = pools_of(&suitable_nodes(pod, cluster), cluster);
    let has_devices = |(_, nodes): &(Sym, NodeSet)| {
        nodes.iter().any(|node| devices_of(pod).all(|name| cluster.nodes()[node].room.level(name).allocatable > 0))
    };
    if pools.len() > 1 && pools.iter().any(has_devices) {
        pools.retain(has_devices);
    }
    pools
}
