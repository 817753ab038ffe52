//! Storage objects as JSON.

use serde::{Deserialize, de::IgnoredAny};

use super::{
    in_tree::{self, Sources},
    meta::{LabelSelector, Metadata},
    pod_rules::NodeSelector,
};
use crate::model::{
    Attachment, Capacity, Claim, CsiDriver, CsiNode, Kind, Mount, NodeRule, NodeTerm, Operator, Quantity, Requirement,
    Selector, Shared, Storage, StorageClass, Sym, Terms, Uid, Volume,
};

pub(super) const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// One of a pod's volumes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MountJson {
    name: String,
    persistent_volume_claim: Option<ClaimSource>,
    ephemeral: Option<IgnoredAny>,
    empty_dir: Option<EmptyDirSource>,
    host_path: Option<IgnoredAny>,
    // Naming these fields keeps `sources` from buffering them. Nearly every pod has some of them.
    projected: IgnoredAny,
    config_map: IgnoredAny,
    secret: IgnoredAny,

    #[serde(flatten)]
    sources: Sources,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: Sym,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct EmptyDirSource {
    medium: String,
}

impl MountJson {
    /// The volume's name, if it is local storage by cluster-autoscaler's rule.
    pub fn local_name(&self) -> Option<&str> {
        let is_on_disk = self.empty_dir.as_ref().is_some_and(|source| source.medium != "Memory");
        (is_on_disk || self.host_path.is_some()).then_some(&self.name)
    }

    pub fn compile(&self, pod: &Metadata) -> Option<Mount> {
        if let Some(source) = &self.persistent_volume_claim {
            return Some(Mount::Claim(source.claim_name.clone()));
        }
        if self.ephemeral.is_some() {
            return Some(Mount::Ephemeral(format!("{}-{}", pod.name, self.name).into(), pod.uid()));
        }
        let (attached_as, lock) = (self.sources.attachment(), self.sources.lock());
        (attached_as.is_some() || lock.is_some()).then_some(Mount::Disk { attached_as, lock })
    }
}

/// The fields of all the storage kinds. Each kind leaves those of the others empty.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StorageJson {
    pub metadata: Metadata,
    #[serde(default)]
    spec: StorageSpecJson,
    #[serde(default)]
    status: StorageStatusJson,

    #[serde(default)]
    provisioner: Sym,
    volume_binding_mode: Option<String>,
    #[serde(default)]
    allowed_topologies: Vec<TopologyTerm>,

    #[serde(default)]
    storage_class_name: Sym,
    node_topology: Option<LabelSelector>,
    capacity: Option<Quantity>,
    maximum_volume_size: Option<Quantity>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StorageSpecJson {
    storage_class_name: Sym,
    access_modes: Vec<Sym>,
    volume_mode: String,
    volume_attributes_class_name: Sym,

    resources: ClaimResourcesJson,
    selector: Option<LabelSelector>,
    volume_name: Sym,

    capacity: Size,
    claim_ref: Option<ClaimRef>,
    node_affinity: VolumeAffinity,
    csi: Option<Csi>,
    #[serde(flatten)]
    sources: Sources,

    drivers: Option<Vec<CsiDriverJson>>,
    storage_capacity: bool,
    prevent_pod_scheduling_if_missing: bool,

    attacher: Sym,
    node_name: Sym,
    source: AttachmentSource,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StorageStatusJson {
    phase: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimResourcesJson {
    requests: Size,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Size {
    storage: Quantity,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClaimRef {
    namespace: Sym,
    name: Sym,
    uid: String,
}

#[derive(Default, Deserialize)]
struct VolumeAffinity {
    required: Option<NodeSelector>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Csi {
    driver: Sym,
    volume_handle: Sym,
}

#[derive(Deserialize)]
struct CsiDriverJson {
    name: Sym,
    allocatable: Option<Allocatable>,
}

#[derive(Deserialize)]
struct Allocatable {
    count: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct AttachmentSource {
    persistent_volume_name: Option<Sym>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TopologyTerm {
    #[serde(default)]
    match_label_expressions: Vec<TopologyLabel>,
}

#[derive(Deserialize)]
struct TopologyLabel {
    key: Sym,
    values: Vec<Sym>,
}

impl StorageSpecJson {
    fn terms(&self, metadata: &Metadata, size: &Size) -> Terms {
        Terms {
            class: metadata.annotations.storage_class.as_ref().unwrap_or(&self.storage_class_name).clone(),
            bytes: size.storage.units(),
            access_modes: self.access_modes.clone(),
            block: self.volume_mode == "Block",
            attributes_class: self.volume_attributes_class_name.clone(),
        }
    }

    fn into_claim(self, metadata: &Metadata, phase: &str) -> Claim {
        let volume = Some(self.volume_name.clone()).filter(|name| !name.is_empty());
        Claim {
            name: metadata.name(),
            uid: metadata.uid(),
            resource_version: metadata.resource_version.as_str().into(),
            terms: self.terms(metadata, &self.resources.requests),
            selector: self.selector.map(Into::into),
            bound: volume.is_some() && metadata.annotations.bind_completed.is_some(),
            volume,
            lost: phase == "Lost",
            deleting: metadata.deletion_timestamp.is_some(),
            selected_node: metadata.annotations.selected_node.clone(),
            controller: metadata.controller_uid(),
        }
    }

    fn into_volume(self, metadata: &Metadata, phase: &str) -> Volume {
        let terms = self.terms(metadata, &self.capacity);
        let mut affinity = NodeRule { terms: self.node_affinity.required.map(Into::into), ..NodeRule::default() };
        // The scheduler and the kubelet both test a volume's affinity on labels alone.
        for requirement in affinity.terms.iter_mut().flatten().flat_map(|term| &mut term.name) {
            requirement.operator = Operator::Exists;
        }
        let csi = self.csi.map(|csi| Attachment { driver: csi.driver, handle: csi.volume_handle });
        Volume {
            name: metadata.name.as_str().into(),
            resource_version: metadata.resource_version.as_str().into(),
            labels: metadata.labels.clone(),
            terms,
            available: phase == "Available",
            deleting: metadata.deletion_timestamp.is_some(),
            claim: self.claim_ref.map(|claim| ((claim.namespace, claim.name), Uid(claim.uid.into()))),
            migrated: self.sources.migrated(&affinity, &metadata.labels),
            affinity: Shared::new(affinity),
            attached_as: csi.or_else(|| self.sources.attachment()),
        }
    }
}

fn allowed(topologies: Vec<TopologyTerm>) -> NodeRule {
    let requirement = |TopologyLabel { key, values }| Requirement { key, operator: Operator::In, values };
    let term = |term: TopologyTerm| NodeTerm {
        labels: Selector(term.match_label_expressions.into_iter().map(requirement).collect()),
        name: Vec::new(),
    };
    let terms = (!topologies.is_empty()).then(|| topologies.into_iter().map(term).collect());
    NodeRule { terms, ..NodeRule::default() }
}

impl StorageJson {
    /// `None` for an object that bears on no placement.
    pub fn compile(self, kind: Kind) -> (Option<Storage>, Metadata) {
        let Self { metadata, spec, status, .. } = self;
        let object = match kind {
            Kind::PersistentVolumeClaim => Some(Storage::Claim(Box::new(spec.into_claim(&metadata, &status.phase)))),
            Kind::PersistentVolume => Some(Storage::Volume(Box::new(spec.into_volume(&metadata, &status.phase)))),
            Kind::StorageClass => Some(Storage::Class(StorageClass {
                driver: in_tree::driver_of(&self.provisioner),
                provisioner: self.provisioner,
                waits_for_consumer: self.volume_binding_mode.is_some_and(|mode| mode == "WaitForFirstConsumer"),
                allowed: Shared::new(allowed(self.allowed_topologies)),
            })),
            Kind::CsiNode => {
                let limit = |driver: CsiDriverJson| Some((driver.name, driver.allocatable?.count?));
                let migrated = metadata.annotations.migrated_plugins.iter().flat_map(|list| list.split(','));
                Some(Storage::CsiNode(CsiNode {
                    drivers: spec.drivers.iter().flatten().map(|driver| driver.name.clone()).collect(),
                    limits: spec.drivers.into_iter().flatten().filter_map(limit).collect(),
                    migrated_plugins: migrated.map(Sym::from).collect(),
                }))
            }
            Kind::CsiDriver => Some(Storage::Driver(CsiDriver {
                publishes_capacity: spec.storage_capacity,
                is_required_on_node: spec.prevent_pod_scheduling_if_missing,
            })),
            Kind::CsiStorageCapacity => {
                self.node_topology.zip(self.maximum_volume_size.or(self.capacity)).map(|(nodes, largest)| {
                    let nodes = Shared::new(NodeRule { selector: nodes.into(), terms: None });
                    Storage::Capacity(Capacity {
                        class: self.storage_class_name,
                        nodes,
                        largest_volume: largest.units(),
                    })
                })
            }
            _ => (spec.source.persistent_volume_name).map(|volume| Storage::Attachment {
                node: spec.node_name,
                driver: spec.attacher,
                volume,
            }),
        };
        (object, metadata)
    }
}
