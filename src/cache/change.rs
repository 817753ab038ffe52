//! What happened in the cache that could let a waiting pod in.

use std::sync::Arc;

use super::NodeId;
use crate::model::{Pod, Sym};

/// An update to a placed pod is its old record leaving and its new one arriving.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// A node was added or edited.
    Node(NodeId),
    NodeRemoved,
    PodArrived(Arc<Pod>),
    PodLeft(Arc<Pod>, NodeId),
    NamespaceLabels,
    /// A Service or controller in this namespace came, went or changed its selector.
    Groups(Sym),
}
