//! Changes to the cluster state that are only tried, and are undone when the draft is dropped.

use std::ops::Deref;

use super::{Assignment, ClusterState};
use crate::{
    cache::{NodeId, PodId, Reservation},
    model::{Pod, Sym},
};

enum Undo {
    Unassign(PodId),
    Place(PodId, Sym),
    Unplace(PodId),
    Restore(Reservation),
}

/// It reads as the cluster state with the changes made. Once it is dropped, no change is left to report.
pub(crate) struct Draft<'a> {
    cluster: &'a mut ClusterState,
    reported: usize,
    undo: Vec<Undo>,
}

impl ClusterState {
    pub fn draft(&mut self) -> Draft<'_> {
        Draft { reported: self.changes.len(), cluster: self, undo: Vec::new() }
    }
}

impl Deref for Draft<'_> {
    type Target = ClusterState;

    fn deref(&self) -> &ClusterState {
        self.cluster
    }
}

impl Draft<'_> {
    /// For a pod that has no node.
    pub fn assign(&mut self, id: PodId, assignment: &Assignment) {
        self.cluster.assign(id, assignment);
        self.undo.push(Undo::Unassign(id));
    }

    /// Takes a pod off its node, and returns that node.
    ///
    /// A pod whose node has been deleted stays. It is in nobody's way, and the node's slot would be freed with it.
    pub fn take_off(&mut self, id: PodId) -> Option<NodeId> {
        let node = self.node_of(id).filter(|node| self.nodes().get(*node).is_some())?;
        self.undo.push(Undo::Place(id, self.nodes().name(node).clone()));
        self.cluster.edit(|cache| cache.unplace(id));
        Some(node)
    }

    /// Undoes `take_off`.
    pub fn put_back(&mut self, id: PodId, node: NodeId) {
        self.cluster.edit(|cache| cache.place(id, &cache.nodes().name(node).clone()));
        self.undo.push(Undo::Unplace(id));
    }

    /// Takes a pod's reservation away. Returns its node, if that exists.
    pub fn unreserve(&mut self, id: PodId) -> Option<NodeId> {
        let node = self.reserved_node(id);
        self.undo.extend(self.cluster.edit(|cache| cache.unreserve(id)).map(Undo::Restore));
        node
    }

    /// Takes away the room that is kept on a node for a pod's replacement.
    pub fn unreserve_for_replacement(&mut self, pod: &Pod, node: &Sym) {
        self.undo.extend(self.cluster.edit(|cache| cache.unreserve_for_replacement(pod, node)).map(Undo::Restore));
    }

    pub fn without<T>(&mut self, id: PodId, look: impl FnOnce(&ClusterState) -> T) -> T {
        self.cluster.without(id, look)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        for undo in self.undo.drain(..).rev() {
            match undo {
                Undo::Unassign(id) => self.cluster.unassign(id),
                Undo::Place(id, node) => self.cluster.edit(|cache| cache.place(id, &node)),
                Undo::Unplace(id) => self.cluster.edit(|cache| cache.unplace(id)),
                Undo::Restore(reservation) => self.cluster.edit(|cache| cache.restore_reservation(reservation)),
            }
        }
        self.cluster.edit(|cache| cache.changes.truncate(self.reported));
    }
}
