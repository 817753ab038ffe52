//! Plugins that set something aside for a pod, and write it to the API server before the pod is bound.
//!
//! ```text
//! reserve ─► permit ─► pre_bind, until it is done ─► bind
//!    └──────────┴──────────┴─► unreserve, if the pod loses its node
//! ```
//!
//! A plugin keeps no state and does no I/O. The cache holds its allocations, and `engine/binding/pre_bind.rs` sends its writes.

use std::{sync::Arc, time::Duration};

use super::ClusterState;
use crate::{
    cache::{Change, NodeId},
    model::{Allocation, Pod, Reason, Write},
};

/// A node for a pod, and what each plugin has allocated there.
#[derive(Clone)]
pub(crate) struct Assignment {
    pub node: NodeId,
    pub allocations: Vec<PluginAllocation>,
}

/// It keeps its plugin, so that it can be undone after the config has changed.
#[derive(Clone)]
pub(crate) struct PluginAllocation {
    pub plugin: Arc<dyn Allocator>,
    pub allocation: Allocation,
}

/// What one allocation needs next.
pub(crate) enum PreBind {
    Done,
    /// The write can be seen in the cache, and a controller has yet to act on it.
    Waiting,
    /// A write that a controller has to act on. If it is asked for again after it has landed, someone has undone
    /// it, and the pod fails with the message `if_undone`.
    Write {
        write: Write,
        if_undone: String,
    },
    /// The next of several writes. The plugin tells from the cache how far they have come.
    Step(Write),
    /// The allocation is done once the API server has accepted this write.
    LastWrite(Write),
}

/// Why a pod has lost its node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum UnreserveCause {
    /// `pre_bind` took longer than the plugin allows.
    TimedOut,
    /// `pre_bind` failed, or another pod takes the room.
    Rejected,
    /// The pod has gone, or will be tried again and may get the same node.
    Interrupted,
}

pub(crate) trait Allocator: Send + Sync {
    fn name(&self) -> &'static str;

    /// How long `pre_bind` may take from now on.
    fn timeout(&self, allocation: &Allocation, cluster: &ClusterState) -> Duration;

    /// What the pod gets on a node that has passed the filters. It is also asked for placements that are only tried.
    fn reserve(&self, pod: &Pod, node: NodeId, cluster: &ClusterState) -> Vec<Allocation>;

    /// Asked until it is done. An error takes the node from the pod.
    fn pre_bind(
        &self,
        pod: &Pod,
        node: NodeId,
        allocation: &Allocation,
        cluster: &ClusterState,
    ) -> Result<PreBind, String>;

    /// The writes that take back what `pre_bind` may have written. The cache has dropped the allocations already.
    fn unreserve(
        &self,
        pod: &Pod,
        allocations: &[&Allocation],
        cause: UnreserveCause,
        cluster: &ClusterState,
    ) -> Vec<Write>;

    /// For a pod that has no node and can get none: the writes that take back what an earlier attempt has left.
    ///
    /// `lacks_nodes` is false if something other than the nodes holds the pod.
    fn release(&self, _pod: &Pod, _lacks_nodes: bool, _cluster: &ClusterState) -> Vec<Write> {
        Vec::new()
    }

    /// Whether `pre_bind` has to be asked again after a change. It always is after a change to the pod or its claims.
    fn watches(&self, change: &Change) -> bool;

    /// The reason for the condition of a pod that waits for these, and words to follow "waiting for".
    fn describe_wait(&self, allocations: &[&Allocation]) -> (Reason, String);
}
