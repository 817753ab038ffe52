//! A Node as JSON.

use serde::Deserialize;

use super::meta::{Metadata, ResourceList};
use crate::{
    engine::Input,
    model::{Node, NodeFeature, Object, Sym, Taint},
};

/// What cluster-autoscaler and Karpenter put on a node that they have begun to remove.
const REMOVAL_TAINTS: [&str; 3] =
    ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted", "karpenter.sh/disruption"];

#[derive(Deserialize)]
pub(super) struct NodeJson {
    metadata: Metadata,
    #[serde(default)]
    spec: NodeSpecJson,
    #[serde(default)]
    status: NodeStatusJson,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpecJson {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatusJson {
    declared_features: Vec<String>,
    allocatable: ResourceList,
    images: Vec<ImageJson>,
    conditions: Vec<ConditionJson>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConditionJson {
    r#type: Sym,
    status: Sym,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ImageJson {
    /// The API sends null for an image with no name.
    names: Option<Vec<Sym>>,
    size_bytes: i64,
}

impl NodeJson {
    pub fn into_input(self) -> (Input, Metadata) {
        let Self { metadata, spec, status } = self;
        let named = |image: ImageJson| image.names.into_iter().flatten().map(move |name| (name, image.size_bytes));
        let opt_outs = [
            ("cluster-autoscaler.kubernetes.io/scale-down-disabled", &metadata.annotations.scale_down_disabled),
            ("karpenter.sh/do-not-disrupt", &metadata.annotations.do_not_disrupt),
        ];
        let node = Node {
            opt_out: opt_outs
                .into_iter()
                .find(|(_, value)| value.as_deref().is_some_and(|value| value.eq_ignore_ascii_case("true")))
                .map(|(key, _)| key),
            is_being_removed: metadata.deletion_timestamp.is_some()
                || spec.taints.iter().any(|taint| REMOVAL_TAINTS.contains(&&*taint.key)),
            name: metadata.name.as_str().into(),
            labels: metadata.labels.clone(),
            taints: spec.taints,
            cordoned: spec.unschedulable,
            is_not_ready: status.conditions.iter().any(|it| &*it.r#type == "Ready" && &*it.status != "True"),
            features: status.declared_features.iter().filter_map(|name| NodeFeature::named(name)).collect(),
            allocatable: status.allocatable.0.into_iter().collect(),
            images: status.images.into_iter().flat_map(named).collect(),
            ..Node::default()
        };
        (Input::Apply(Object::Node(node)), metadata)
    }
}

/// Stands in for a node that can't be decoded: it takes no pod, but its pods still count in its domains.
pub(super) fn unreadable(metadata: &Metadata) -> Node {
    Node { name: metadata.name.as_str().into(), labels: metadata.labels.clone(), unreadable: true, ..Node::default() }
}
