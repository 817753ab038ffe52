//! Why no node took a pod, in kube-scheduler's words.

use std::collections::BTreeMap;

use crate::{
    cache::NodeSet,
    model::{Sym, Time},
    plugins::{Findings, Rejection},
};

/// Extenders can give every node a reason of its own.
const MAX_REASON_BYTES: usize = 4096;

/// Filters, by their position in a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FilterSet(u64);

impl FilterSet {
    /// The position that stands for the extenders.
    pub const EXTENDERS: usize = 63;
    /// Set for a pod that has been promised a node, and so needs no other plan.
    pub const NOMINATED: usize = 62;

    pub fn contains(self, filter: usize) -> bool {
        self.0 >> filter & 1 == 1
    }

    pub fn insert(&mut self, filter: usize) {
        self.0 |= 1 << filter;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Diagnosis {
    pub message: Sym,
    pub rejected_by: FilterSet,
    /// The nodes where evictions might help.
    pub(super) contested: NodeSet,
    /// When to try again, even if nothing changes.
    pub retry_at: Option<Time>,
}

impl Diagnosis {
    /// One that no filter had a part in.
    pub fn bare(message: Sym) -> Self {
        Self { message, ..Self::default() }
    }

    pub(super) fn new(findings: Findings, node_count: usize) -> Self {
        let Findings { rejections, refusal, contested, lapses_at } = findings;
        if node_count == 0 {
            return Self::bare("no nodes available to schedule pods".into());
        }
        let (mut rejected_by, mut histogram) = (FilterSet::default(), Histogram::default());
        for Rejection { filter, reason, nodes } in rejections.iter().chain(&refusal) {
            rejected_by.insert(*filter);
            histogram.add(reason, nodes.len());
        }
        let body = refusal.map_or_else(|| histogram.to_string(), |refusal| refusal.reason);
        let message = format!("0/{node_count} nodes are available: {body}.").as_str().into();
        Self { message, rejected_by, contested, retry_at: lapses_at }
    }

    /// Adds why preemption does not help.
    pub fn add_preemption(&mut self, why: impl std::fmt::Display) {
        self.message = format!("{} preemption: {why}.", self.message).as_str().into();
    }
}

/// How many nodes gave each reason.
#[derive(Default)]
pub(super) struct Histogram(BTreeMap<String, usize>);

impl Histogram {
    pub fn add(&mut self, reason: &str, nodes: usize) {
        match self.0.get_mut(reason) {
            Some(count) => *count += nodes,
            None if nodes > 0 => _ = self.0.insert(reason.into(), nodes),
            None => {}
        }
    }
}

impl std::fmt::Display for Histogram {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut items: Vec<_> = self.0.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
        items.sort_unstable();
        let text = items.join(", ");
        let kept = &text[..text.floor_char_boundary(MAX_REASON_BYTES)];
        write!(f, "{kept}{}", if kept.len() < text.len() { " .." } else { "" })
    }
}
