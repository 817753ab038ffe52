//! The parts that many kinds share.

use std::{borrow::Cow, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Deserializer, de, de::IgnoredAny};

use crate::model::{Kind, Labels, Name, Owner, OwnerKind, Quantity, Requirement, ResourceName, Selector, Sym, Uid};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub name: String,
    pub namespace: Sym,
    uid: String,
    pub resource_version: String,
    pub generation: i64,
    creation_timestamp: Option<Time>,
    pub labels: Labels,
    pub deletion_timestamp: Option<IgnoredAny>,
    pub deletion_grace_period_seconds: i64,
    pub annotations: Annotations,
    pub finalizers: Vec<Sym>,
    owner_references: Vec<OwnerReference>,
}

/// The annotations that affect scheduling.
#[derive(Default, Deserialize)]
pub(super) struct Annotations {
    #[serde(rename = "volume.beta.kubernetes.io/storage-class")]
    pub storage_class: Option<Sym>,
    #[serde(rename = "pv.kubernetes.io/bind-completed")]
    pub bind_completed: Option<IgnoredAny>,
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    pub selected_node: Option<Sym>,
    #[serde(rename = "storage.alpha.kubernetes.io/migrated-plugins")]
    pub migrated_plugins: Option<String>,
    #[serde(rename = "resource.kubernetes.io/extended-resource-claim")]
    pub extended_claim: Option<String>,
    #[serde(rename = "berth.dev/min-members")]
    pub min_members: Option<String>,
    #[serde(rename = "scheduling.k8s.io/group-name")]
    pub group_name: Option<Sym>,
    #[serde(rename = "berth.dev/adopted")]
    pub adopted: Option<Sym>,
    #[serde(rename = "berth.dev/deletion-cost")]
    pub own_deletion_cost: Option<Sym>,
    #[serde(rename = "berth.dev/movable")]
    pub movable: Option<Sym>,
    #[serde(rename = "berth.dev/move")]
    pub move_method: Option<Sym>,
    #[serde(rename = "berth.dev/surged-from")]
    pub surged_from: Option<Sym>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    pub safe_to_evict: Option<Sym>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes")]
    pub safe_volumes: Option<Sym>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/scale-down-disabled")]
    pub scale_down_disabled: Option<Sym>,
    #[serde(rename = "controller.kubernetes.io/pod-deletion-cost")]
    pub deletion_cost: Option<Sym>,
    #[serde(rename = "deployment.kubernetes.io/revision")]
    pub revision: Option<String>,
    #[serde(rename = "deployment.kubernetes.io/desired-replicas")]
    pub desired_replicas: Option<String>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    pub do_not_disrupt: Option<Sym>,
    #[serde(rename = "berth.dev/backfilled")]
    pub backfilled: Option<Sym>,
    #[serde(rename = "berth.dev/preemptible")]
    pub preemptible: Option<Sym>,
    #[serde(rename = "berth.dev/runtime")]
    pub runtime: Option<Sym>,
    #[serde(rename = "berth.dev/topology-preferred")]
    pub topology_preferred: Option<Sym>,
    #[serde(rename = "berth.dev/topology-required")]
    pub topology_required: Option<Sym>,
    #[serde(rename = "berth.dev/topology-segment")]
    pub topology_segment: Option<Sym>,
    #[serde(rename = "berth.dev/topology-segment-size")]
    pub topology_segment_size: Option<Sym>,
    #[serde(rename = "kai.scheduler/segment-size")]
    pub kai_segment_size: Option<Sym>,
    #[serde(rename = "kai.scheduler/segment-topology-required-placement")]
    pub kai_segment: Option<Sym>,
    #[serde(rename = "kai.scheduler/topology-preferred-placement")]
    pub kai_preferred: Option<Sym>,
    #[serde(rename = "kai.scheduler/topology-required-placement")]
    pub kai_required: Option<Sym>,
    #[serde(rename = "kueue.x-k8s.io/podset-preferred-topology")]
    pub kueue_preferred: Option<Sym>,
    #[serde(rename = "kueue.x-k8s.io/podset-required-topology")]
    pub kueue_required: Option<Sym>,
    #[serde(rename = "kueue.x-k8s.io/podset-slice-required-topology")]
    pub kueue_slice: Option<Sym>,
    #[serde(rename = "kueue.x-k8s.io/podset-slice-size")]
    pub kueue_slice_size: Option<Sym>,
    #[serde(rename = "kueue.x-k8s.io/workload")]
    pub kueue_workload: Option<IgnoredAny>,
    #[serde(rename = "alpha.jobset.sigs.k8s.io/exclusive-topology")]
    pub job_set_exclusive_topology: Option<IgnoredAny>,
    #[serde(rename = "leaderworkerset.sigs.k8s.io/exclusive-topology")]
    pub exclusive_topology: Option<IgnoredAny>,
    #[serde(rename = "leaderworkerset.sigs.k8s.io/size")]
    pub group_size: Option<String>,
    #[serde(rename = "volcano.sh/task-spec")]
    pub task_spec: Option<Sym>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct OwnerReference {
    api_version: String,
    kind: String,
    name: Sym,
    uid: String,
    controller: bool,
}

pub(super) fn unix_seconds(time: &Time) -> Option<u32> {
    time.0.as_second().try_into().ok()
}

impl Metadata {
    pub fn uid(&self) -> Uid {
        Uid(self.uid.as_str().into())
    }

    pub fn name(&self) -> Name {
        (self.namespace.clone(), self.name.as_str().into())
    }

    /// In seconds of Unix time.
    pub fn created(&self) -> u32 {
        self.creation_timestamp.as_ref().and_then(unix_seconds).unwrap_or(0)
    }

    pub fn label(&self, key: &str) -> Option<&Sym> {
        self.labels.iter().find(|(own, _)| **own == *key).map(|(_, value)| value)
    }

    /// berth's own settings count as labels too, since some charts offer only those.
    pub fn setting<'a>(&'a self, key: &str, annotation: Option<&'a Sym>) -> Option<&'a str> {
        annotation.or_else(|| self.label(key)).map(|value| value.trim())
    }

    /// The API version, kind and name of the object's controller.
    pub fn controller_reference(&self) -> Option<[&str; 3]> {
        let owner = self.owner_references.iter().find(|owner| owner.controller)?;
        Some([&owner.api_version, &owner.kind, &owner.name])
    }

    /// The kind and name of the object's controller.
    pub fn any_controller(&self) -> Option<(&str, &str)> {
        self.controller_reference().map(|[_, kind, name]| (kind, name))
    }

    pub fn controller_uid(&self) -> Option<Uid> {
        self.owner_references.iter().find(|owner| owner.controller).map(|owner| Uid(owner.uid.as_str().into()))
    }

    pub fn controller(&self) -> Option<Owner> {
        let owner = self.owner_references.iter().find(|owner| owner.controller)?;
        let kind = match (&*owner.api_version, &*owner.kind) {
            ("v1", "ReplicationController") => OwnerKind::Group(Kind::ReplicationController),
            ("apps/v1", "ReplicaSet") => OwnerKind::Group(Kind::ReplicaSet),
            ("apps/v1", "StatefulSet") => OwnerKind::Group(Kind::StatefulSet),
            (_, "DaemonSet") => OwnerKind::DaemonSet,
            ("v1", "Node") => OwnerKind::Node,
            _ => return None,
        };
        Some(Owner { kind, name: owner.name.clone() })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl From<LabelSelector> for Selector {
    fn from(json: LabelSelector) -> Self {
        let mut selector = Self::from(&json.match_labels);
        selector.0.extend(json.match_expressions);
        selector
    }
}

/// Exact amounts of the resources that the scheduler tracks. An explicit zero is kept.
#[derive(Clone, Default)]
pub(super) struct ResourceList(pub Vec<(ResourceName, Quantity)>);

impl<'de> Deserialize<'de> for ResourceList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(transparent)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

        struct ResourceListVisitor;
        impl<'de> de::Visitor<'de> for ResourceListVisitor {
            type Value = ResourceList;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map of quantities")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<ResourceList, A::Error> {
                let mut list = Vec::new();
                while let Some((Name(name), quantity)) = map.next_entry()? {
                    list.extend(ResourceName::parse(&name).map(|name| (name, quantity)));
                }
                Ok(ResourceList(list))
            }
        }
        deserializer.deserialize_map(ResourceListVisitor)
    }
}
