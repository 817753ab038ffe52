//! What keeps a pod where it is, and so keeps its node from being emptied.

use std::time::Duration;

use super::MovePlanner;
use crate::{
    cache::{Cache, NodeId, PodId, ReservationKind},
    framework::ClusterState,
    model::{DEFAULT_SCHEDULER, Name, Pin, Pod, ResourceName, Sym, TEMPLATE_HASH, Time, adopting_profile},
};

/// A workload that has not changed for this long, or for the settling time, is taken to stay as it is.
const STEADY_AFTER: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Rule {
    Pinned(Pin),
    /// The pod's replacement would go to this scheduler.
    OtherScheduler(Sym),
    OtherNamespace,
    Unsupported(Sym),
    Extender,
    Unreclaimable,
    CannotSurge,
    TwoBudgets,
    EvictionRefused(Sym),
    Budget(Name),
    RollingOut,
    ShortOfReady {
        ready: i32,
        wanted: i32,
    },
    WorkloadChanged,
    /// The pod is being bound, or is the old pod of a surge move.
    InTransit,
    NoRoom,
    /// The pod's workload would be left in one zone, or else on one node.
    Exposed {
        is_by_zone: bool,
    },
    OptedOut(&'static str),
    NotSelected,
    Cordoned,
    BeingRemoved,
    Reserved,
    NodeChanged,
    TooManyMoves,
    ReceivedPods,
    Headroom(ResourceName),
    /// The pods of nodes that an autoscaler is removing need the room.
    RoomIsSpokenFor,
}

#[derive(Clone, Debug)]
pub(crate) struct Blocker {
    /// `None` if the rule is about the node.
    pub pod: Option<PodId>,
    pub rule: Rule,
    /// Set if it will most likely have passed by this time.
    pub passes_by: Option<Time>,
}

impl Blocker {
    pub fn lasting(pod: Option<PodId>, rule: Rule) -> Self {
        Self { pod, rule, passes_by: None }
    }
}

impl MovePlanner {
    /// The scheduler that the pod's replacement would get.
    fn next_scheduler<'a>(pod: &'a Pod, cache: &'a Cache) -> &'a str {
        let named = if pod.shape.mobility.is_adopted { DEFAULT_SCHEDULER } else { pod.shape.scheduler_or_default() };
        let may_be_adopted = named == DEFAULT_SCHEDULER && cache.adopts_namespaces;
        let adopting = may_be_adopted.then(|| adopting_profile(pod, cache.namespace_labels(pod))).flatten();
        adopting.map_or(named, |profile| profile)
    }

    /// Whether the pod's replacement would come to this profile.
    pub fn takes_replacement(&self, pod: &Pod, cache: &Cache) -> bool {
        Self::next_scheduler(pod, cache) == &*self.profile
    }

    /// A rule that waiting would not lift.
    fn lasting_rule(&self, id: PodId, cache: &ClusterState) -> Option<Rule> {
        let (pod, disruptions) = (cache.pod(id), cache.disruptions());
        let mobility = &pod.shape.mobility;
        let is_of_deployment = || {
            let is_of_replica_set = pod.workload().is_some_and(|name| name.1.starts_with("ReplicaSet/"));
            is_of_replica_set && pod.labels.iter().any(|(key, _)| &**key == TEMPLATE_HASH)
        };
        if let Some(pin) = mobility.pin.filter(|pin| !pin.has_lapsed(pod.started, cache.wall_clock())) {
            return Some(Rule::Pinned(pin));
        }
        match &pod.shape.unsupported {
            _ if self.rules.only_namespace.as_ref().is_some_and(|only| only != pod.namespace()) => {
                Some(Rule::OtherNamespace)
            }
            _ if !self.takes_replacement(pod, cache) => {
                Some(Rule::OtherScheduler(Self::next_scheduler(pod, cache).into()))
            }
            Some(why) => Some(Rule::Unsupported(why.clone())),
            _ if self.rules.extenders.iter().any(|it| it.manages(&pod.shape.demand.requests)) => Some(Rule::Extender),
            _ if cache.is_unreclaimable(pod) => Some(Rule::Unreclaimable),
            _ if mobility.surges && !is_of_deployment() => Some(Rule::CannotSurge),
            // The Eviction API always refuses such a pod.
            _ if disruptions.budgets_of(pod).nth(1).is_some() => Some(Rule::TwoBudgets),
            _ => disruptions.refusal(id, cache.now).cloned().map(Rule::EvictionRefused),
        }
    }

    /// What keeps a running pod from being evicted now. A plan that is under way goes by this alone.
    pub fn eviction_blocker(&self, id: PodId, cache: &ClusterState) -> Option<Blocker> {
        let pod = cache.pod(id);
        let soon = cache.now + self.rules.settle.max(STEADY_AFTER);
        if pod.node.is_none() || pod.shape.mobility.surged_from.is_some() {
            return Some(Blocker { pod: Some(id), rule: Rule::InTransit, passes_by: Some(soon) });
        }
        if let Some(rule) = self.lasting_rule(id, cache) {
            return Some(Blocker::lasting(Some(id), rule));
        }
        let workload = cache.workloads().of(pod)?;
        let rule = if cache.workloads().is_rolling_out(workload) {
            Rule::RollingOut
        } else if workload.ready < workload.wanted() {
            Rule::ShortOfReady { ready: workload.ready, wanted: workload.wanted() }
        } else {
            // A surge move adds a pod before it evicts one.
            let mut budgets = cache.disruptions().budgets_of(pod).filter(|_| !pod.shape.mobility.surges);
            Rule::Budget(budgets.find(|budget| budget.left() <= 0)?.name.clone())
        };
        let steady_at = workload.changed_at + self.rules.settle.max(STEADY_AFTER);
        Some(Blocker { pod: Some(id), rule, passes_by: Some(steady_at).filter(|at| *at > cache.now) })
    }

    fn unsettled(&self, changed_at: Time, pod: Option<PodId>, rule: Rule, cache: &Cache) -> Option<Blocker> {
        let settled_at = changed_at + self.rules.settle;
        (settled_at > cache.now).then_some(Blocker { pod, rule, passes_by: Some(settled_at) })
    }

    /// What keeps a pod out of a new plan.
    pub fn pod_blocker(&self, id: PodId, cache: &ClusterState) -> Option<Blocker> {
        let changed_at = || Some(cache.workloads().of(cache.pod(id))?.changed_at);
        self.eviction_blocker(id, cache)
            .or_else(|| self.unsettled(changed_at()?, Some(id), Rule::WorkloadChanged, cache))
    }

    /// Why no pod may be moved off the node.
    pub fn node_rule(&self, id: NodeId, cache: &Cache) -> Option<Rule> {
        let node = &cache.nodes()[id].node;
        match node.opt_out {
            _ if node.is_being_removed => Some(Rule::BeingRemoved),
            Some(annotation) => Some(Rule::OptedOut(annotation)),
            None if node.cordoned => Some(Rule::Cordoned),
            None => (!self.rules.node_selector.matches(&node.labels)).then_some(Rule::NotSelected),
        }
    }

    /// What keeps the node itself out of a new plan. Room that is reserved for `waiting` does not.
    pub fn node_blocker(&self, id: NodeId, waiting: &[PodId], cache: &Cache) -> Option<Blocker> {
        let state = &cache.nodes()[id];
        let mut reserved =
            cache.reservations().on(&state.node.name).iter().filter(|it| it.kind != ReservationKind::Daemon);
        let is_reserved = reserved.any(|it| it.pod_id().is_none_or(|owner| !waiting.contains(&owner)));
        let rule = self.node_rule(id, cache).or(is_reserved.then_some(Rule::Reserved));
        rule.map(|rule| Blocker::lasting(None, rule))
            .or_else(|| self.unsettled(state.changed_at, None, Rule::NodeChanged, cache))
    }

    /// The pods that would have to move for the node to be empty.
    pub fn pods_to_move(node: NodeId, cache: &Cache) -> impl Iterator<Item = PodId> {
        let stays = |id: &PodId| !cache.pod(*id).shape.is_daemon() && !cache.disruptions().is_leaving(*id);
        cache.nodes()[node].pods.iter().copied().filter(stays)
    }

    /// What keeps the node from being emptied, wherever its pods would go. A lasting cause comes first.
    pub fn blocker(&self, node: NodeId, cache: &ClusterState) -> Option<Blocker> {
        let count = || Self::pods_to_move(node, cache).count();
        let is_too_large = self.rules.max_moves_per_hour.is_some_and(|limit| count() > limit);
        let of_pods = Self::pods_to_move(node, cache).filter_map(|id| self.pod_blocker(id, cache));
        let all = self.node_blocker(node, &[], cache).into_iter().chain(of_pods);
        let all = all.chain(is_too_large.then(|| Blocker::lasting(None, Rule::TooManyMoves)));
        all.min_by_key(|it| (it.passes_by.map(std::cmp::Reverse), it.pod.map(|id| &cache.pod(id).name)))
    }
}
