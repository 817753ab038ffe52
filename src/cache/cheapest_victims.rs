//! The nodes in the order of the least important pod on each, so that a preemption need not look at every node.

use std::{cmp::Reverse, collections::BTreeSet, ops::Bound};

use super::{Cache, Cursor, NodeId};
use crate::model::{Pod, Sym};

/// The pod that preemption would rather evict is the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct VictimRank {
    pub priority: i32,
    pub is_daemon: bool,
    pub started: Reverse<u32>,
}

impl VictimRank {
    pub fn of(pod: &Pod) -> Self {
        Self { priority: pod.priority(), is_daemon: pod.shape.is_daemon(), started: Reverse(pod.start_time()) }
    }
}

/// A node, with its name and a rank that none of its pods is below.
pub(crate) type CheapestVictim = (VictimRank, Sym, NodeId);

#[derive(Default)]
pub(super) struct CheapestVictims {
    cursor: Cursor,
    by_node: Vec<Option<CheapestVictim>>,
    in_order: BTreeSet<CheapestVictim>,
}

impl Cache {
    /// The first node after `last` in that order.
    ///
    /// A pod that starts is no change to its node. That only raises its rank, so the node's still holds as a bound.
    pub fn next_cheapest_victim(&self, last: Option<&CheapestVictim>) -> Option<CheapestVictim> {
        let CheapestVictims { cursor, by_node, in_order } = &mut *self.cheapest_victims.borrow_mut();
        self.nodes.all_changes().catch_up(cursor, |node| {
            by_node.resize(by_node.len().max(node.index() + 1), None);
            let rank = self.nodes.get(node).and_then(|_| self.pods_on(node).map(VictimRank::of).min());
            let new = rank.map(|rank| (rank, self.nodes.name(node).clone(), node));
            if let Some(old) = std::mem::replace(&mut by_node[node.index()], new.clone()) {
                in_order.remove(&old);
            }
            in_order.extend(new);
        });
        in_order.range((last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).next().cloned()
    }
}
