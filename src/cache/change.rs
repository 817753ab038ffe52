//! What happened in the cache that could let a waiting pod in.

use std::sync::Arc;

use super::{NodeId, PodId};
use crate::model::{Name, Pod, Sym};

/// An update to a placed pod is its old record leaving and its new one arriving.
#[derive(Clone, Debug)]
pub(crate) enum Change {
    /// A node was added or edited.
    Node(NodeId),
    NodeRemoved(Sym),
    PodArrived(Arc<Pod>, NodeId),
    PodLeft(Arc<Pod>, NodeId),
    /// Room on this node was reserved. That lets no pod in.
    Reserved(NodeId),
    /// A reservation on this node has ended, or a pod there has changed its [`EvictionState`](super::EvictionState).
    Released(NodeId),
    NamespaceLabels,
    /// A Service or controller in this namespace came, went or changed its selector.
    Selectors(Sym),
    /// This claim changed, or a volume that is meant for it.
    Claim(Name),
    /// Any other storage object changed.
    Storage,
    /// Devices were freed or published for this node or, with none, for several.
    Devices(Option<NodeId>),
    /// A resource claim of this pod has changed, or the gang, queue or priority that the cache gives it.
    PodTerms(PodId),
    /// The ledger was rebuilt, after a change to the queues or the pools.
    Queues,
    /// The buyers of a market have other shares.
    Shares,
    /// A kind that berth could not watch is up to date again.
    WatchRestored,
}

impl Change {
    /// The `event` label of the metric that counts the pods which it wakes.
    pub fn event_name(&self) -> &'static str {
        match self {
            Self::Node(_) => "NodeUpdate",
            Self::NodeRemoved(_) => "NodeDelete",
            Self::PodArrived(..) => "AssignedPodAdd",
            Self::PodLeft(..) => "AssignedPodDelete",
            Self::NamespaceLabels => "NamespaceUpdate",
            Self::Selectors(_) => "SelectorUpdate",
            Self::Reserved(_) | Self::Released(_) => "ReservationUpdate",
            Self::Claim(_) => "PvcUpdate",
            Self::Devices(_) => "DeviceUpdate",
            Self::PodTerms(_) => "ResourceClaimUpdate",
            Self::Storage => "StorageUpdate",
            Self::Queues | Self::Shares => "QueueUpdate",
            Self::WatchRestored => "WatchRestored",
        }
    }

    pub fn node(&self) -> Option<NodeId> {
        match self {
            Self::Node(id)
            | Self::PodArrived(_, id)
            | Self::PodLeft(_, id)
            | Self::Reserved(id)
            | Self::Released(id)
            | Self::Devices(Some(id)) => Some(*id),
            _ => None,
        }
    }
}

/// Something whose entry in the ledger may be out of date.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Touched {
    Pod(PodId),
    Node(NodeId),
}
