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

impl Metadata {
    pub fn uid(&self) -> Uid {
        Uid(self.uid.as_str().into())
    }

    pub fn name(&self) -> Name {
        (self.namespace.clone(), self.name.as_str().into())
    }

    /// In seconds of Unix time.
    pub fn created(&self) -> u32 {
        self.creation_timestamp.as_ref().and_then(|time| time.0.as_second().try_into().ok()).unwrap_or(0)
    }

    /// The kind and name of the object's controller.
    pub fn any_controller(&self) -> Option<(&str, &str)> {
        self.owner_references.iter().find(|owner| owner.controller).map(|owner| (&*owner.kind, &*owner.name))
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
