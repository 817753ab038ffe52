//! Finds the node with the cheapest victims, without selecting victims on every node for every pod.
//!
//! Each node starts with a lower bound on its cost, and victims are selected only on the node that looks cheapest. If
//! they cost more than the next node looks to, the node goes back with its true cost. The members of a gang that are
//! alike share one ranking, since placing one changes the cost of few nodes but its own.
//!
//! A search for evictions has the nodes in order from earlier searches, and never looks at most of them.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    task::{Poll, ready},
};

use smallvec::SmallVec;

use super::{
    cheapest_victims::{OrderPosition, VictimOrder},
    cost::Cost,
    victim_selection::{Refusals, Selection, VictimSelector},
};
use crate::{
    cache::{NodeId, NodeSet},
    model::{ResourceName, Sym},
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
    /// What the pod needs free on a node.
    needs: SmallVec<[(ResourceName, i64); 4]>,
    pub nodes: NodeSet,
    reserved: Option<NodeId>,
    unranked: Vec<NodeId>,
    ranked: BinaryHeap<Reverse<RankedNode>>,
    /// The nodes that are left to be taken from the order.
    untouched: NodeSet,
    position: OrderPosition,
}

impl NodeRanking {
    pub fn new(needs: SmallVec<[(ResourceName, i64); 4]>, nodes: NodeSet, reserved: Option<NodeId>) -> Self {
        // The order knows nothing of the reserved node's lead over its equals.
        let unranked = Vec::from_iter(reserved.filter(|node| nodes.contains(*node)));
        let untouched = nodes.minus(&reserved.into_iter().collect());
        Self {
            needs,
            nodes,
            reserved,
            unranked,
            ranked: BinaryHeap::new(),
            untouched,
            position: OrderPosition::default(),
        }
    }

    fn take_untouched(&mut self, nodes: &NodeSet) {
        // The heap takes them fastest in the order of their names, which is mostly that of their ids.
        self.unranked.extend(self.untouched.and(nodes).to_vec().into_iter().rev());
        self.untouched.subtract(nodes);
    }

    /// Ranks the nodes that may cost less than the best that is ranked.
    fn rank_more(&mut self, selector: &mut VictimSelector, order: Option<&VictimOrder>, budget: Work) -> Poll<()> {
        if order.is_none() && !self.untouched.is_empty() {
            self.take_untouched(&self.untouched.clone());
        }
        while let Some((id, least)) =
            self.unranked.pop().map(|id| (id, Cost::default())).or_else(|| self.next_untouched(selector, order?))
        {
            if let Some(cost) = selector.lower_bound(id, &self.needs) {
                let (is_new_to_pod, name) = (Some(id) != self.reserved, selector.cluster.nodes().name(id).clone());
                self.ranked.push(Reverse(RankedNode { cost: cost.max(least), is_new_to_pod, name, id }));
            }
            if selector.work > budget {
                return Poll::Pending;
            }
        }
        Poll::Ready(())
    }

    /// A node, and the least that it costs. `None` if no untouched node can beat the best that is ranked.
    fn next_untouched(&mut self, selector: &mut VictimSelector, order: &VictimOrder) -> Option<(NodeId, Cost)> {
        let (cost, name, id) = order.next(&mut self.position, &self.untouched, selector.policy.takes_only_below()?)?;
        let bound = RankedNode { cost, is_new_to_pod: true, name, id };
        if self.ranked.peek().is_some_and(|Reverse(best)| *best <= bound) {
            return None;
        }
        selector.work += Work::scan(2);
        self.untouched.set(id, false);
        Some((id, cost))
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
        mut order: Option<&mut VictimOrder>,
        budget: Work,
    ) -> Poll<Option<Selection>> {
        loop {
            ready!(self.rank_more(selector, order.as_deref(), budget));
            let Some(Reverse(node)) = self.ranked.pop() else {
                // The pod's message counts the reasons of the nodes that are known to be of no use, too.
                order.iter().for_each(|order| self.take_untouched(order.hopeless()));
                if self.unranked.is_empty() {
                    return Poll::Ready(None);
                }
                continue;
            };
            let selection = selector.select(node.id, simulation, refusals);
            if let Some(order) = order.as_mut().filter(|order| order.keeps_costs())
                && selector.cluster.nodes().existing().contains(node.id)
                && simulation.counts_only_resources(node.id)
                && selector.policy.is_settled_on(node.id, selector.cluster)
            {
                order.keep(node.id, selection.as_ref().map(|it| it.cost));
            }
            if let Some(selection) = selection {
                let id = node.id;
                self.ranked.push(Reverse(RankedNode { cost: selection.cost, ..node }));
                ready!(self.rank_more(selector, order.as_deref(), budget));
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
