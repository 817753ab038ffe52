//! A number for each node that depends only on its Node object.

use super::{Cursor, NodeId, NodeSet, Nodes};
use crate::model::Node;

#[derive(Default)]
pub(crate) struct Column {
    cursor: Cursor,
    values: Vec<i64>,
    /// For each bit of a value, the nodes that have it set.
    planes: Vec<NodeSet>,
}

impl Column {
    /// Works `value` out again for the nodes that changed.
    pub fn refresh(&mut self, nodes: &Nodes, value: impl Fn(&Node) -> i64) -> &Self {
        self.values.resize(nodes.capacity(), 0);
        nodes.spec_changes().catch_up(&mut self.cursor, |id| {
            let value = nodes.get(id).map_or(0, |state| value(&state.node));
            let changed = std::mem::replace(&mut self.values[id.index()], value) ^ value;
            for bit in 0..i64::BITS - changed.leading_zeros() {
                self.planes.resize(self.planes.len().max(bit as usize + 1), NodeSet::default());
                self.planes[bit as usize].set(id, value >> bit & 1 == 1);
            }
        });
        self
    }

    pub fn get(&self, node: NodeId) -> i64 {
        self.values[node.index()]
    }

    /// Sets that between them part any two nodes whose values differ.
    pub fn planes(&self) -> &[NodeSet] {
        &self.planes
    }
}
