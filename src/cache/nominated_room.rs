//! What the nodes have free beside their nominations.
//!
//! A preemption of many pods leaves thousands of nodes nominated. Other pods must not pay for a look at each.

use super::{BitPlanes, Cache, Column, Cursor, Memo, NodeId, NodeSet, ReservationKind};
use crate::model::{Pod, ResourceName};

/// A number for each node, which follows its pods and its reservations.
#[derive(Default)]
struct Amounts {
    cursors: [Cursor; 2],
    column: Column,
}

#[derive(Default)]
pub(super) struct NominatedRoom {
    /// The lowest priority of a node's nominees, counted up from 1. It is 0 unless `has_only_nominations`.
    priorities: Amounts,
    free: Memo<ResourceName, Amounts>,
    /// It is 1 for a node with any reservation.
    reserved: Amounts,
}

fn from_one(priority: i32) -> i64 {
    i64::from(priority) - i64::from(i32::MIN) + 1
}

impl Cache {
    fn follow<'a>(&self, amounts: &'a mut Amounts, amount: impl Fn(NodeId) -> Option<i64>) -> &'a BitPlanes {
        let Amounts { cursors, column } = amounts;
        self.catch_up_on_victims(cursors, |node| {
            column.set(node, self.nodes.get(node).and_then(|_| amount(node)).unwrap_or(0));
        });
        column.planes()
    }

    /// Those of `among` that have a reservation of any kind.
    pub fn reserved_nodes(&self, among: &NodeSet) -> NodeSet {
        let is_reserved = |node| Some((!self.reservations.on(self.nodes.name(node)).is_empty()).into());
        self.follow(&mut self.nominated_room.borrow_mut().reserved, is_reserved).at_least(1, among)
    }

    /// Whether the node has reservations, and all are nominations of pods that can be in the way only by their requests.
    pub fn has_only_nominations(&self, node: NodeId) -> bool {
        let reservations = self.reservations.on(self.nodes.name(node));
        let is_plain = |it| self.owner_of(it).shape.affinity.is_empty();
        !reservations.is_empty() && reservations.iter().all(|it| it.kind == ReservationKind::Nomination && is_plain(it))
    }

    /// `None` unless the node has only nominations.
    pub fn lowest_nominee_priority(&self, node: NodeId) -> Option<i32> {
        let owners = self.reservations.on(self.nodes.name(node)).iter().map(|it| self.owner_of(it));
        owners.map(Pod::priority).min().filter(|_| self.has_only_nominations(node))
    }

    /// Those of `among` that have only nominations, none of them of a priority below this.
    pub fn nominated_at(&self, priority: i32, among: &NodeSet) -> NodeSet {
        let lowest = |node| self.lowest_nominee_priority(node).map(from_one);
        self.follow(&mut self.nominated_room.borrow_mut().priorities, lowest).at_least(from_one(priority), among)
    }

    /// Those of `among` that would have this much free if their nominees were there. They must all have only nominations.
    pub fn with_free_beside_nominees(&self, name: &ResourceName, amount: i64, among: &NodeSet) -> NodeSet {
        let free = |node| {
            let taken = self.active_reservations(node).map(|(_, pod)| pod.shape.demand.takes(name));
            let free = || taken.fold(self.nodes[node].room.level(name).free(), |free, taken| (free - taken).max(0));
            self.has_only_nominations(node).then(free)
        };
        self.follow(self.nominated_room.borrow_mut().free.get_or(name, Amounts::default), free).at_least(amount, among)
    }
}
