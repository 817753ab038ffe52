//! Finds the node with the cheapest victims, without selecting victims on every node for every pod.
//!
//! Each node starts with a lower bound on its cost, and victims are selected only on the node that looks cheapest. If
//! they cost more than the next node looks to, the node goes back with its true cost. The members of a gang that are
//! alike share one ranking, since placing one changes the cost of few nodes but its own.
//!
//! Where only priority counts, the cache has the nodes in order already, and most of them are never looked at.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    task::{Poll, ready},
};

use super::{
    cost::Cost,
    victim_selection::{Refusals, Selection, VictimSelector},
};
use crate::{
    cache::{CheapestVictim, NodeId, NodeSet},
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
    /// The nodes that are left to be taken from the cache's order, and the last that was.
    untouched: NodeSet,
    last_in_order: Option<CheapestVictim>,
}

impl NodeRanking {
    pub fn new(nodes: NodeSet, reserved: Option<NodeId>, selector: &VictimSelector) -> Self {
        let (cluster, mut untouched) = (selector.cluster, NodeSet::default());
        if selector.policy.takes_only_below().is_some() && !cluster.has_abandoned_claims() {
            // The cache's order knows nothing of pods that are leaving, nor of the reserved node's lead over its equals.
            let leaving = cluster.disruptions().leaving().filter_map(|id| cluster.node_of(id));
            untouched = nodes.minus(&leaving.chain(reserved).collect());
        }
        let mut unranked = nodes.minus(&untouched).to_vec();
        // The heap takes them fastest in the order of their names, which is mostly that of their ids.
        unranked.reverse();
        Self { nodes, reserved, unranked, ranked: BinaryHeap::new(), untouched, last_in_order: None }
    }

    /// Ranks the nodes that may cost less than the best that is ranked.
    fn rank_more(&mut self, selector: &mut VictimSelector, budget: Work) -> Poll<()> {
        while let Some(id) = self.unranked.pop().or_else(|| self.next_untouched(selector)) {
            if let Some(cost) = selector.lower_bound(id) {
                let (is_new_to_pod, name) = (Some(id) != self.reserved, selector.cluster.nodes().name(id).clone());
                self.ranked.push(Reverse(RankedNode { cost, is_new_to_pod, name, id }));
            }
            if selector.work > budget {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// `None` if no untouched node can beat the best that is ranked.
    fn next_untouched(&mut self, selector: &mut VictimSelector) -> Option<NodeId> {
        let Some(below) = selector.policy.takes_only_below() else {
            // The policy has changed since the last run.
            self.unranked = std::mem::take(&mut self.untouched).to_vec();
            return self.unranked.pop();
        };
        while !self.untouched.is_empty() {
            let (rank, name, id) = selector.cluster.next_cheapest_victim(self.last_in_order.as_ref())?;
            let bound = RankedNode { cost: Cost::of_rank(rank), is_new_to_pod: true, name, id };
            if rank.priority >= below || self.ranked.peek().is_some_and(|Reverse(best)| *best <= bound) {
                break;
            }
            self.last_in_order = Some((rank, bound.name, id));
            selector.work += Work::scan(1);
            if self.untouched.contains(id) {
                self.untouched.set(id, false);
                return Some(id);
            }
        }
        None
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
        loop {
            ready!(self.rank_more(selector, budget));
            let Some(Reverse(node)) = self.ranked.pop() else { return Poll::Ready(None) };
            if let Some(selection) = selector.select(node.id, simulation, refusals) {
                let id = node.id;
                self.ranked.push(Reverse(RankedNode { cost: selection.cost, ..node }));
                ready!(self.rank_more(selector, budget));
                if self.ranked.peek().is_some_and(|Reverse(best)| best.id == id) {
                    self.ranked.pop();
                    return Poll::Ready(Some(selection));
                }
            }
            if selector.work > budget {
                return Poll::Pending;
            }
        }
    }
}
