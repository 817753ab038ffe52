//! Why no node took a pod, in kube-scheduler's words.

use std::collections::BTreeMap;

use crate::{
    cache::NodeSet,
    model::Sym,
    plugins::{Rejection, Sieve},
};

/// Filters, by their position in a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FilterSet(u64);

impl FilterSet {
    pub fn contains(self, filter: usize) -> bool {
        self.0 >> filter & 1 == 1
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Diagnosis {
    pub message: Sym,
    pub rejected_by: FilterSet,
}

impl Diagnosis {
    pub(super) fn new(sieve: Sieve, node_count: usize) -> Self {
        if node_count == 0 {
            return Self { message: "no nodes available to schedule pods".into(), rejected_by: FilterSet::default() };
        }
        let (body, filters) = match sieve.into_rejections() {
            Err(refusal) => (refusal.reason, 1 << refusal.filter),
            Ok(rejections) => (histogram(&rejections), rejections.iter().fold(0, |set, r| set | 1 << r.filter)),
        };
        let message = format!("0/{node_count} nodes are available: {body}.");
        Self { message: message.as_str().into(), rejected_by: FilterSet(filters) }
    }
}

fn histogram(rejections: &[Rejection]) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    for Rejection { reason, nodes, .. } in rejections {
        *counts.entry(reason).or_default() += NodeSet::len(nodes);
    }
    let mut items: Vec<_> = counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    items.sort_unstable();
    items.join(", ")
}
