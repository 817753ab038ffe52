//! Closes a node whose free room is unknown. Every profile has this filter, and no config can name it.

use super::{Filter, FilterContext, Wake, api::wakes_when_freed};
use crate::{
    cache::{Cache, Change, NodeState},
    model::Pod,
};

pub(crate) struct NodeReadable;

impl Filter for NodeReadable {
    fn filter(&mut self, _: &Pod, cache: &Cache, context: &mut FilterContext) {
        context.keep(cache.nodes().readable(), "node(s) had a Node or Pod object that berth could not read");
    }

    fn admits(&self, _: &Pod, node: &NodeState) -> bool {
        node.is_readable()
    }

    fn wakes(&self, pod: &Pod, change: &Change, cache: &Cache) -> Wake {
        match change {
            Change::PodLeft(left, _) if left.shape.unreadable => Wake::Yes,
            _ => wakes_when_freed(self, pod, change, cache),
        }
    }
}
