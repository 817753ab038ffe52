//! The nodes still in the running for a pod, and why the others are not.

use std::fmt;

use crate::cache::NodeSet;

/// Nodes that one filter refused for one reason.
pub(crate) struct Rejection {
    /// The filter's position in its profile.
    pub filter: usize,
    pub reason: String,
    pub nodes: NodeSet,
}

pub(crate) struct Sieve {
    remaining: NodeSet,
    /// Reasons cost time, so they are gathered in a second pass, once no node has passed.
    rejections: Option<Vec<Rejection>>,
    refusal: Option<Rejection>,
    filter: usize,
}

impl Sieve {
    pub fn new(nodes: NodeSet, explain: bool) -> Self {
        Self { remaining: nodes, rejections: explain.then(Vec::new), refusal: None, filter: 0 }
    }

    pub fn remaining(&self) -> &NodeSet {
        &self.remaining
    }

    pub fn explains(&self) -> bool {
        self.rejections.is_some()
    }

    /// Names the filter that the next calls come from.
    pub fn enter(&mut self, filter: usize) {
        self.filter = filter;
    }

    pub fn keep(&mut self, passing: &NodeSet, reason: &str) {
        if self.explains() {
            let mut failing = self.remaining.clone();
            failing.subtract(passing);
            self.note(&failing, reason);
        }
        self.remaining.intersect(passing);
    }

    pub fn remove(&mut self, failing: &NodeSet, reason: &str) {
        self.note(failing, reason);
        self.remaining.subtract(failing);
    }

    /// Gives a reason without removing the nodes yet, for a filter that has several for one node.
    pub fn note(&mut self, failing: &NodeSet, reason: impl fmt::Display) {
        if let Some(rejections) = &mut self.rejections
            && self.remaining.overlaps(failing)
        {
            let mut nodes = self.remaining.clone();
            nodes.intersect(failing);
            rejections.push(Rejection { filter: self.filter, reason: reason.to_string(), nodes });
        }
    }

    /// Removes nodes whose reasons were given with `note`.
    pub fn keep_noted(&mut self, passing: &NodeSet) {
        self.remaining.intersect(passing);
    }

    /// Refuses the pod as a whole.
    pub fn refuse(&mut self, reason: &str) {
        let nodes = std::mem::take(&mut self.remaining);
        self.refusal = Some(Rejection { filter: self.filter, reason: reason.into(), nodes });
    }

    pub fn into_remaining(self) -> NodeSet {
        self.remaining
    }

    /// The reasons node by node, or the one that refused the whole pod.
    pub fn into_rejections(self) -> Result<Vec<Rejection>, Rejection> {
        self.refusal.map_or(Ok(self.rejections.unwrap_or_default()), Err)
    }
}
