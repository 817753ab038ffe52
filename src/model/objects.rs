//! Every kind of object that the scheduler follows, and how one is named.

use super::{
    Bid, DeviceObject, Labels, Node, Pod, PodGroup, QueueSpec, QueueStatus, Scale, Selector, Storage, SucceededPod,
    Sym, Uid,
};

/// A namespace, and a name in it.
pub(crate) type Name = (Sym, Sym);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Kind {
    Node,
    Pod,
    Namespace,
    Service,
    ReplicationController,
    ReplicaSet,
    StatefulSet,
    DaemonSet,
    PodDisruptionBudget,
    PersistentVolumeClaim,
    PersistentVolume,
    StorageClass,
    CsiNode,
    CsiDriver,
    CsiStorageCapacity,
    VolumeAttachment,
    Queue,
    Bid,
    /// That of kubernetes-sigs/scheduler-plugins.
    PluginsPodGroup,
    VolcanoPodGroup,
    NativePodGroup,
    /// That of Kubernetes 1.35. Later ones have PodGroups in its place.
    Workload,
    DeviceClass,
    ResourceSlice,
    DeviceTaintRule,
    ResourceClaim,
    ResourceClaimTemplate,
    PriorityClass,
    Job,
    JobSet,
    LeaderWorkerSet,
    PyTorchJob,
    MpiJob,
    RayCluster,
}

impl Kind {
    pub const ALL: [Self; 34] = [
        Self::Node,
        Self::Pod,
        Self::Namespace,
        Self::Service,
        Self::ReplicationController,
        Self::ReplicaSet,
        Self::StatefulSet,
        Self::DaemonSet,
        Self::PodDisruptionBudget,
        Self::PersistentVolumeClaim,
        Self::PersistentVolume,
        Self::StorageClass,
        Self::CsiNode,
        Self::CsiDriver,
        Self::CsiStorageCapacity,
        Self::VolumeAttachment,
        Self::PluginsPodGroup,
        Self::VolcanoPodGroup,
        Self::NativePodGroup,
        Self::Workload,
        Self::Bid,
        Self::Queue,
        Self::DeviceClass,
        Self::ResourceSlice,
        Self::DeviceTaintRule,
        Self::ResourceClaim,
        Self::ResourceClaimTemplate,
        Self::PriorityClass,
        Self::Job,
        Self::JobSet,
        Self::LeaderWorkerSet,
        Self::PyTorchJob,
        Self::MpiJob,
        Self::RayCluster,
    ];

    /// Whether every pod needs it in order to be placed.
    pub fn is_essential(self) -> bool {
        matches!(self, Self::Pod | Self::Node)
    }

    /// Whether objects of this kind say what a pod's volume claims stand for.
    pub fn describes_volumes(self) -> bool {
        matches!(self, Self::PersistentVolumeClaim | Self::PersistentVolume | Self::StorageClass)
    }

    /// Whether a cluster may lack its API.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::Queue | Self::Bid)
            || self.is_explicit_gang()
            || self.is_about_devices()
            || self.is_operators_job()
    }

    /// Whether it is a kind of job that an operator defines. berth watches those only to infer gangs.
    pub fn is_operators_job(self) -> bool {
        matches!(self, Self::JobSet | Self::LeaderWorkerSet | Self::PyTorchJob | Self::MpiJob | Self::RayCluster)
    }

    pub fn is_job(self) -> bool {
        self == Self::Job || self.is_operators_job()
    }

    /// Whether an object of this kind gives the size of a gang.
    pub fn describes_gangs(self) -> bool {
        self.is_explicit_gang() || self.is_job()
    }

    /// Whether a pod that names an object of this kind is in a gang, even where no gang is inferred.
    pub fn is_explicit_gang(self) -> bool {
        self.is_pod_group() || self == Self::Workload
    }

    /// Whether it is in the API group `resource.k8s.io`.
    pub fn is_about_devices(self) -> bool {
        matches!(
            self,
            Self::DeviceClass
                | Self::ResourceSlice
                | Self::DeviceTaintRule
                | Self::ResourceClaim
                | Self::ResourceClaimTemplate
        )
    }

    /// Whether berth reads it in whichever version is served.
    pub fn has_many_versions(self) -> bool {
        matches!(self, Self::NativePodGroup | Self::DeviceTaintRule | Self::MpiJob)
    }

    pub fn is_pod_group(self) -> bool {
        matches!(self, Self::PluginsPodGroup | Self::VolcanoPodGroup | Self::NativePodGroup)
    }

    pub fn is_namespaced(self) -> bool {
        use Kind::{CsiDriver, CsiNode, Namespace, Node, PersistentVolume, Queue, StorageClass, VolumeAttachment};
        !matches!(
            self,
            Node | Namespace
                | PersistentVolume
                | StorageClass
                | CsiNode
                | CsiDriver
                | VolumeAttachment
                | Queue
                | Self::PriorityClass
                | Self::DeviceClass
                | Self::ResourceSlice
                | Self::DeviceTaintRule
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Key {
    Pod(Uid),
    /// The namespace is empty for a cluster-scoped kind.
    Named {
        kind: Kind,
        namespace: Sym,
        name: Sym,
    },
}

impl Key {
    pub fn cluster_scoped(kind: Kind, name: &Sym) -> Self {
        Self::Named { kind, namespace: Sym::default(), name: name.clone() }
    }

    pub fn namespaced(kind: Kind, (namespace, name): &Name) -> Self {
        Self::Named { kind, namespace: namespace.clone(), name: name.clone() }
    }

    /// The namespace and the name, which are empty for a pod.
    pub fn name(&self) -> (&str, &str) {
        match self {
            Self::Pod(_) => ("", ""),
            Self::Named { namespace, name, .. } => (namespace, name),
        }
    }

    /// As `NAMESPACE/NAME`, which is how messages name a namespaced object.
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.name().0, self.name().1)
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Pod(_) => Kind::Pod,
            Self::Named { kind, .. } => *kind,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Object {
    Node(Node),
    Pod(Pod),
    Namespace {
        name: Sym,
        labels: Labels,
    },
    /// A Service or a controller, of which only the selector and the scale matter.
    Group {
        kind: Kind,
        namespace: Sym,
        name: Sym,
        selector: Selector,
        scale: Scale,
    },
    /// The pod that a DaemonSet would make, under the set's own name.
    DaemonSet(Pod),
    DisruptionBudget(Name, DisruptionBudget),
    Storage(Key, Storage),
    Devices(Key, DeviceObject),
    Queue(Box<QueueSpec>, QueueStatus),
    Bid(Name, Bid),
    PodGroup(Key, Box<PodGroup>),
    SucceededPod(SucceededPod),
    PriorityClass(Sym, i32),
}

/// A PodDisruptionBudget.
#[derive(Clone, Debug)]
pub(crate) struct DisruptionBudget {
    pub selector: Selector,
    pub disruptions_allowed: i32,
    /// The pods that it has already counted as disrupted.
    pub disrupted: Vec<String>,
}

impl Object {
    pub fn key(&self) -> Key {
        match self {
            Self::Node(node) => Key::cluster_scoped(Kind::Node, &node.name),
            Self::Pod(Pod { uid, .. }) | Self::SucceededPod(SucceededPod { uid, .. }) => Key::Pod(uid.clone()),
            Self::PriorityClass(name, _) => Key::cluster_scoped(Kind::PriorityClass, name),
            Self::Namespace { name, .. } => Key::cluster_scoped(Kind::Namespace, name),
            Self::Group { kind, namespace, name, .. } => {
                Key::Named { kind: *kind, namespace: namespace.clone(), name: name.clone() }
            }
            Self::DaemonSet(pod) => Key::namespaced(Kind::DaemonSet, &(pod.namespace().clone(), (*pod.name).into())),
            Self::DisruptionBudget(name, _) => Key::namespaced(Kind::PodDisruptionBudget, name),
            Self::Bid(name, _) => Key::namespaced(Kind::Bid, name),
            Self::Storage(key, _) | Self::Devices(key, _) | Self::PodGroup(key, _) => key.clone(),
            Self::Queue(spec, _) => Key::cluster_scoped(Kind::Queue, &spec.name),
        }
    }
}

/// A pod's controller.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Owner {
    pub kind: OwnerKind,
    pub name: Sym,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum OwnerKind {
    /// A controller whose selector gives default spreading.
    Group(Kind),
    DaemonSet,
    /// The owner of a static pod.
    Node,
}
