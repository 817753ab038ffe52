//! Quick bounds on where a gang's members could go, by sums of resources. The filters still have the last word.

use super::{Placer, Profile, Work, pools::suitable_nodes};
use crate::{
    cache::{NodeId, NodeSet, PodId},
    framework::ClusterState,
    model::{Pod, ResourceName},
};

/// How many like the pod fit in the amounts that `room` gives. `None` from that is no limit.
fn copies(pod: &Pod, room: impl Fn(&ResourceName) -> Option<i64>) -> usize {
    let needs = pod.shape.demand.requests.iter().chain([(&ResourceName::Pods, 1)]);
    let most = if pod.needs_own_node() { 1 } else { usize::MAX };
    needs.filter_map(|(name, amount)| Some((room(name)? / amount) as usize)).fold(most, usize::min)
}

/// Gives how many like the pod a node would hold were it empty.
pub(super) fn slots_when_empty<'a>(pod: &'a Pod, cluster: &'a ClusterState) -> impl Fn(NodeId) -> usize {
    let allocatable = |node: NodeId, name: &ResourceName| cluster.nodes()[node].room.level(name).allocatable;
    // An extender may look after a resource that no node lists.
    let names = pod.shape.demand.plain_requests().map(|(name, _)| name).chain([&ResourceName::Pods]);
    let listed =
        Vec::from_iter(names.filter(|name| cluster.nodes().existing().iter().any(|node| allocatable(node, name) > 0)));
    move |node| copies(pod, |name| Some(allocatable(node, name)).filter(|amount| *amount > 0 || listed.contains(&name)))
}

impl Profile {
    /// What a node has free for the pod, beside the reservations that it has to respect. `None` if the node does not
    /// list the resource.
    pub(super) fn free_for(&self, pod: &Pod, node: NodeId, name: &ResourceName, cluster: &ClusterState) -> Option<i64> {
        let level = Some(cluster.nodes()[node].room.level(name)).filter(|level| level.allocatable > 0)?;
        if cluster.reservations().is_empty() {
            return Some(level.free());
        }
        let reserved = self.respected(pod, node, cluster).map(|it| it.pod.shape.demand.takes(name));
        Some(reserved.fold(level.free(), i64::saturating_sub).max(0))
    }

    /// How many like the pod fit on a node that is known to take one.
    pub(super) fn slots(&self, pod: &Pod, node: NodeId, cluster: &ClusterState) -> usize {
        copies(pod, |name| self.free_for(pod, node, name, cluster)).max(1)
    }
}

impl Placer<'_> {
    /// The nodes that take a member now, or might once others of its gang are placed.
    pub(super) fn possible_nodes(&mut self, id: PodId, cluster: &ClusterState) -> NodeSet {
        let (pod, mut nodes) = (cluster.pod(id), self.feasible(id, None, cluster));
        if pod.may_need_other_pods() {
            let (suitable, profile) = (suitable_nodes(pod, cluster), self.profiles.of(pod));
            let admits = |node: &NodeId| {
                profile.admits(pod, *node, std::borrow::Cow::Borrowed(&cluster.nodes()[*node]), cluster)
            };
            nodes.unite(&suitable.iter().filter(admits).collect());
            self.work += Work::scan(suitable.len());
        }
        nodes
    }
}
