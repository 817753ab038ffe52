//! The pod record.

use std::sync::Arc;

use super::{
    AffinityTerm, Demand, Labels, NodePreference, NodeRule, Owner, OwnerKind, Shared, SpreadConstraint, Sym,
    Tolerations,
};

/// Identifies a pod. A pod created again under the same name has another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Uid(pub Arc<str>);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Pod {
    pub uid: Uid,
    pub name: Box<str>,
    pub labels: Labels,
    pub shape: Shared<Shape>,
    pub node: Option<Sym>,
    pub terminating: bool,
    pub gated: bool,
    /// Kept only while the pod has no node.
    pub status: Option<Box<PodStatus>>,
}

impl Pod {
    pub fn namespace(&self) -> &Sym {
        &self.shape.namespace
    }

    /// Equal for pods that placement cannot tell apart.
    pub fn likeness(&self) -> (Shared<Shape>, Labels) {
        (self.shape.clone(), self.labels.clone())
    }
}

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
    pub demand: Shared<Demand>,
    pub ports: Shared<Vec<HostPort>>,
    pub affinity: Vec<Shared<AffinityTerm>>,
    /// The object could not be decoded, so its demand is unknown.
    pub unreadable: bool,

    // The rest matters only for choosing a node, and is empty for a pod that has one.
    pub tolerations: Shared<Tolerations>,
    pub node_rule: Shared<NodeRule>,
    pub node_preferences: Shared<Vec<NodePreference>>,
    pub spread: Vec<SpreadConstraint>,
    /// One for each container, with a tag.
    pub images: Shared<Vec<Sym>>,
    /// Why berth cannot place it.
    pub unsupported: Option<Sym>,
}

impl Shape {
    /// Whether it runs on a node because the node exists.
    pub fn is_daemon(&self) -> bool {
        matches!(self.owner, Some(Owner { kind: OwnerKind::DaemonSet | OwnerKind::Node, .. }))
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
    /// Its `PodScheduled` condition, if that is `False`.
    pub condition: Option<Condition>,
}

/// Why a pod is not scheduled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Condition {
    pub reason: Sym,
    pub message: Sym,
}
