//! The small records that API objects become on arrival.

mod count;
mod duration;
mod extras;
mod intern;
mod labels;
mod market;
mod node;
mod node_rules;
mod objects;
mod pod;
mod pod_rules;
mod quantity;
mod reason;
mod resources;
mod storage;
mod ties;
mod whole;

pub(crate) use count::counted;
pub(crate) use duration::go_duration;
pub(crate) use extras::{Extras, Load};
pub(crate) use intern::{Shared, Sym};
pub(crate) use labels::{HOSTNAME, Labels, Operator, Requirement, Selector, ZONE};
pub(crate) use market::{Bid, Billed, Credits, Market};
pub(crate) use node::{Node, Taint, TaintEffect};
pub(crate) use node_rules::{NodePreference, NodeRule, NodeTerm, Toleration, Tolerations};
pub(crate) use objects::{Budget, Key, Kind, Name, Object, Owner, OwnerKind};
pub(crate) use pod::{Condition, DEFAULT_SCHEDULER, HostPort, Likeness, Pod, PodStatus, Shape, Uid};
pub(crate) use pod_rules::{AffinityKind, AffinityTerm, PodMatch, PodQuery, SpreadConstraint};
pub(crate) use quantity::Quantity;
pub(crate) use reason::Reason;
pub(crate) use resources::{Demand, ResourceName, Resources};
pub(crate) use storage::{Attachment, Capacity, Claim, CsiNode, DiskLock, Mount, Storage, StorageClass, Terms, Volume};
pub(crate) use ties::{PodGroup, PoolQuota, QueueSpec, QueueStatus, Quota, Ties};
pub(crate) use whole::Whole;

/// Time since the driver started, real or virtual.
pub(crate) type Time = std::time::Duration;
