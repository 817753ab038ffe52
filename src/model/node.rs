//! The node record.

use serde::Deserialize;

use super::{Labels, NodeFeature, NodeFeatures, RawObject, Resources, Sym};

/// What scheduling needs of a Node. Heartbeats leave it equal.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate fact in the API")]
pub(crate) struct Node {
    pub name: Sym,
    pub labels: Labels,
    /// `berth run` keeps only those that a formula reads.
    pub annotations: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// Its Ready condition is not true. That is only shown: as with kube-scheduler, the taints that follow keep pods off.
    pub is_not_ready: bool,
    pub features: NodeFeatures,
    /// The annotation by which it asks autoscalers to leave it alone.
    pub opt_out: Option<&'static str>,
    /// It is being deleted, or an autoscaler has begun to remove it.
    pub is_being_removed: bool,
    /// The cache adds the devices that drivers publish for it.
    pub allocatable: Resources,
    /// What its kubelet reports, if that differs from `allocatable`.
    pub reported: Option<Resources>,
    /// Each name of each image present, with its size in bytes.
    pub images: Box<[(Sym, i64)]>,
    /// The object could not be decoded, so only its name and labels are known.
    pub unreadable: bool,
    pub raw: RawObject,
}

impl Node {
    /// Whether its kubelet can prepare a device that has these `skipNodeOperations`.
    pub fn can_skip(&self, operations: &[Sym]) -> bool {
        operations.is_empty() || self.features.has(NodeFeature::OptionalDeviceOperations)
    }

    /// What is allocatable without dynamic resource allocation.
    pub fn reported(&self) -> &Resources {
        self.reported.as_ref().unwrap_or(&self.allocatable)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub(crate) struct Taint {
    pub key: Sym,
    #[serde(default)]
    pub value: Sym,
    pub effect: TaintEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub(crate) enum TaintEffect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

/// As kubectl writes it.
impl std::fmt::Display for Taint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { key, value, effect } = self;
        write!(f, "{key}{}{value}:{effect:?}", if value.is_empty() { "" } else { "=" })
    }
}
