//! Trial placements that are undone unless they are committed.

use std::ops::Deref;

use super::{Cache, NodeId, PodId, VolumeReservation};
use crate::model::{Name, Sym};

enum Undo {
    /// With where the pod was.
    Move(PodId, Option<Sym>),
    /// With whether the nomination was loose.
    Nominate(PodId, Sym, bool),
}

/// A draft that is dropped leaves no change to report.
pub(crate) struct Draft<'a> {
    cache: &'a mut Cache,
    reported: usize,
    undo: Vec<Undo>,
    pledged: Vec<Name>,
}

impl Cache {
    pub fn draft(&mut self) -> Draft<'_> {
        Draft { reported: self.changes.len(), cache: self, undo: Vec::new(), pledged: Vec::new() }
    }
}

impl Deref for Draft<'_> {
    type Target = Cache;

    fn deref(&self) -> &Cache {
        self.cache
    }
}

impl Draft<'_> {
    /// Moves a pod to a node, or off its node.
    pub fn put(&mut self, id: PodId, node: Option<NodeId>) {
        let name = |node: NodeId| self.cache.nodes.name(node).clone();
        let (from, to) = (self.cache.node_of(id).map(name), node.map(name));
        self.undo.push(Undo::Move(id, from));
        match to {
            Some(name) => self.cache.place(id, &name),
            None => self.cache.unplace(id),
        }
    }

    /// Takes a pod's nomination away, and returns the node if that exists.
    pub fn unnominate(&mut self, id: PodId) -> Option<NodeId> {
        let name = self.cache.nomination(id)?.clone();
        self.undo.push(Undo::Nominate(id, name.clone(), self.cache.is_loosely_nominated(id)));
        self.cache.nominate(id, None);
        self.cache.nodes.find(&name)
    }

    /// The pledge ends with the draft, even one that is committed.
    pub fn pledge(&mut self, claim: Name, pledge: &VolumeReservation) {
        self.cache.pledge(&claim, pledge);
        self.pledged.push(claim);
    }

    pub fn without<T>(&mut self, id: PodId, look: impl FnOnce(&Cache) -> T) -> T {
        self.cache.without(id, look)
    }

    pub fn commit(mut self) {
        self.undo.clear();
        self.reported = self.cache.changes.len();
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.pledged.iter().for_each(|claim| self.cache.release_pledge(claim));
        for undo in self.undo.drain(..).rev() {
            match undo {
                Undo::Move(id, Some(node)) => self.cache.place(id, &node),
                Undo::Move(id, None) => self.cache.unplace(id),
                Undo::Nominate(id, node, is_loose) => {
                    self.cache.nominate(id, Some(&node));
                    self.cache.loosen(id, is_loose);
                }
            }
        }
        self.cache.changes.truncate(self.reported);
    }
}
