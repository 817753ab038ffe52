//! Why one node does not take a waiting pod.

use super::Engine;
use crate::{
    cache::NodeId,
    model::{Reason, Uid},
};

impl Engine {
    /// What would have to change on the node, each as a phrase to follow its name. It is empty if the pod waits for
    /// something that has nothing to do with the node.
    pub fn node_gaps(&mut self, uid: &Uid, node: NodeId) -> Vec<String> {
        let cluster = &self.ctx.cluster;
        let Some(pod) = cluster.pod_id(uid).map(|id| cluster.pod(id)) else { return Vec::new() };
        let Some(profile) = self.ctx.profiles.get_mut(&pod.shape.scheduler) else { return Vec::new() };
        let is_held = profile.diagnose(pod, cluster, Vec::new()).reason() != Reason::Unschedulable;
        if is_held || profile.refusal(pod, cluster).is_some() || profile.feasible(pod, cluster).contains(node) {
            return Vec::new();
        }
        let mut others = cluster.nodes().existing().clone();
        others.set(node, false);
        profile.misses(pod, &others, cluster).iter().flat_map(|miss| profile.gaps(pod, miss, cluster)).collect()
    }
}
