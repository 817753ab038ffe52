//! Whether a running pod may be moved to another node, and how.

use std::{fmt, time::Duration};

use super::{Name, Shared, Sym};

/// The label by which a Deployment's ReplicaSets tell their pods apart.
pub(crate) const TEMPLATE_HASH: &str = "pod-template-hash";
/// On the old pod of a surge move, it names the ReplicaSet that the pod was taken out of.
pub(crate) const SURGED_FROM: &str = "berth.dev/surged-from";

/// A namespace, and a controller in it as `KIND/NAME`.
pub(crate) type WorkloadName = Shared<Name>;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Mobility {
    /// The controller that would replace the pod. Daemon pods have none, nor has the old pod of a surge move.
    pub workload: Option<WorkloadName>,
    pub pin: Option<Pin>,
    /// Its replacement has to be ready before it is evicted.
    pub surges: bool,
    /// The ReplicaSet that a surge move has taken it out of.
    pub surged_from: Option<Sym>,
    /// Its namespace's label sent it to its scheduler. Its template names the default one.
    pub is_adopted: bool,
    pub deletion_cost: DeletionCost,
}

/// What in a pod itself keeps it from being moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Pin {
    NoController,
    /// Its controller is not one that keeps a number of like pods running, such as a Job.
    NotReplicated,
    Gang,
    DoNotDisrupt,
    /// For so many seconds from its start.
    DoNotDisruptFor(u32),
    NotSafeToEvict,
    NotMovable,
    LocalStorage,
    /// It names a ResourceClaim, whose devices may stay allocated on its node.
    NamedClaim,
    Critical,
}

impl Pin {
    /// `started` is in seconds of Unix time, and `now` is the time since 1970.
    pub fn has_lapsed(self, started: Option<u32>, now: Option<Duration>) -> bool {
        let (Self::DoNotDisruptFor(seconds), Some(started), Some(now)) = (self, started, now) else { return false };
        now.as_secs() >= u64::from(started) + u64::from(seconds)
    }
}

/// Words to follow the pod's name.
impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoController => "has no controller that would create it again",
            Self::NotReplicated => {
                "belongs to a Job or another controller whose pods need berth.dev/movable: \"true\" to be moved"
            }
            Self::Gang => "is a member of a gang, and lacks berth.dev/movable: \"true\"",
            Self::DoNotDisrupt => "has karpenter.sh/do-not-disrupt",
            Self::DoNotDisruptFor(_) => "has a karpenter.sh/do-not-disrupt duration that has not passed",
            Self::NotSafeToEvict => "has cluster-autoscaler.kubernetes.io/safe-to-evict: \"false\"",
            Self::NotMovable => "has berth.dev/movable: \"false\"",
            Self::LocalStorage => "has local storage (hostPath or emptyDir) that is not marked as safe to evict",
            Self::NamedClaim => {
                "names a ResourceClaim, and only claims from templates can be made again on another node"
            }
            Self::Critical => "is system-critical",
        })
    }
}

/// Who has set a pod's `controller.kubernetes.io/pod-deletion-cost`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum DeletionCost {
    #[default]
    Unset,
    Berth,
    User,
}

/// What a ReplicaSet, StatefulSet or ReplicationController says of its pods.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Scale {
    /// `None` if that is not known, as for a ReplicaSet that a simulation has made up.
    pub replicas: Option<i32>,
    /// Its own controller, such as a Deployment.
    pub parent: Option<WorkloadName>,
    /// Of a Deployment's ReplicaSets, the one with the highest is the current one.
    pub revision: u64,
    /// For a Deployment's ReplicaSet, how many pods the Deployment is to have.
    pub parent_replicas: i32,
    /// Some of a StatefulSet's pods are of an older revision.
    pub is_updating: bool,
}

pub(crate) fn workload_name(namespace: &Sym, kind: &str, name: &str) -> WorkloadName {
    Shared::new((namespace.clone(), [kind, "/", name].concat().as_str().into()))
}

/// A change that moves make to a running pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum PodEdit {
    /// Takes the pod out of this ReplicaSet, which then creates another, and marks it in the same write.
    Detach {
        replica_set: Sym,
    },
    /// Undoes `Detach`.
    Reattach {
        template_hash: Sym,
    },
    /// Makes it the first pod that its ReplicaSet deletes when it shrinks.
    LowerDeletionCost,
    RemoveDeletionCost,
}
