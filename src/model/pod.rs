//! The pod record.

use std::sync::{Arc, LazyLock};

use super::{
    AffinityKind, AffinityTerm, Demand, ExtendedRequest, HOSTNAME, Key, Labels, LineNotice, Membership, Mobility,
    Mount, NodeFeatures, NodePreference, NodeRule, Owner, OwnerKind, PodClaim, PodClaims, RawObject, Shared,
    SpreadConstraint, Sym, Tolerations,
};

pub(crate) const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// That of `system-cluster-critical`.
pub(crate) const CRITICAL_PRIORITY: i32 = 2_000_000_000;

/// Identifies a pod. A pod created again under the same name has another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Uid(pub Arc<str>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact in the API")]
pub(crate) struct Pod {
    pub uid: Uid,
    pub name: Box<str>,
    pub labels: Labels,
    /// `berth run` keeps only those that a formula reads, and only while the pod has no node.
    pub annotations: Labels,
    pub shape: Shared<Shape>,
    /// Outside the shape, since each pod of a StatefulSet has claims of its own.
    pub mounts: Shared<Vec<Mount>>,
    /// `None` if it has no resource claim.
    pub claims: Option<Arc<PodClaims>>,
    pub node: Option<Sym>,
    /// When the kubelet took it on, in seconds of Unix time.
    pub started: Option<u32>,
    /// When it was bound or, if that is not known, created. It is in seconds of Unix time, and 0 if neither is known.
    pub bound_at: u32,
    /// It was let onto a reserved node, on the promise that it would be gone in time.
    pub is_backfilled: bool,
    pub running: bool,
    pub ready: bool,
    pub terminating: bool,
    /// The seconds that it was given to end, if it is terminating.
    pub grace: u32,
    pub raw: RawObject,
    pub gated: bool,
    /// Kept only while the pod has no node.
    pub status: Option<Box<PodStatus>>,
}

impl Pod {
    pub fn namespace(&self) -> &Sym {
        &self.shape.namespace
    }

    pub fn priority(&self) -> i32 {
        self.shape.priority
    }

    /// Whether it has one of the priority classes that Kubernetes keeps for itself.
    pub fn is_critical(&self) -> bool {
        self.priority() >= CRITICAL_PRIORITY
    }

    /// When it started, for sorting. One that has not started comes last.
    pub fn start_time(&self) -> u32 {
        self.started.unwrap_or(u32::MAX)
    }

    /// When it began to use its node, in seconds of Unix time. `None` if it has no node, or that is not known.
    pub fn running_since(&self) -> Option<u32> {
        self.node.as_ref().and(self.started.or((self.bound_at > 0).then_some(self.bound_at)))
    }

    /// The end of the message in its status.
    pub fn line_notice(&self) -> LineNotice {
        self.scheduler_condition().map(|shown| LineNotice::split(&shown.message).1).unwrap_or_default()
    }

    /// Whether two copies of it cannot share a node.
    pub fn needs_own_node(&self) -> bool {
        let mut terms = self.shape.affinity.iter().filter(|term| term.kind == AffinityKind::RequiredAnti);
        !self.shape.ports.is_empty()
            || terms.any(|term| &*term.topology_key == HOSTNAME && term.pods.matches(self, None))
    }

    /// Whether another pod's arrival can open a node to it.
    pub fn may_need_other_pods(&self) -> bool {
        self.shape.affinity.iter().any(|term| term.kind == AffinityKind::Required)
            || self.shape.spread.iter().any(|it| it.hard)
    }

    pub fn gang(&self) -> Option<&Key> {
        self.shape.membership.gang.as_ref()
    }

    pub fn workload(&self) -> Option<&super::WorkloadName> {
        self.shape.mobility.workload.as_ref()
    }

    pub fn equivalence_key(&self) -> EquivalenceKey {
        (
            self.shape.clone(),
            self.labels.clone(),
            self.mounts.clone(),
            self.has_unique_claims().then(|| self.uid.clone()),
        )
    }

    pub fn has_volume_claims(&self) -> bool {
        self.mounts.iter().any(|mount| mount.claim().is_some())
    }

    pub fn resource_claims(&self) -> &[PodClaim] {
        self.claims.as_ref().map_or(&[], |claims| &claims.entries)
    }

    /// Whether the state of its resource claims sets it apart from other pods of its shape.
    pub fn has_unique_claims(&self) -> bool {
        self.claims.as_ref().is_some_and(|claims| claims.is_unique)
    }

    /// The node that its status says it is nominated to.
    pub fn nominated(&self) -> Option<&Sym> {
        self.status.as_ref()?.nominated.as_ref()
    }

    /// Whether another scheduler has said why it waits, for a pod that names none of berth's profiles. berth itself
    /// leaves `Unsupported` on the pods of a profile that it drops.
    pub fn has_foreign_condition(&self) -> bool {
        self.scheduler_condition().is_some_and(|shown| &*shown.reason != "Unsupported")
    }

    /// Why a scheduler has said that it waits. The API server itself writes the condition of a gated pod.
    pub fn scheduler_condition(&self) -> Option<&Condition> {
        self.status.as_ref()?.condition.as_ref().filter(|shown| &*shown.reason != "SchedulingGated")
    }
}

/// Equal for pods that placement cannot tell apart.
pub(crate) type EquivalenceKey = (Shared<Shape>, Labels, Shared<Vec<Mount>>, Option<Uid>);

impl std::fmt::Display for Pod {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name)
    }
}

/// What the pods of one template share. Each part is interned on its own, so that a plugin's memo,
/// keyed by the one part that it reads, serves every shape that agrees there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub namespace: Sym,
    pub scheduler: Sym,
    pub priority: i32,
    pub owner: Option<Owner>,
    pub membership: Shared<Membership>,
    pub mobility: Mobility,
    pub demand: Shared<Demand>,
    pub ports: Shared<Vec<HostPort>>,
    pub affinity: Vec<Shared<AffinityTerm>>,
    /// The object could not be decoded, so its demand is unknown.
    pub unreadable: bool,

    // The rest matters only for choosing a node, and is empty for a pod that has one and is never moved.
    pub tolerations: Shared<Tolerations>,
    pub node_rule: Shared<NodeRule>,
    pub node_preferences: Shared<Vec<NodePreference>>,
    pub spread: Vec<SpreadConstraint>,
    /// One for each container, with a tag.
    pub images: Shared<Vec<Sym>>,
    pub extended_requests: Shared<Vec<ExtendedRequest>>,
    pub required_features: NodeFeatures,
    pub never_preempts: bool,
    /// Why berth cannot place it.
    pub unsupported: Option<Sym>,
}

impl Shape {
    /// The default, with no need to look up its parts.
    pub fn blank() -> Self {
        static BLANK: LazyLock<Shape> = LazyLock::new(Shape::default);
        BLANK.clone()
    }

    /// The scheduler that it names, as the API server would fill that in.
    pub fn scheduler_or_default(&self) -> &str {
        if self.scheduler.is_empty() { DEFAULT_SCHEDULER } else { &self.scheduler }
    }

    /// A copy with the parts that matter only for choosing a node taken from `other`.
    pub fn with_placement_rules_of(&self, other: &Self) -> Self {
        let Self { namespace, scheduler, priority, owner, membership, mobility, demand, .. } = self.clone();
        Self { namespace, scheduler, priority, owner, membership, mobility, demand, ..other.clone() }
    }

    /// Whether it runs on a node because the node exists.
    pub fn is_daemon(&self) -> bool {
        matches!(self.owner, Some(Owner { kind: OwnerKind::DaemonSet | OwnerKind::Node, .. }))
    }

    /// Whether it mirrors a static pod, which deleting it would not stop.
    pub fn is_mirror(&self) -> bool {
        matches!(self.owner, Some(Owner { kind: OwnerKind::Node, .. }))
    }

    /// Whether its controller keeps it running for ever, as that of a Deployment does.
    pub fn is_service(&self) -> bool {
        self.owner.is_some()
    }

    pub fn daemon_set(&self) -> Option<&Sym> {
        self.owner.as_ref().filter(|owner| owner.kind == OwnerKind::DaemonSet).map(|owner| &owner.name)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HostPort {
    pub port: i32,
    pub protocol: Sym,
    /// `None` is every address.
    pub ip: Option<Sym>,
}

impl HostPort {
    pub fn clashes(&self, other: &Self) -> bool {
        self.port == other.port
            && self.protocol == other.protocol
            && (self.ip.is_none() || other.ip.is_none() || self.ip == other.ip)
    }
}

/// What a write to a waiting pod's status has to know.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodStatus {
    pub resource_version: Box<str>,
    pub generation: i64,
    /// In seconds of Unix time.
    pub created: u32,
    /// Its `PodScheduled` condition, if that is `False`.
    pub condition: Option<Condition>,
    pub nominated: Option<Sym>,
}

/// Why a pod is not scheduled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Condition {
    pub reason: Sym,
    pub message: Sym,
}
