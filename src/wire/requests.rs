//! The engine's calls as HTTP requests.

use std::{
    collections::BTreeMap,
    sync::{Mutex, OnceLock, PoisonError},
};

use foldhash::HashMap;
use jiff::Timestamp;
use kube::{
    api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions},
    core::{Request, request::Error},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Collection, SpecOnly, bid,
    claim_requests::{claim_write, extended_status_write},
    group_owner,
    job_asks::BACKFILLED,
    move_requests,
    pod::Routing,
    pod_group, queue,
    storage::SELECTED_NODE,
};
use crate::{
    engine::{Call, EvictStep, Reply, StatusUpdate},
    eviction::Cause,
    model::{Condition, Key, Kind, ObjectChange, Pod, Sym, Time, Write},
};

pub(super) type RequestResult = Result<http::Request<Vec<u8>>, Error>;

/// Names an object, such as the one that an event is about.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ObjectReference<S = String> {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub namespace: S,
    pub name: S,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<S>,
}

// Every pod gets a binding and an event, so those are serialized directly, without building a `Value`.
#[derive(Default, Serialize)]
pub(super) struct NameAndUid<'a> {
    pub name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub annotations: Option<BTreeMap<Sym, Sym>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Binding<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: NameAndUid<'a>,
    target: NameAndUid<'a>,
}

pub(super) fn encode(body: &impl Serialize) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(body).map_err(Error::SerializeBody)
}

/// Where an optional kind is served.
#[derive(Clone)]
pub(crate) struct Endpoint {
    /// The path of its API group and version.
    pub api: String,
    /// Volcano's PodGroup has no such subresource.
    pub has_status: bool,
}

/// Makes requests on behalf of one process.
#[derive(Default)]
pub(crate) struct Requests {
    pub hostname: String,
    pub endpoints: Mutex<HashMap<Kind, Endpoint>>,
    /// The namespace and the name of the ConfigMap that holds the log of moves.
    pub move_log: OnceLock<(String, String)>,
}

pub(super) fn pods_of(pod: &Pod) -> Request {
    Request::new(format!("/api/v1/namespaces/{}/pods", pod.namespace()))
}

impl Requests {
    /// `wall` is the time of day at the engine's `now`.
    pub fn build(&self, call: &Call, now: Time, wall: Timestamp) -> RequestResult {
        match call {
            Call::Bind { pod, node, sale, is_backfilled, .. } => {
                // The API server copies a binding's annotations onto the pod.
                let backfilled = is_backfilled.then(|| (BACKFILLED.into(), "true".into()));
                let annotations = BTreeMap::from_iter(sale.iter().flat_map(|sale| sale.record(node)).chain(backfilled));
                let annotations = Some(annotations).filter(|all| !all.is_empty());
                let body = encode(&Binding {
                    api_version: "v1",
                    kind: "Binding",
                    metadata: NameAndUid { name: &pod.name, uid: Some(&pod.uid.0), kind: None, annotations },
                    target: NameAndUid { name: node, kind: Some("Node"), ..NameAndUid::default() },
                })?;
                pods_of(pod).create_subresource("binding", &pod.name, &PostParams::default(), body)
            }
            Call::Read { pod } => pods_of(pod).get(&pod.name, &GetParams::default()),
            Call::Status { pod, condition, nominated } => status(pod, condition.as_ref(), nominated.as_ref(), wall),
            Call::Write { pod, write } => plugin_write(pod, write, wall),
            Call::Evict { victim, preemptor, step, cause: Cause::Priority | Cause::Override | Cause::Orphan } => {
                preempt(victim, preemptor, *step, wall)
            }
            Call::Evict { victim, step, .. } => evict(victim, *step),
            Call::EditPod { pod, edit } => move_requests::edit_pod(pod, edit),
            Call::ReadGroupOwner { group, owner } => group_owner::request(group, owner),
            Call::ReadMoveLog => self.move_log(None),
            Call::WriteMoveLog(counts) => self.move_log(Some(counts)),
            Call::NodeEvent(event) => self.node_event(event, wall),
            Call::Publish { key, update } => self.publish(key, update, wall),
            Call::Consult { .. } | Call::Vet { .. } | Call::Score(_) => {
                Err(Error::Validation("this call is for an extender or a hook".into()))
            }
            Call::Event(event) => self.pod_event(event, wall.checked_sub(now.saturating_sub(event.at)).unwrap_or(wall)),
        }
    }

    fn publish(&self, key: &Key, update: &StatusUpdate, now: Timestamp) -> RequestResult {
        let endpoint = self.endpoints.lock().unwrap_or_else(PoisonError::into_inner).get(&key.kind()).cloned();
        let Endpoint { api, has_status } = endpoint.ok_or_else(|| Error::Validation("its API is not served".into()))?;
        let ((namespace, name), plural) = (key.name(), Collection::of(key.kind()).plural);
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        // A merge patch would keep pools and resources that are gone. The CRDs default `status`, so a JSON patch can
        // add to it.
        let replace_fields = |status: Value| {
            let fields = status.as_object().into_iter().flatten();
            let steps =
                fields.map(|(name, value)| json!({"op": "add", "path": format!("/status/{name}"), "value": value}));
            ("application/json-patch+json", Value::from_iter(steps))
        };
        let (format, patch) = match update {
            StatusUpdate::Queue { report, generation, ready_since } => {
                replace_fields(queue::status(report, *generation, ready_since.as_ref(), now))
            }
            StatusUpdate::Bill { version, billed } => ("application/merge-patch+json", queue::bill(version, *billed)),
            StatusUpdate::Bid { report, generation } => replace_fields(bid::status(report, *generation)),
            StatusUpdate::Group(status) => {
                ("application/merge-patch+json", json!({"status": pod_group::status(key.kind(), &api, status, now)}))
            }
        };
        let request =
            http::Request::patch(format!("{api}{scope}/{plural}/{name}{}", if has_status { "/status" } else { "" }));
        request.header(http::header::CONTENT_TYPE, format).body(encode(&patch)?).map_err(Error::BuildRequest)
    }
}

fn status(pod: &Pod, condition: Option<&Condition>, nominated: Option<&Sym>, now: Timestamp) -> RequestResult {
    let (known, mut status) = (pod.status.clone().unwrap_or_default(), json!({"nominatedNodeName": nominated}));
    if let Some(Condition { reason, message }) = condition {
        status["conditions"] = json!([{
            "type": "PodScheduled",
            "status": "False",
            "reason": reason,
            "message": message,
            "observedGeneration": known.generation,
        }]);
        if known.condition.is_none() {
            status["conditions"][0]["lastTransitionTime"] = format!("{now:.0}").into();
        }
    }
    let patch = json!({"metadata": {"resourceVersion": known.resource_version}, "status": status});
    pods_of(pod).patch_subresource("status", &pod.name, &PatchParams::default(), &Patch::Strategic(patch))
}

fn plugin_write(pod: &Pod, Write { version, change }: &Write, now: Timestamp) -> RequestResult {
    let (path, mut patch) = match change {
        ObjectChange::SelectedNode { claim: (namespace, name), node } => (
            format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims/{name}"),
            json!({"metadata": {"annotations": {SELECTED_NODE: node}}}),
        ),
        ObjectChange::ClaimRef { volume, claim: (namespace, name), claim_uid, by_controller } => {
            let kind = "PersistentVolumeClaim";
            let claim =
                ObjectReference { api_version: "v1", kind, namespace: &**namespace, name, uid: Some(&claim_uid.0) };
            let mut patch = json!({"spec": {"claimRef": claim}});
            if *by_controller {
                patch["metadata"]["annotations"] = json!({"pv.kubernetes.io/bound-by-controller": "yes"});
            }
            (format!("/api/v1/persistentvolumes/{volume}"), patch)
        }
        ObjectChange::ResourceClaim(name, change) => return claim_write(pod, name, change, version.as_deref(), now),
        ObjectChange::ExtendedClaimStatus(claim) => {
            return extended_status_write(pod, claim.as_ref(), version.as_deref());
        }
        ObjectChange::PodLabel { key, value } => (
            format!("/api/v1/namespaces/{}/pods/{}", pod.namespace(), pod.name),
            json!({"metadata": {"uid": &*pod.uid.0, "labels": {&**key: value}}}),
        ),
        ObjectChange::MergePatch { path, patch } => (path.clone(), patch.clone()),
    };
    if let Some(version) = version {
        patch["metadata"]["resourceVersion"] = json!(version);
    }
    let request = http::Request::patch(path).header(http::header::CONTENT_TYPE, "application/merge-patch+json");
    request.body(encode(&patch)?).map_err(Error::BuildRequest)
}

fn evict(victim: &Pod, step: EvictStep) -> RequestResult {
    let body = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": victim.name, "namespace": victim.namespace()},
        "deleteOptions": {"preconditions": {"uid": &*victim.uid.0}},
    });
    let params = PostParams { dry_run: step == EvictStep::DryRun, ..PostParams::default() };
    pods_of(victim).create_subresource("eviction", &victim.name, &params, encode(&body)?)
}

fn preempt(victim: &Pod, preemptor: &Pod, step: EvictStep, now: Timestamp) -> RequestResult {
    let uid = victim.uid.0.to_string();
    if step != EvictStep::Mark {
        let preconditions = Some(Preconditions { uid: Some(uid), resource_version: None });
        let params = DeleteParams { dry_run: step == EvictStep::DryRun, preconditions, ..DeleteParams::default() };
        return pods_of(victim).delete(&victim.name, &params);
    }
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": format!("{}: preempting to accommodate a higher priority pod", preemptor.shape.scheduler),
        "lastTransitionTime": format!("{now:.0}"),
    });
    // A UID can't change, so the server refuses this patch if the pod was replaced by another of the same name.
    let patch = json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}});
    pods_of(victim).patch_subresource("status", &victim.name, &PatchParams::default(), &Patch::Strategic(patch))
}

/// The reply to `Call::Read`.
pub(crate) fn found(body: &[u8]) -> serde_json::Result<Reply> {
    let SpecOnly::<Routing> { metadata, spec } = serde_json::from_slice(body)?;
    Ok(Reply::Found { uid: metadata.uid(), node: Some(spec.node_name).filter(|node| !node.is_empty()) })
}
