//! Controllers and disruption budgets as JSON.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Defect, defaults,
    meta::{LabelSelector, Metadata},
    pod::PodJson,
};
use crate::{
    engine::Input,
    model::{DisruptionBudget, Kind, Object, Scale, Selector, workload_name},
};

/// A ReplicaSet, StatefulSet or ReplicationController, whose selector has the form `S`.
#[derive(Deserialize)]
pub(super) struct ControllerJson<S> {
    metadata: Metadata,
    spec: Option<ControllerSpec<S>>,
    status: Option<ControllerStatus>,
}

#[derive(Deserialize)]
struct ControllerSpec<S> {
    selector: Option<S>,
    replicas: Option<i32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ControllerStatus {
    replicas: i32,
    updated_replicas: i32,
    current_revision: String,
    update_revision: String,
}

impl<S> ControllerJson<S> {
    pub fn into_input(self, kind: Kind, compile: fn(S) -> Selector) -> (Input, Metadata) {
        let (metadata, status) = (self.metadata, self.status.unwrap_or_default());
        let (selector, replicas) = self.spec.map_or((None, None), |spec| (spec.selector, spec.replicas));
        let scale = Scale {
            // A controller that is being deleted replaces no pod.
            replicas: if metadata.deletion_timestamp.is_some() { Some(0) } else { replicas },
            parent: metadata.any_controller().map(|(kind, name)| workload_name(&metadata.namespace, kind, name)),
            revision: metadata.annotations.revision.as_ref().and_then(|text| text.parse().ok()).unwrap_or(0),
            parent_replicas: metadata
                .annotations
                .desired_replicas
                .as_ref()
                .and_then(|text| text.parse().ok())
                .unwrap_or(0),
            is_updating: status.current_revision != status.update_revision && status.updated_replicas < status.replicas,
        };
        (metadata.group(kind, selector.map(compile), scale), metadata)
    }
}

#[derive(Deserialize)]
pub(super) struct DaemonSetJson {
    metadata: Metadata,
    spec: DaemonSetSpecJson,
}

#[derive(Deserialize)]
struct DaemonSetSpecJson {
    template: PodTemplateJson,
}

#[derive(Deserialize)]
struct PodTemplateJson {
    spec: Value,
}

impl DaemonSetJson {
    pub fn into_input(self) -> Result<(Input, Metadata), Defect> {
        let Self { metadata, spec: DaemonSetSpecJson { template: PodTemplateJson { mut spec } } } = self;
        defaults::default_pod_spec(&mut spec);
        defaults::add_daemon_tolerations(&mut spec);
        // With a node name, the set runs on that node alone, and its pod needs no scheduler.
        let makes_pods = metadata.deletion_timestamp.is_none() && spec["nodeName"].as_str().is_none_or(str::is_empty);
        let owner = json!({"kind": "DaemonSet", "name": metadata.name, "controller": true});
        let pod = json!({
            "metadata": {"namespace": metadata.namespace, "name": metadata.name, "ownerReferences": [owner]},
            "spec": spec,
        });
        let pod = super::parse::<PodJson>(&pod.to_string());
        let pod = pod.map_err(|defect| Defect { path: format!("spec.template.{}", defect.path), ..defect })?;
        let input = match pod.into_input() {
            (Input::Apply(Object::Pod(pod)), _) if makes_pods => Input::Apply(Object::DaemonSet(pod)),
            _ => Input::Delete(metadata.key(Kind::DaemonSet)),
        };
        Ok((input, metadata))
    }
}

#[derive(Deserialize)]
pub(super) struct BudgetJson {
    metadata: Metadata,
    #[serde(default)]
    spec: super::SelectorSpec<LabelSelector>,
    #[serde(default)]
    status: BudgetStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct BudgetStatus {
    disruptions_allowed: i32,
    disrupted_pods: serde_json::Map<String, Value>,
}

impl BudgetJson {
    pub fn into_input(self) -> (Input, Metadata) {
        let Self { metadata, spec, status: BudgetStatus { disruptions_allowed, disrupted_pods } } = self;
        // In policy/v1 an empty selector covers the namespace. kube-scheduler skips it; berth honours it.
        let input = match spec.selector.map(Selector::from) {
            Some(selector) => {
                let budget = DisruptionBudget {
                    selector,
                    disruptions_allowed,
                    disrupted: disrupted_pods.keys().cloned().collect(),
                };
                Input::Apply(Object::DisruptionBudget(metadata.name(), budget))
            }
            None => Input::Delete(metadata.key(Kind::PodDisruptionBudget)),
        };
        (input, metadata)
    }
}
