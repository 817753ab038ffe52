//! A number for each node that depends only on its Node object.

use super::{Cursor, NodeId, NodeSet, Nodes};
use crate::model::Node;

#[derive(Default)]
pub(crate) struct Column {
    cursor: Cursor,
    values: Vec<i64>,
    non_zero: NodeSet,
}

impl Column {
    /// Works `value` out again for the nodes that changed.
    pub fn refresh(&mut self, nodes: &Nodes, value: impl Fn(&Node) -> i64) -> &Self {
        self.values.resize(nodes.capacity(), 0);
        nodes.spec_changes().catch_up(&mut self.cursor, |id| {
            let value = nodes.get(id).map_or(0, |state| value(&state.node));
            self.values[id.index()] = value;
            self.non_zero.set(id, value != 0);
        });
        self
    }

    pub fn get(&self, node: NodeId) -> i64 {
        self.values[node.index()]
    }

    pub fn non_zero(&self) -> &NodeSet {
        &self.non_zero
    }
}
