//! Why no node took a pod, in kube-scheduler's words.

use std::collections::BTreeMap;

use super::Work;
use crate::{
    cache::NodeSet,
    framework::{ClusterState, Findings, Rejection},
    model::{LineNotice, Pod, Reason, Sym, Time},
};

/// Extenders can give every node a reason of its own.
const MAX_REASON_BYTES: usize = 4096;

/// Filters, by their position in a profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct FilterSet(u64);

impl FilterSet {
    /// The position that stands for the extenders.
    pub const EXTENDERS: usize = 63;
    /// Set for a pod that is nominated to a node, and so needs no other plan.
    pub const NOMINATED: usize = 62;
    /// Set for a pod that might take room from another queue, were the shares to change.
    pub const SHARES: usize = 61;

    /// Set for a pod that a reservation other than a nomination keeps out.
    pub const RESERVATIONS: usize = 60;

    /// Every real filter.
    pub const ALL: Self = Self((1 << Self::RESERVATIONS) - 1);

    pub fn contains(self, filter: usize) -> bool {
        self.0 >> filter & 1 == 1
    }

    pub fn unite(&mut self, other: Self) {
        self.0 |= other.0;
    }

    pub fn insert(&mut self, filter: usize) {
        self.0 |= 1 << filter;
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Diagnosis {
    pub message: Sym,
    /// The reason for the pod's condition, if more nodes would not help.
    pub held_as: Option<Reason>,
    /// Neither evictions nor a reservation would help.
    pub is_final: bool,
    /// Room that is kept for a daemon pod will come free by itself, so nobody is evicted meanwhile.
    pub awaits_daemon_room: bool,
    /// It would fit, but for room that is reserved for a move.
    pub is_kept_out_by_move: bool,
    pub rejected_by: FilterSet,
    /// The nodes where evictions might help.
    pub contested: NodeSet,
    /// When to try again, even if nothing changes.
    pub retry_at: Option<Time>,
    /// The pods' place in line and their start. It follows the message, with each pod's reserved node.
    pub notice: Option<Box<LineNotice>>,
    /// What it took to reach.
    pub work: Work,
}

impl Diagnosis {
    /// One that no filter had a part in.
    pub fn bare(message: Sym) -> Self {
        Self { message, ..Self::default() }
    }

    /// One that no filter had a part in, and that more nodes would not change.
    pub fn held(reason: Reason, message: &str) -> Self {
        Self { held_as: Some(reason), is_final: reason != Reason::QueueLimit, ..Self::bare(message.into()) }
    }

    pub fn reason(&self) -> Reason {
        self.held_as.unwrap_or(Reason::Unschedulable)
    }

    pub(super) fn new(findings: Findings, node_count: usize) -> Self {
        let Findings { rejections, refusal, held_as, contested, nearest_miss } = findings;
        if let Some((reason, refusal)) = held_as.zip(refusal.as_ref()) {
            let mut held = Self::held(reason, &refusal.reason);
            held.rejected_by.insert(refusal.filter);
            return held;
        }
        if node_count == 0 {
            return Self::bare("no nodes available to schedule pods".into());
        }
        let (mut rejected_by, mut histogram) = (FilterSet::default(), Histogram::default());
        for Rejection { filter, reason, nodes } in rejections.iter().chain(&refusal) {
            rejected_by.insert(*filter);
            histogram.add(reason, nodes.len());
        }
        let body = refusal.map_or_else(|| histogram.to_string(), |refusal| refusal.reason);
        let nearest_miss = nearest_miss.map(|sentence| format!(" {sentence}")).unwrap_or_default();
        let message = format!("0/{node_count} nodes are available: {body}.{nearest_miss}").into();
        Self { rejected_by, contested, ..Self::bare(message) }
    }

    /// False if other pods have nothing to do with it.
    pub fn evictions_may_help(&self) -> bool {
        !self.is_final && self.rejected_by != FilterSet::default()
    }

    pub fn retry_by(&mut self, time: Time) {
        self.retry_at = Some(self.retry_at.map_or(time, |earlier| earlier.min(time)));
    }

    /// The reason and the message, unless the pod's queue has bought no share: then no autoscaler should buy a node for it either.
    pub fn with_lack_of_funds(&self, pod: &Pod, cluster: &ClusterState) -> (Reason, Sym) {
        match cluster
            .ledger()
            .filter(|_| self.held_as.is_none())
            .and_then(|ledger| ledger.lack_of_funds(cluster.pod_id(&pod.uid), pod))
        {
            Some(lack) => (Reason::NoBudget, format!("{lack}: {}", self.message.trim_end_matches('.')).into()),
            None => (self.reason(), self.message.clone()),
        }
    }

    /// Adds why preemption does not help.
    pub fn add_preemption(&mut self, why: impl std::fmt::Display) {
        self.message = format!("{} preemption: {why}.", self.message).into();
    }
}

/// How many nodes gave each reason.
#[derive(Default)]
pub(crate) struct Histogram(BTreeMap<String, usize>);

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
