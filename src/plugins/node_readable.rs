//! Closes a node whose free room is unknown. Every profile has this filter, and no config can name it.

use crate::{
    cache::{Change, NodeState},
    framework::{ClusterState, Filter, FilterContext, Wake, wakes_when_freed},
    model::Pod,
};

pub(crate) struct NodeReadable;

impl Filter for NodeReadable {
    fn filter(&mut self, _: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        context.keep(cluster.nodes().readable(), "node(s) had a Node or Pod object that berth could not read");
    }

    fn admits(&self, _: &Pod, node: &NodeState) -> bool {
        node.is_readable()
    }

    fn wakes(&self, pod: &Pod, change: &Change, cluster: &ClusterState) -> Wake {
        match change {
            Change::PodLeft(left, _) if left.shape.unreadable => Wake::Yes,
            _ => wakes_when_freed(self, pod, change, cluster),
        }
    }
}
