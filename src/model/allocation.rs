//! What plugins set aside for a pod beside its room on a node, and the writes that make that real.

use std::sync::Arc;

use serde_json::Value;

use super::{ClaimAssignment, ClaimChange, ExtendedRequest, Name, Sym, Uid};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Allocation {
    /// A volume for one of the pod's unbound claims.
    Volume { claim: Name, source: VolumeReservation },
    /// Devices for one of the pod's resource claims.
    Devices(Arc<ClaimAssignment>),
    /// The pod's status names a claim for its extended resources, and on this node it needs none.
    NoExtendedClaim,
    /// Something that only the plugin of this name understands.
    Named { plugin: &'static str, name: Sym },
}

/// Where an unbound claim gets its volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum VolumeReservation {
    /// It gets this existing volume.
    Volume(Sym),
    /// A volume is provisioned for this node.
    Node(Sym),
}

/// A change to one API object, for the sake of a pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Write {
    /// The API server refuses the write if the object no longer has this resource version.
    pub version: Option<Box<str>>,
    pub change: ObjectChange,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ObjectChange {
    /// Sets a volume's `claimRef`.
    ClaimRef {
        volume: Sym,
        claim: Name,
        claim_uid: Uid,
        by_controller: bool,
    },
    /// Sets a claim's selected node, or clears it.
    SelectedNode {
        claim: Name,
        node: Option<Sym>,
    },
    ResourceClaim(Name, ClaimChange),
    /// Sets the pod's `extendedResourceClaimStatus`, or clears it.
    ExtendedClaimStatus(Option<(Sym, Vec<ExtendedRequest>)>),
    /// Sets a label of the pod itself, or removes it.
    PodLabel {
        key: Sym,
        value: Option<Sym>,
    },
    /// A JSON merge patch for the object at this path of the API.
    MergePatch {
        path: String,
        patch: Value,
    },
}
