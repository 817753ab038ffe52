//! `ScheduleAnyway` constraints.

use super::{Defaults, counted_nodes, topologies};
use crate::{
    cache::{Cache, NodeId, NodeSet, Topology},
    model::{HOSTNAME, Pod, SpreadConstraint, Sym},
    plugins::{Feasible, SetScore},
};

pub(super) struct SoftSpread {
    defaults: Defaults,
    hostname: Sym,
}

impl SoftSpread {
    pub fn new(defaults: Defaults) -> Self {
        Self { defaults, hostname: HOSTNAME.into() }
    }
}

/// One constraint's view of the cluster.
struct Term<'a> {
    constraint: &'a SpreadConstraint,
    topology: &'a Topology,
    /// The feasible nodes that get a score.
    scored: &'a NodeSet,
    cache: &'a Cache,
}

impl Term<'_> {
    /// Adds to each node's cost when every node is a domain of its own.
    fn add_by_node(&self, nodes: &[NodeId], costs: &mut [f64]) {
        let mut counts = vec![0; self.cache.nodes().capacity()];
        self.cache.count(&self.constraint.pods, |by_node| {
            by_node.iter().for_each(|(node, count)| counts[node.index()] = *count);
        });
        self.charge(nodes, costs, self.scored.len(), |node| counts[node.index()]);
    }

    fn add_by_domain(&self, nodes: &[NodeId], costs: &mut [f64], counted: &NodeSet) {
        // A missing label reads as an empty one.
        let blank = self.topology.domain_named(&Sym::default()).unwrap_or(self.topology.capacity());
        let domain = |node| self.topology.domain_of(node).unwrap_or(blank);
        let mut seen = vec![false; self.topology.capacity() + 1];
        self.scored.iter().for_each(|node| seen[domain(node)] = true);
        let domains = seen.iter().filter(|seen| **seen).count();

        let mut counts = vec![0; seen.len()];
        self.cache.count(&self.constraint.pods, |by_node| {
            for (&node, &count) in by_node.iter().filter(|(node, _)| counted.contains(**node)) {
                counts[domain(node)] += count;
            }
        });
        self.charge(nodes, costs, domains, |node| counts[domain(node)]);
    }

    fn charge(&self, nodes: &[NodeId], costs: &mut [f64], domains: usize, count: impl Fn(NodeId) -> i32) {
        let weight = (domains as f64 + 2.0).ln();
        let slack = f64::from(self.constraint.max_skew - 1);
        for (&node, cost) in nodes.iter().zip(costs) {
            if self.topology.labelled().contains(node) {
                *cost += f64::from(count(node)) * weight + slack;
            }
        }
    }
}

impl SetScore for SoftSpread {
    fn score(&mut self, pod: &Pod, feasible: &Feasible, cache: &Cache) -> Option<Vec<i64>> {
        let constraints = self.defaults.of(pod, false, cache);
        if constraints.is_empty() {
            return None;
        }
        let (topologies, labelled) = topologies(&constraints, cache);
        let eligible = if self.defaults.are_system_for(pod) { cache.nodes().existing() } else { &labelled };
        let mut scored = feasible.set.clone();
        scored.intersect(eligible);

        let nodes = feasible.list();
        let mut costs = vec![0.0; nodes.len()];
        for (constraint, topology) in constraints.iter().zip(&topologies) {
            let term = Term { constraint, topology, scored: &scored, cache };
            if constraint.topology_key == self.hostname {
                term.add_by_node(nodes, &mut costs);
            } else {
                term.add_by_domain(nodes, &mut costs, &counted_nodes(constraint, pod, eligible, cache));
            }
        }

        // Costs are never negative, so this rounds them.
        let costs =
            || nodes.iter().zip(&costs).map(|(node, cost)| scored.contains(*node).then_some((cost + 0.5) as i64));
        let (min, max) = costs().flatten().fold((i64::MAX, 0), |(min, max), cost| (min.min(cost), max.max(cost)));
        let points = |cost| if max == 0 { 100 } else { 100 * (max + min - cost) / max };
        Some(costs().map(|cost| cost.map_or(0, points)).collect())
    }
}
