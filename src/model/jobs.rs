//! What a job asks for beyond its pods' requests, and what is known of the order and the run time of those pods.

use super::{Membership, Pod, Selector, Shared, Sym, Uid, WorkloadName};

/// A level of the topology, as a job names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum LevelName {
    /// A node label.
    Label(Sym),
    /// One of Volcano's tiers. The first is the narrowest level above single nodes.
    Tier(u32),
}

/// How near to each other a gang's members have to be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct TopologyAsk {
    pub required: Option<LevelName>,
    pub preferred: Option<LevelName>,
    /// Each run of this many ranks has to be in one domain of this level.
    pub segment: Option<(LevelName, u32)>,
}

impl TopologyAsk {
    /// Fills in from `other` what this one leaves open.
    pub fn or(&self, other: &Self) -> Self {
        Self {
            required: self.required.clone().or_else(|| other.required.clone()),
            preferred: self.preferred.clone().or_else(|| other.preferred.clone()),
            segment: self.segment.clone().or_else(|| other.segment.clone()),
        }
    }

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What a pod, or the object that describes its gang, asks for. Times are in seconds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct JobAsks {
    pub topology: TopologyAsk,
    /// Its `activeDeadlineSeconds`.
    pub deadline: Option<u32>,
    /// Its `berth.dev/runtime`.
    pub estimate: Option<u32>,
    /// It may use reserved nodes for as long as they are idle.
    pub is_preemptible: bool,
    /// It has one of berth's own topology annotations. Those of other projects may be meant for those projects alone.
    pub needs_gang: bool,
    /// What is wrong with its `berth.dev/runtime` or `berth.dev/preemptible`.
    pub defect: Option<Sym>,
}

/// The members of a gang that have one function, such as the workers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Role {
    pub name: Sym,
    pub min_members: u32,
    /// Its pods are created only after others have started, so the gang does not wait for them.
    pub is_deferred: bool,
    /// Set if this many of its pods come first, and the others are created only once those have nodes.
    pub leaders: Option<u32>,
    /// How many have succeeded, by the status of their owner.
    pub succeeded: u32,
}

/// An entry of Volcano's `subGroupPolicy`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SubGroupPolicy {
    pub name: Sym,
    pub selector: Selector,
    /// The pods that agree in these labels are one subgroup.
    pub label_keys: Vec<Sym>,
    /// How many pods of a subgroup have to start together.
    pub size: u32,
    pub min_sub_groups: u32,
    /// Each subgroup has to be in one domain of this level.
    pub required: Option<LevelName>,
}

/// A member of a gang that has finished its work. It uses no room, and still counts toward the gang's minimum.
#[derive(Clone, Debug)]
pub(crate) struct SucceededPod {
    pub uid: Uid,
    pub membership: Shared<Membership>,
    pub controller: Option<WorkloadName>,
    /// In seconds of Unix time.
    pub created: u32,
}

/// The labels in which operators give a pod its index.
const INDEX_LABELS: [&str; 6] = [
    "batch.kubernetes.io/job-completion-index",
    "leaderworkerset.sigs.k8s.io/worker-index",
    "training.kubeflow.org/replica-index",
    "volcano.sh/task-index",
    "kueue.x-k8s.io/pod-group-pod-index",
    "ray.io/replica-host-index",
];
/// The same for the set that the pod's index is within.
const SET_INDEX_LABELS: [&str; 2] = ["jobset.sigs.k8s.io/job-index", "ray.io/worker-group-replica-index"];

/// A member's place in its gang. The fields are compared in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank<'a> {
    follows_driver: bool,
    role: Option<&'a Sym>,
    pub set_index: Option<u32>,
    pub index: Option<u32>,
    /// The name is split before its last digits, so that `worker-2` comes before `worker-10`.
    name: (&'a str, usize, &'a str),
}

impl Pod {
    pub fn rank(&self) -> Rank<'_> {
        let number = |keys: &[&str]| {
            keys.iter().find_map(|wanted| self.labels.iter().find(|(key, _)| **key == **wanted)?.1.parse().ok())
        };
        let (stem, digits) = self.name.split_at(self.name.trim_end_matches(|c: char| c.is_ascii_digit()).len());
        Rank {
            follows_driver: !self.shape.membership.is_driver,
            role: self.role(),
            set_index: number(&SET_INDEX_LABELS),
            index: number(&INDEX_LABELS).or_else(|| number(&["apps.kubernetes.io/pod-index"])),
            name: (stem, digits.len(), digits),
        }
    }

    pub fn role(&self) -> Option<&Sym> {
        self.shape.membership.role.as_ref()
    }
}

impl SubGroupPolicy {
    /// The label values that name the pod's subgroup. `None` if the policy is not about the pod.
    pub fn sub_group_of<'a>(&self, pod: &'a Pod) -> Option<Vec<&'a Sym>> {
        self.selector.matches(&pod.labels).then(|| self.label_keys.iter().map(|key| pod.labels.get(key)).collect())?
    }
}
