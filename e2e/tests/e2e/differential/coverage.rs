//! Proof that a run was a sharp test, and used every plugin.

use std::collections::BTreeMap;

use super::verdict::{Choice, Verdict};

const REASONS: [&str; 19] = [
    "node(s) were unschedulable",
    "node(s) had untolerated taint",
    "node(s) didn't match scheduler-enforced node affinity",
    "node(s) didn't match Pod's node affinity/selector",
    "node(s) didn't satisfy plugin(s) [NodeAffinity]",
    "pod affinity terms conflict",
    "node(s) didn't have free ports for the requested pod ports",
    "Too many pods",
    "Insufficient cpu",
    "Insufficient memory",
    "Insufficient ephemeral-storage",
    "Insufficient hugepages-2Mi",
    "Insufficient nvidia.com/gpu",
    "Insufficient example.com/licence",
    "node(s) didn't match pod topology spread constraints (missing required label)",
    "node(s) didn't match pod topology spread constraints",
    "node(s) didn't match pod affinity rules",
    "node(s) didn't match pod anti-affinity rules",
    "node(s) didn't satisfy existing pods anti-affinity rules",
];

const SCORE_PLUGINS: [&str; 7] = [
    "TaintToleration",
    "NodeAffinity",
    "NodeResourcesFit",
    "NodeResourcesBalancedAllocation",
    "ImageLocality",
    "PodTopologySpread",
    "InterPodAffinity",
];

#[derive(Debug, Default)]
pub struct Coverage {
    pods: usize,
    refused: usize,
    /// Pods with at least two feasible nodes.
    scored: usize,
    tied: usize,
    /// The refusals that gave each reason.
    reasons: BTreeMap<&'static str, usize>,
    /// The pods that would have gone to a losing node without each plugin.
    decided_by: BTreeMap<&'static str, usize>,
}

impl Coverage {
    pub fn record(&mut self, verdict: &Verdict) {
        self.pods += 1;
        if let Choice::Refusal(message) = &verdict.choice {
            self.refused += 1;
            let first_match = |item: &str| REASONS.into_iter().find(|reason| item.contains(reason));
            for reason in message.split(", ").filter_map(first_match) {
                *self.reasons.entry(reason).or_default() += 1;
            }
        }
        let top = verdict.top_nodes(None);
        if !top.is_empty() {
            self.scored += 1;
            self.tied += usize::from(top.len() > 1);
            for plugin in SCORE_PLUGINS {
                let decisive = verdict.top_nodes(Some(plugin)).is_disjoint(&top);
                *self.decided_by.entry(plugin).or_default() += usize::from(decisive);
            }
        }
    }

    pub fn assert_thorough(&self) {
        assert!(self.pods >= 500, "too few pods");
        assert!(self.scored >= self.pods / 3, "too few pods had a choice of nodes");
        assert!(self.refused >= self.pods / 10, "too few pods were refused");
        assert!(self.tied <= self.scored / 10, "too many ties");
        for reason in REASONS {
            assert!(self.reasons.contains_key(reason), "no refusal said {reason:?}");
        }
        for plugin in SCORE_PLUGINS {
            assert!(self.decided_by[plugin] >= 10, "{plugin} decided too few placements");
        }
    }
}
