//! Finds the node with the cheapest victims, without selecting victims on every node for every pod.
//!
//! Each node starts with a lower bound on its cost, and victims are selected only on the node that looks cheapest. If
//! they cost more than the next node looks to, the node goes back with its true cost. The members of a gang that are
//! alike share one ranking, since placing one changes the cost of few nodes but its own.

use std::{cmp::Reverse, collections::BinaryHeap, task::Poll};

use super::{
    cost::Cost,
    victim_selection::{Refusals, Selection, VictimSelector},
};
use crate::{
    cache::{NodeId, NodeSet},
    model::Sym,
    placement::{NodeSimulation, Work},
};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RankedNode {
    cost: Cost,
    /// Of equal nodes, the one that is reserved for the pod already wins, and then the first by name.
    is_new_to_pod: bool,
    name: Sym,
    id: NodeId,
}

pub(super) struct NodeRanking {
    pub nodes: NodeSet,
    reserved: Option<NodeId>,
    unranked: Vec<NodeId>,
    ranked: BinaryHeap<Reverse<RankedNode>>,
}

impl NodeRanking {
    pub fn new(nodes: NodeSet, reserved: Option<NodeId>) -> Self {
        let unranked = nodes.to_vec();
        Self { ranked: BinaryHeap::with_capacity(unranked.len()), unranked, nodes, reserved }
    }

    /// Has a node that `take_best` gave out looked at again, for the next pod.
    pub fn put_back(&mut self, node: NodeId) {
        self.unranked.push(node);
    }

    /// Takes out the cheapest node. It is pending if the selector's work reaches `budget` first.
    pub fn take_best(
        &mut self,
        selector: &mut VictimSelector,
        simulation: &mut NodeSimulation,
        refusals: &mut Refusals,
        budget: Work,
    ) -> Poll<Option<Selection>> {
        let nodes = selector.cluster.nodes();
        while let Some(id) = self.unranked.pop() {
            if let Some(cost) = selector.lower_bound(id) {
                let (is_new_to_pod, name) = (Some(id) != self.reserved, nodes.name(id).clone());
                self.ranked.push(Reverse(RankedNode { cost, is_new_to_pod, name, id }));
            }
            if selector.work > budget {
                return Poll::Pending;
            }
        }
        while let Some(Reverse(node)) = self.ranked.pop() {
            if let Some(selection) = selector.select(node.id, simulation, refusals) {
                let node = RankedNode { cost: selection.cost, ..node };
                if self.ranked.peek().is_none_or(|Reverse(next)| node <= *next) {
                    return Poll::Ready(Some(selection));
                }
                self.ranked.push(Reverse(node));
            }
            if selector.work > budget {
                return Poll::Pending;
            }
        }
        Poll::Ready(None)
    }
}
