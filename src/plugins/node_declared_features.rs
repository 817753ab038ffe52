//! NodeDeclaredFeatures: keeps a pod off the nodes whose kubelets do not declare the features that it uses.

use super::built_in::no_args;
use crate::{
    cache::{NodeId, NodeState, SetMemo},
    config::Point,
    framework::{ClusterState, Descriptor, Filter, FilterContext, PluginParts},
    model::{NodeFeatures, Pod},
};

pub(super) const PLUGIN: Descriptor =
    Descriptor::new("NodeDeclaredFeatures", &[Point::PreFilter, Point::Filter], |args, _| {
        no_args(args, PluginParts::filter(NodeDeclaredFeatures::default()))
    });

#[derive(Default)]
struct NodeDeclaredFeatures {
    declaring: SetMemo<NodeFeatures>,
}

fn missing(pod: &Pod, state: &NodeState) -> NodeFeatures {
    pod.shape.required_features.minus(state.node.features)
}

impl Filter for NodeDeclaredFeatures {
    fn filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        let (required, nodes) = (pod.shape.required_features, cluster.nodes());
        if !required.is_empty() {
            let declares = |id| nodes.get(id).is_some_and(|state| missing(pod, state).is_empty());
            context.keep(
                self.declaring.get(&required, nodes.spec_changes(), declares),
                "node(s) didn't match Pod's required features",
            );
        }
    }

    fn gaps(&self, pod: &Pod, node: NodeId, cluster: &ClusterState) -> Vec<String> {
        missing(pod, &cluster.nodes()[node])
            .names()
            .map(|name| format!("does not declare the feature {name}"))
            .collect()
    }

    fn admits(&self, pod: &Pod, state: &NodeState) -> bool {
        missing(pod, state).is_empty()
    }
}
