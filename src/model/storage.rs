//! Volumes as pods use them, and the storage objects that decide where they can be.

use super::{Labels, Name, NodeRule, Selector, Shared, Sym, Uid};

/// A pod's volume that bears on where the pod can run.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mount {
    Claim(Sym),
    /// A generic ephemeral volume, whose claim the pod with this UID must own.
    Ephemeral(Sym, Uid),
    /// An in-tree disk named in the pod itself.
    Disk {
        attached_as: Option<Attachment>,
        lock: Option<DiskLock>,
    },
}

impl Mount {
    pub fn is_ephemeral(&self) -> bool {
        matches!(self, Self::Ephemeral(..))
    }

    pub fn claim(&self) -> Option<&Sym> {
        match self {
            Self::Claim(name) | Self::Ephemeral(name, _) => Some(name),
            Self::Disk { .. } => None,
        }
    }
}

/// A volume as it counts against a node's limit.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Attachment {
    pub driver: Sym,
    pub handle: Sym,
}

/// A disk that two pods on one node cannot both use, unless both are content to share it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DiskLock {
    /// Two locks are on one disk if they have any of these in common.
    pub ids: Vec<Sym>,
    pub shared: bool,
}

impl DiskLock {
    pub fn clashes(&self, other: &Self) -> bool {
        !(self.shared && other.shared) && self.ids.iter().any(|id| other.ids.contains(id))
    }
}

/// What a claim asks of a volume, and what a volume offers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Terms {
    pub class: Sym,
    pub bytes: i64,
    pub access_modes: Vec<Sym>,
    pub block: bool,
    pub attributes_class: Sym,
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Claim {
    pub name: Name,
    pub uid: Uid,
    pub resource_version: Box<str>,
    pub terms: Terms,
    pub selector: Option<Selector>,
    pub volume: Option<Sym>,
    /// The volume controller has finished binding it.
    pub bound: bool,
    pub lost: bool,
    pub deleting: bool,
    pub selected_node: Option<Sym>,
    pub controller: Option<Uid>,
}

/// A PersistentVolume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Volume {
    pub name: Sym,
    pub resource_version: Box<str>,
    pub labels: Labels,
    pub terms: Terms,
    pub available: bool,
    pub deleting: bool,
    /// An admin who reserves a volume for a claim leaves the UID empty.
    pub claim: Option<(Name, Uid)>,
    pub affinity: Shared<NodeRule>,
    /// Its in-tree plugin, and its affinity on the nodes that have handed that plugin to a CSI driver.
    pub migrated: Option<(Sym, Shared<NodeRule>)>,
    pub attached_as: Option<Attachment>,
}

impl Volume {
    pub fn is_for(&self, claim: &Claim) -> bool {
        self.claim.as_ref().is_some_and(|(name, uid)| *name == claim.name && (uid.0.is_empty() || *uid == claim.uid))
    }

    /// What even a volume that is reserved for the claim must meet.
    pub fn can_hold(&self, claim: &Claim) -> bool {
        let (has, wants) = (&self.terms, &claim.terms);
        !self.deleting
            && has.bytes >= wants.bytes
            && (&has.class, has.block, &has.attributes_class) == (&wants.class, wants.block, &wants.attributes_class)
    }

    pub fn suits(&self, claim: &Claim) -> bool {
        self.available
            && self.can_hold(claim)
            && claim.terms.access_modes.iter().all(|mode| self.terms.access_modes.contains(mode))
            && claim.selector.as_ref().is_none_or(|selector| selector.matches(&self.labels))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StorageClass {
    pub provisioner: Sym,
    /// The CSI driver that attaches its volumes, which differs from an in-tree provisioner.
    pub driver: Sym,
    pub waits_for_consumer: bool,
    pub allowed: Shared<NodeRule>,
}

impl StorageClass {
    pub fn provisions(&self) -> bool {
        !matches!(&*self.provisioner, "" | "kubernetes.io/no-provisioner")
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CsiNode {
    pub drivers: Vec<Sym>,
    /// The most volumes that each driver can attach. The cache keeps the limit of a driver that has left, since a
    /// driver that restarts is gone for some seconds.
    pub limits: Vec<(Sym, usize)>,
    pub migrated_plugins: Vec<Sym>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CsiDriver {
    pub publishes_capacity: bool,
    /// Its `preventPodSchedulingIfMissing`.
    pub is_required_on_node: bool,
}

/// A CSIStorageCapacity.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Capacity {
    pub class: Sym,
    pub nodes: Shared<NodeRule>,
    pub largest_volume: i64,
}

/// A storage object. Those that can't affect a placement never become one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    Claim(Box<Claim>),
    Volume(Box<Volume>),
    Class(StorageClass),
    CsiNode(CsiNode),
    Driver(CsiDriver),
    Capacity(Capacity),
    /// A VolumeAttachment.
    Attachment {
        node: Sym,
        driver: Sym,
        volume: Sym,
    },
}
