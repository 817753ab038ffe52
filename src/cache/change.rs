//! What happened in the cache that could let a waiting pod in.

use std::sync::Arc;

use super::NodeId;
use crate::model::{Name, Pod, Sym};

/// An update to a placed pod is its old record leaving and its new one arriving.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// A node was added or edited.
    Node(NodeId),
    NodeRemoved(Sym),
    PodArrived(Arc<Pod>, NodeId),
    PodLeft(Arc<Pod>, NodeId),
    /// Room on this node was set aside, for a nominated pod or a DaemonSet. It lets no pod in.
    Reserved(NodeId),
    /// Room that was set aside on this node no longer is, or a pod there has changed its [`EvictionState`](super::Fate).
    Released(NodeId),
    NamespaceLabels,
    /// A Service or controller in this namespace came, went or changed its selector.
    Groups(Sym),
    /// This claim changed, or a volume that is meant for it.
    Claim(Name),
    /// Any other storage object changed.
    Storage,
    /// The ledger was made anew, after a change to the queues or the pools.
    Queues,
    /// The buyers of a market have other shares.
    Shares,
}

impl Change {
    pub fn node(&self) -> Option<NodeId> {
        match self {
            Self::Node(id)
            | Self::PodArrived(_, id)
            | Self::PodLeft(_, id)
            | Self::Reserved(id)
            | Self::Released(id) => Some(*id),
            _ => None,
        }
    }
}
