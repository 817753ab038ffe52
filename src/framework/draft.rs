//! Changes to the cluster state that are only tried, and are undone when the draft is dropped.

use std::ops::Deref;

use foldhash::HashMap;

use super::{Assignment, ClusterState};
use crate::{
    cache::{NodeId, PodId, Reservation},
    model::{Allocation, Pod, Sym, Time, Uid},
};

enum Undo {
    Unassign(PodId),
    Place(PodId, Sym),

    Restore(Reservation),
    Allocate(PodId, Vec<Allocation>),
    /// The pod is again supposed to have gone, or not to have.
    SupposeGone(Uid, bool),
}

/// It reads as the cluster state with the changes made. Once it is dropped, no change is left to report.
pub(crate) struct Draft<'a> {
    cluster: &'a mut ClusterState,
    reported: usize,
    undo: Vec<Undo>,
    /// What the assumed pods had that were taken off.
    taken_allocations: HashMap<PodId, Vec<Allocation>>,
}

impl ClusterState {
    pub fn draft(&mut self) -> Draft<'_> {
        Draft { reported: self.changes.len(), cluster: self, undo: Vec::new(), taken_allocations: HashMap::default() }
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
        let allocations = self.cluster.edit(|cache| cache.deallocate(id));
        if !allocations.is_empty() {
            self.taken_allocations.insert(id, allocations.clone());
            self.undo.push(Undo::Allocate(id, allocations));
        }
        let (uid, mut gone) = (&self.pod(id).uid, Vec::new());
        for (_, claim) in self.devices().claims.related_to(uid) {
            gone.extend(claim.holders().filter(|holder| *holder == uid || self.is_gone_from(claim, holder)).cloned());
        }
        gone.into_iter().for_each(|uid| self.suppose_gone(uid, true));
        Some(node)
    }

    fn suppose_gone(&mut self, uid: Uid, is_gone: bool) {
        if self.cluster.edit(|cache| cache.suppose_gone(&uid, is_gone)) {
            self.undo.push(Undo::SupposeGone(uid, !is_gone));
        }
    }

    /// Frees the devices on a node whose pods have gone. Returns by when that should really have happened, if there are any.
    pub fn free_abandoned_devices(&mut self, node: NodeId) -> Option<Time> {
        let free_by = self.claims_being_freed(node).map(|(_, by)| by).max();
        let gone = Vec::from_iter(self.claims_being_freed(node).flat_map(|(claim, _)| claim.holders()).cloned());
        gone.into_iter().for_each(|uid| self.suppose_gone(uid, true));
        free_by
    }

    /// Undoes `take_off`.
    pub fn put_back(&mut self, id: PodId, node: NodeId) {
        self.cluster.edit(|cache| cache.place(id, &cache.nodes().name(node).clone()));
        self.undo.push(Undo::Unassign(id));
        let had = self.taken_allocations.get(&id);
        self.cluster.edit(|cache| had.into_iter().flatten().for_each(|allocation| cache.allocate(id, allocation)));
        self.suppose_gone(self.pod(id).uid.clone(), false);
    }

    /// Keeps a pod's own reservation out of its way. Returns its node, if that exists.
    pub fn unreserve(&mut self, id: PodId) -> Option<NodeId> {
        let node = self.reserved_node(id);
        self.undo.extend(self.cluster.edit(|cache| cache.withdraw_reservation(id)).map(Undo::Restore));
        node
    }

    /// Supposes that a waiting pod has run and ended, whatever kind of reservation it has.
    pub fn end_reservation(&mut self, id: PodId) {
        self.undo.extend(self.cluster.edit(|cache| cache.unreserve(id)).map(Undo::Restore));
    }

    /// Takes away the room that is kept on a node for a pod's replacement.
    pub fn unreserve_for_replacement(&mut self, pod: &Pod, node: &Sym) {
        self.undo.extend(self.cluster.edit(|cache| cache.unreserve_for_replacement(pod, node)).map(Undo::Restore));
    }

    pub fn without<T>(&mut self, id: PodId, look: impl FnOnce(&ClusterState) -> T) -> T {
        self.cluster.without(id, look)
    }
}

impl Draft<'_> {
    /// Marks the draft as it now is, for `roll_back`.
    pub fn checkpoint(&self) -> usize {
        self.undo.len()
    }

    pub fn roll_back(&mut self, checkpoint: usize) {
        for undo in self.undo.drain(checkpoint..).rev() {
            match undo {
                Undo::Unassign(id) => self.cluster.unassign(id),
                Undo::Place(id, node) => self.cluster.edit(|cache| cache.place(id, &node)),
                Undo::Allocate(id, all) => self.cluster.edit(|cache| all.iter().for_each(|it| cache.allocate(id, it))),
                Undo::SupposeGone(uid, is_gone) => _ = self.cluster.edit(|cache| cache.suppose_gone(&uid, is_gone)),
                Undo::Restore(reservation) => self.cluster.edit(|cache| cache.restore_reservation(reservation)),
            }
        }
    }

    /// Shows `look` the cluster as the draft has it. It must leave that as it found it.
    pub fn lend<T>(&mut self, look: impl FnOnce(&mut ClusterState) -> T) -> T {
        look(self.cluster)
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.roll_back(0);
        self.cluster.edit(|cache| cache.changes.truncate(self.reported));
    }
}
