//! What a pod belongs to, and the objects that describe those things.

use super::{Billed, Credits, Key, Market, ResourceName, Resources, Sym, Uid};

/// Read from a pod's labels, annotations and controller.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Membership {
    /// The key that its gang's PodGroup has, or would have.
    pub gang: Option<Key>,
    /// The size of a gang that has no PodGroup.
    pub min_members: Option<u32>,
    /// The queue that it asks for.
    pub queue: Option<Sym>,
    /// As `KIND/NAME`.
    pub application: Option<Sym>,
    /// It spawns the other pods of its application.
    pub is_driver: bool,
}

/// A PodGroup of any API.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct PodGroup {
    pub uid: Uid,
    pub min_members: u32,
    /// Each role has a minimum of its own, which starting every member meets.
    pub needs_all: bool,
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
    /// All the credit that it has ever been granted.
    pub budget: Credits,
    /// Why the rest of it could not be read.
    pub defect: Option<String>,
}

/// What a write to a Queue's status has to know.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct QueueStatus {
    pub generation: i64,
    /// Whether its condition says that it is ready, and since when.
    pub ready: Option<(bool, Sym)>,
    pub resource_version: Box<str>,
    pub billed: Billed,
}
