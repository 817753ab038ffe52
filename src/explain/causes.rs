//! The causes that keep a pod waiting however much room comes free. An explanation starts with them.

use serde::Serialize;

use super::Explanation;
use crate::{
    cache::{Cache, NodeId, NodeSet},
    config::near_miss,
    framework::ClusterState,
    model::{Pod, ResourceName, Sym},
    placement::Profile,
};

/// In the order in which they are shown: what is certain comes before what is only likely.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum CauseKind {
    MistypedScheduler,
    NoLeader,
    /// A filter refuses the pod whatever the node, as for a missing claim.
    Refused,
    TooLarge,
    /// The scheduler that the pod names has not written to it, and is none of berth's profiles.
    UnknownScheduler,
    /// There is no lease, which is also true of a berth that runs without an election.
    NotRunning,
}

#[derive(Serialize)]
pub(crate) struct Cause {
    pub kind: CauseKind,
    pub message: String,
}

impl Explanation {
    pub fn add_cause(&mut self, cause: Cause) {
        self.causes.push(cause);
        self.causes.sort_by_key(|cause| cause.kind);
    }

    /// For a pod that names none of the `profiles`: a cause if nobody seems to schedule it, and else a note.
    /// `has_config` is false if those are the built-in ones, because no config was given or found.
    pub fn add_other_scheduler(&mut self, pod: &Pod, profiles: &[Sym], has_config: bool) {
        let name = pod.shape.scheduler_or_default();
        let names = Vec::from_iter(profiles.iter().map(|profile| &**profile)).join(", ");
        if pod.node.is_some() || pod.terminating || pod.has_foreign_condition() {
            let note =
                format!("the pod's schedulerName is {name:?}, so berth leaves it alone; the profiles are {names}");
            return self.notes.push(note);
        }
        let (kind, advice) = match near_miss(name, profiles) {
            Some(meant) => (CauseKind::MistypedScheduler, format!("did you mean {meant:?}?")),
            None if has_config => (CauseKind::UnknownScheduler, format!("the profiles are {names}")),
            None => (
                CauseKind::UnknownScheduler,
                format!("no installed berth was found, and the built-in profiles are {names}"),
            ),
        };
        let message =
            format!("its schedulerName {name:?} is no profile of berth's, so berth leaves it alone; {advice}");
        self.add_cause(Cause { kind, message });
    }

    /// Adds what is wrong with a waiting pod itself, which no node takes.
    pub(super) fn find_causes(&mut self, pod: &Pod, profile: &mut Profile, cluster: &ClusterState) {
        if let Some(message) = profile.refusal(pod, cluster) {
            self.add_cause(Cause { kind: CauseKind::Refused, message });
        }
        // Only the filters know which resources the profile ignores.
        let misses = profile.misses(pod, &NodeSet::default(), cluster);
        let is_short = |(name, _): &(&ResourceName, i64)| {
            let reason = format!("Insufficient {name}");
            misses.iter().any(|miss| miss.reasons().any(|given| given == reason))
        };
        let requests: Vec<_> = pod.shape.demand.requests.iter().filter(is_short).collect();
        let whole = |node: NodeId, name: &ResourceName| cluster.nodes()[node].room.level(name).allocatable;
        let beside_daemons = |node: NodeId, name: &ResourceName| {
            let daemons = cluster.pods_on(node).filter(|other| other.shape.is_daemon());
            daemons.fold(whole(node, name), |left, daemon| left.saturating_sub(daemon.shape.demand.takes(name))).max(0)
        };
        let mut message = excess(&requests, whole, cluster).map(|why| format!("it is larger than any node: {why}"));
        if message.is_none() && self.preemption.is_none() {
            message = excess(&requests, beside_daemons, cluster)
                .map(|why| format!("it is larger than what DaemonSet and static pods leave of any node: {why}"));
        }
        if let Some(message) = message {
            self.add_cause(Cause { kind: CauseKind::TooLarge, message });
        }
    }
}

/// How the requests exceed the `size` of every node, if they do.
fn excess(
    requests: &[(&ResourceName, i64)],
    size: impl Fn(NodeId, &ResourceName) -> i64,
    cache: &Cache,
) -> Option<String> {
    let nodes = || cache.nodes().existing().iter();
    if requests.is_empty() || nodes().any(|node| requests.iter().all(|(name, amount)| size(node, name) >= *amount)) {
        return None;
    }
    let show = |(name, amount): &(&ResourceName, i64)| format!("{} {name}", name.show(*amount));
    let above_all = |request @ (name, amount): &(&ResourceName, i64)| match nodes()
        .map(|node| size(node, name))
        .max()
        .filter(|most| most < amount)?
    {
        0 => Some(format!("it asks for {}, and no node has any", show(request))),
        most => Some(format!("it asks for {}, and no node has more than {}", show(request), name.show(most))),
    };
    let excesses: Vec<_> = requests.iter().filter_map(above_all).collect();
    Some(if excesses.is_empty() {
        format!("no node has {} together", Vec::from_iter(requests.iter().map(show)).join(" and "))
    } else {
        excesses.join("; ")
    })
}
