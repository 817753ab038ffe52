//! NodeUnschedulable: keeps pods off cordoned nodes.

use super::built_in::no_args;
use crate::{
    cache::{NodeId, NodeState, SetMemo},
    config::Point,
    framework::{ClusterState, Descriptor, Filter, FilterContext, PluginParts},
    model::{Pod, Sym, Taint, TaintEffect},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("NodeUnschedulable", &[Point::Filter], |args, _| {
    let key = "node.kubernetes.io/unschedulable".into();
    let cordon = Taint { key, value: Sym::default(), effect: TaintEffect::NoSchedule };
    no_args(args, PluginParts::filter(NodeUnschedulable { cordon, open: SetMemo::default() }))
})
.idle_at(&[Point::PreFilter]);

struct NodeUnschedulable {
    /// A pod that tolerates this may use a cordoned node.
    cordon: Taint,
    open: SetMemo<()>,
}

impl Filter for NodeUnschedulable {
    fn filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        if !pod.shape.tolerations.tolerate(&self.cordon) {
            let nodes = cluster.nodes();
            let open = |id| nodes.get(id).is_some_and(|state| !state.node.cordoned);
            context.keep(self.open.get(&(), nodes.spec_changes(), open), "node(s) were unschedulable");
        }
    }

    fn gaps(&self, _: &Pod, _: NodeId, _: &ClusterState) -> Vec<String> {
        vec!["is cordoned".into()]
    }

    fn admits(&self, pod: &Pod, state: &NodeState) -> bool {
        !state.node.cordoned || pod.shape.tolerations.tolerate(&self.cordon)
    }
}
