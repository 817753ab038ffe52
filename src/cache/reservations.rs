//! The one table of room that is kept for pods which are not on their nodes yet.
//!
//! `placement/reservations.rs` says who has to respect each kind, and `fairness/queues.rs` books them in the ledger.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;

use super::PodId;
use crate::model::{Pod, Sym, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ReservationKind {
    /// The pod is in the node's `nominatedNodeName`, mostly because pods are being evicted there for it.
    /// It ends when the pod is bound or goes, or when its scheduler withdraws it.
    Nomination,
    /// The pod or its gang is near the front of the line, and gets the room as other pods end.
    Starvation {
        /// When the reservation ends at the latest.
        expires: Time,
        /// When the pod should start, in seconds of Unix time, if that is known. Work that ends before may use the room.
        start: Option<u32>,
        seniority: Seniority,
    },
    /// The node lacks the pod of a DaemonSet. It ends when that pod is bound or goes. If there is no such pod, it
    /// ends after the `holdSeconds` of the profile that asks.
    Daemon,
    /// A pod is being moved here. The reservation passes to its replacement, and ends with the move.
    Move,
}

impl ReservationKind {
    pub fn seniority(self) -> Option<Seniority> {
        if let Self::Starvation { seniority, .. } = self { Some(seniority) } else { None }
    }

    pub fn start(self) -> Option<u32> {
        if let Self::Starvation { start, .. } = self { start } else { None }
    }
}

/// The lesser has waited longer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Seniority {
    /// The Unix time from which the wait counts.
    pub since: Duration,
    /// Orders the jobs that were created in the same second.
    pub serial: u64,
}

/// The room that a reservation keeps is what this pod would take.
#[derive(Clone, Debug)]
pub(crate) enum ReservationOwner {
    Pod(PodId),
    /// A pod that a controller has yet to create: a DaemonSet's, or the replacement of this pod.
    Template(Arc<Pod>),
}

#[derive(Clone, Debug)]
pub(crate) struct Reservation {
    pub owner: ReservationOwner,
    pub kind: ReservationKind,
    pub node: Sym,
    pub since: Time,
    /// Set once all the victims of a nomination have been evicted. A later one has a higher number.
    cleared: Option<u64>,
    /// The room of this nomination is being taken back from another queue.
    pub is_reclaimed: bool,
}

impl Reservation {
    pub fn new(owner: ReservationOwner, kind: ReservationKind, node: &Sym, since: Time) -> Self {
        Self { owner, kind, node: node.clone(), since, cleared: None, is_reclaimed: false }
    }

    /// Whether its victims were evicted before those of `other`.
    pub fn comes_before(&self, other: &Self) -> bool {
        self.cleared.is_some_and(|own| other.cleared.is_none_or(|other| own < other))
    }

    pub fn pod_id(&self) -> Option<PodId> {
        match self.owner {
            ReservationOwner::Pod(id) => Some(id),
            ReservationOwner::Template(_) => None,
        }
    }
}

/// Nodes are known by name here, since a reservation can come before its node or outlive it.
#[derive(Default)]
pub(crate) struct Reservations {
    by_node: HashMap<Sym, Vec<Reservation>>,
    /// A pod has at most one reservation that is not of the kind `Daemon`. This is its node.
    node_of: HashMap<PodId, Sym>,
    cleared: u64,
    /// The cleared nominations that a draft has taken away while it tries their pods.
    pub(super) withdrawn: HashMap<PodId, Reservation>,
}

impl Reservations {
    pub fn is_empty(&self) -> bool {
        self.by_node.is_empty()
    }

    /// The nodes that have a reservation, in no particular order.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &Sym> {
        self.by_node.keys()
    }

    pub fn on(&self, node: &Sym) -> &[Reservation] {
        self.by_node.get(node).map_or(&[], Vec::as_slice)
    }

    /// The reservation that a scheduler has made for the pod.
    pub fn of(&self, id: PodId) -> Option<&Reservation> {
        let on_node = self.on(self.node_of.get(&id)?);
        on_node.iter().find(|it| it.pod_id() == Some(id) && it.kind != ReservationKind::Daemon)
    }

    /// The pod's nomination, if all its victims have been evicted. A draft that tries the pod does not hide it.
    pub fn cleared_for(&self, id: PodId) -> Option<&Reservation> {
        self.of(id).or_else(|| self.withdrawn.get(&id)).filter(|it| it.cleared.is_some())
    }

    /// The node that the pod's status should show as nominated.
    pub fn nomination(&self, id: PodId) -> Option<&Sym> {
        self.of(id).filter(|it| it.kind == ReservationKind::Nomination).map(|it| &it.node)
    }

    pub(super) fn nomination_mut(&mut self, id: PodId) -> Option<&mut Reservation> {
        let on_node = self.by_node.get_mut(self.node_of.get(&id)?)?;
        on_node.iter_mut().find(|it| it.pod_id() == Some(id) && it.kind == ReservationKind::Nomination)
    }

    pub(super) fn mark_cleared(&mut self, id: PodId) {
        self.cleared += 1;
        let number = self.cleared;
        self.nomination_mut(id).into_iter().for_each(|it| _ = it.cleared.get_or_insert(number));
    }

    pub(super) fn insert(&mut self, reservation: Reservation) {
        if let Some(id) = reservation.pod_id().filter(|_| reservation.kind != ReservationKind::Daemon) {
            self.node_of.insert(id, reservation.node.clone());
            self.withdrawn.remove(&id);
        }
        self.by_node.entry(reservation.node.clone()).or_default().push(reservation);
    }

    /// Removes the first reservation on the node that `is_meant` picks.
    pub(super) fn remove(&mut self, node: &Sym, is_meant: impl Fn(&Reservation) -> bool) -> Option<Reservation> {
        let on_node = self.by_node.get_mut(node)?;
        let removed = on_node.remove(on_node.iter().position(is_meant)?);
        if on_node.is_empty() {
            self.by_node.remove(node);
        }
        if let Some(id) = removed.pod_id().filter(|_| removed.kind != ReservationKind::Daemon) {
            self.node_of.remove(&id);
        }
        Some(removed)
    }

    pub(super) fn remove_of(&mut self, id: PodId) -> Option<Reservation> {
        let node = self.node_of.get(&id)?.clone();
        self.remove(&node, |it| it.pod_id() == Some(id) && it.kind != ReservationKind::Daemon)
    }
}
