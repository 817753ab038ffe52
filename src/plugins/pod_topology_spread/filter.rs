//! `DoNotSchedule` constraints.

use foldhash::HashMap;

use super::{Defaults, counted_nodes, topologies};
use crate::{
    cache::{Cache, Change, Domain, NodeSet, Topology},
    model::{Pod, SpreadConstraint},
    plugins::{Filter, Sieve, Wake},
};

pub(super) struct HardSpread(pub Defaults);

/// The nodes of the domains in which one more pod would be too many.
fn crowded(constraint: &SpreadConstraint, pod: &Pod, topology: &Topology, counted: &NodeSet, cache: &Cache) -> NodeSet {
    let mut counts = HashMap::<Domain, i64>::default();
    cache.count(&constraint.pods, |nodes| {
        for (&node, &count) in nodes.iter().filter(|(node, _)| counted.contains(**node)) {
            if let Some(domain) = topology.domain_of(node) {
                *counts.entry(domain).or_default() += i64::from(count);
            }
        }
    });
    // One domain more than those with pods is enough to know that the minimum is 0.
    let counts_towards = |members: &&[_]| members.iter().any(|node| counted.contains(*node));
    let domains = topology.domains().filter(counts_towards).take(counts.len() + 1).count();
    let all_used = domains == counts.len() && domains as i64 >= constraint.min_domains.into();
    let min = counts.values().copied().min().filter(|_| all_used).unwrap_or(0);

    let limit = min + i64::from(constraint.max_skew) - i64::from(constraint.pods.matches(pod, None));
    let full = counts.iter().filter(|(_, count)| **count > limit);
    full.flat_map(|(domain, _)| topology.members(*domain)).copied().collect()
}

impl Filter for HardSpread {
    fn filter(&mut self, pod: &Pod, cache: &Cache, sieve: &mut Sieve) {
        let constraints = self.0.of(pod, true, cache);
        if constraints.is_empty() {
            return;
        }
        let (topologies, labelled) = topologies(&constraints, cache);
        for (constraint, topology) in constraints.iter().zip(&topologies) {
            let missing = "node(s) didn't match pod topology spread constraints (missing required label)";
            sieve.keep(topology.labelled(), missing);
            let crowded = crowded(constraint, pod, topology, &counted_nodes(constraint, pod, &labelled, cache), cache);
            sieve.remove(&crowded, "node(s) didn't match pod topology spread constraints");
        }
    }

    fn wakes(&self, pod: &Pod, change: &Change, cache: &Cache) -> Wake {
        Wake::from(match change {
            Change::Node(_) | Change::NodeRemoved => true,
            Change::PodArrived(other) | Change::PodLeft(other, _) => {
                other.namespace() == pod.namespace()
                    && self.0.of(pod, true, cache).iter().any(|constraint| constraint.pods.matches(other, None))
            }
            Change::Groups(namespace) => namespace == pod.namespace() && pod.shape.spread.is_empty(),
            Change::NamespaceLabels => false,
        })
    }

    fn watches_arrivals(&self) -> bool {
        true
    }
}
