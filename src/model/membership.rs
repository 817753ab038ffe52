//! What a pod belongs to, and the objects that describe those things.

use std::{collections::BTreeMap, time::Duration};

use super::{Billed, Credits, JobAsks, Key, Market, ResourceName, Resources, Role, SubGroupPolicy, Sym, Uid};

/// Read from a pod's labels, annotations and controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Membership {
    /// The key that its gang's PodGroup has, or would have. The cache sets it to `job` where gangs are inferred.
    /// For a Workload, the name is `NAME/GROUP` or `NAME/GROUP/REPLICA`.
    pub gang: Option<Key>,
    /// The Job, JobSet or the like that it is a part of. For a LeaderWorkerSet, the name is `NAME/GROUP`.
    pub job: Option<Key>,
    /// The Job that is its controller, which may be a part of `job`.
    pub batch_job: Option<Key>,
    pub role: Option<Sym>,
    pub asks: JobAsks,
    /// The priority in its spec, if the cache has given it that of its PodGroup.
    pub own_priority: Option<i32>,
    /// The size of a gang that has no PodGroup.
    pub min_members: Option<u32>,
    /// The queue that it asks for. The cache fills in that of its PodGroup.
    pub queue: Option<Sym>,
    /// The queue is its PodGroup's, and so may be one that only Volcano has.
    pub is_queue_inherited: bool,
    /// As `KIND/NAME`.
    pub application: Option<Sym>,
    /// It spawns the other pods of its application.
    pub is_driver: bool,
}

pub(crate) const QUEUE_LABEL: &str = "berth.dev/queue";

/// A PodGroup of any API, or what a job's own object says to the same effect.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodGroup {
    pub uid: Uid,
    pub min_members: u32,
    /// In seconds of Unix time.
    pub created: u32,
    /// Their minimums are a part of `min_members`.
    pub roles: Vec<Role>,
    pub sub_group_policies: Vec<SubGroupPolicy>,
    /// The pod groups of a Workload, by name.
    pub parts: Vec<(Sym, PodGroup)>,
    /// How many members have succeeded, by its status.
    pub succeeded: u32,
    pub asks: JobAsks,
    /// When `asks.deadline` began to count, in seconds of Unix time.
    pub started: Option<u32>,
    pub queue: Option<Sym>,
    pub priority_class: Option<Sym>,
    /// The API version, kind and name of its controller.
    pub owner: Option<[Sym; 3]>,
    pub min_resources: Resources,
    pub timeout_seconds: Option<u32>,
    /// Why berth cannot place its pods.
    pub unsupported: Option<Sym>,
    /// Its status says that it has started.
    pub has_started: bool,
    /// No scheduler has written its status.
    pub is_untouched: bool,
}

/// Amounts sorted by name, in the units of [`Resources`]. A zero is kept.
pub(crate) type Quota = Vec<(ResourceName, i64)>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PoolQuota {
    pub pool: Sym,
    pub guaranteed: Quota,
    pub max: Quota,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct QueueSpec {
    pub name: Sym,
    pub uid: Uid,
    /// In seconds of Unix time.
    pub created: u32,
    pub parent: Option<Sym>,
    pub weight: u32,
    pub namespaces: Vec<Sym>,
    pub pools: Vec<PoolQuota>,
    pub max_driver_percent: Option<u8>,
    pub max_user_percent: Option<u8>,
    pub market: Option<Market>,
    /// Set if its children's past use counts. That loses half its weight in this time.
    pub half_life: Option<Duration>,
    /// How long its pods run before they can be evicted.
    pub min_runtime: Option<Duration>,
    /// It stays within its guarantee, and nothing is evicted from it.
    pub is_unreclaimable: bool,
    /// How long work within its guarantee waits before it reclaims in spite of disruption budgets.
    pub override_budgets_after: Option<Duration>,
    /// All the credit that it has ever been granted.
    pub budget: Credits,
    /// Why the rest of it could not be read.
    pub defect: Option<String>,
}

/// A queue's average use of each resource in each pool, in which use counts for less as it ages.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PastUse(pub BTreeMap<Sym, BTreeMap<ResourceName, f64>>);

/// What berth reads back from a Queue's status.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct QueueStatus {
    pub generation: i64,
    /// Whether its condition says that it is ready, and since when.
    pub ready: Option<(bool, Sym)>,
    pub resource_version: Box<str>,
    pub billed: Billed,
    /// With the Unix time at which it was written.
    pub past_use: Option<(PastUse, Duration)>,
}
