//! The requests that moves make, other than evictions.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    api::{GetParams, Patch, PatchParams},
    core::{Request, request::Error},
};
use serde_json::{Value, json};

use super::requests::{RequestResult, Requests, pods_of};
use crate::{
    engine::{MoveCounts, Reply},
    model::{Pod, PodEdit, SURGED_FROM, TEMPLATE_HASH},
};

const FIELD_MANAGER: &str = "berth-moves";
pub(crate) const MOVE_LOG_KEY: &str = "moves.json";
/// Below the default of 0.
const LOW_DELETION_COST: &str = "-1";

/// Each names the pod's UID, so none can touch a namesake.
pub(super) fn edit_pod(pod: &Pod, edit: &PodEdit) -> RequestResult {
    let merge = |hash: Value, mark: Value| {
        let metadata = json!({"uid": &*pod.uid.0, "labels": {TEMPLATE_HASH: hash}, "annotations": {SURGED_FROM: mark}});
        pods_of(pod).patch(&pod.name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata})))
    };
    // The server refuses to apply over a value that someone else has set, and removes only berth's own.
    let apply = |annotations: Value| {
        let metadata = json!({"name": pod.name, "uid": &*pod.uid.0, "annotations": annotations});
        let patch = Patch::Apply(json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}));
        pods_of(pod).patch(&pod.name, &PatchParams::apply(FIELD_MANAGER), &patch)
    };
    match edit {
        PodEdit::Detach { replica_set } => merge(Value::Null, json!(replica_set)),
        PodEdit::Reattach { template_hash } => merge(json!(template_hash), Value::Null),
        PodEdit::LowerDeletionCost => apply(json!({
            "controller.kubernetes.io/pod-deletion-cost": LOW_DELETION_COST,
            "berth.dev/deletion-cost": LOW_DELETION_COST,
        })),
        PodEdit::RemoveDeletionCost => apply(json!({})),
    }
}

impl Requests {
    /// Reads the log, or writes `counts` to it. The write creates the ConfigMap if berth is allowed to.
    pub(super) fn move_log(&self, counts: Option<&MoveCounts>) -> RequestResult {
        let (namespace, name) = self.move_log.get().ok_or_else(|| Error::Validation("the log has no place".into()))?;
        let config_maps = Request::new(format!("/api/v1/namespaces/{namespace}/configmaps"));
        let Some(counts) = counts else { return config_maps.get(name, &GetParams::default()) };
        let data = json!({MOVE_LOG_KEY: json!(counts).to_string()});
        let patch =
            Patch::Apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}));
        config_maps.patch(name, &PatchParams::apply(FIELD_MANAGER).force(), &patch)
    }
}

/// The reply to `Call::ReadMoveLog`.
pub(crate) fn move_log_in(body: &[u8]) -> serde_json::Result<Reply> {
    let data = serde_json::from_slice::<ConfigMap>(body)?.data.unwrap_or_default();
    data.get(MOVE_LOG_KEY).map_or(Ok(MoveCounts::new()), |text| serde_json::from_str(text)).map(Reply::MoveLog)
}
