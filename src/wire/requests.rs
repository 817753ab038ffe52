//! The engine's calls as HTTP requests.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
};

use foldhash::HashMap;
use jiff::Timestamp;
use kube::{
    api::{DeleteParams, GetParams, Patch, PatchParams, PostParams, Preconditions},
    core::{Request, request::Error},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Collection, Slim, bid, pod::Routing, pod_group, queue, storage::SELECTED_NODE};
use crate::{
    engine::{Bulletin, Call, Cause, Event, EvictStep, Happening, Reply, StorageWrite},
    model::{Condition, Key, Kind, Name, Pod, Sym, Time},
};

type Built = Result<http::Request<Vec<u8>>, Error>;

const MAX_NOTE_BYTES: usize = 1024;
const MAX_INSTANCE_BYTES: usize = 128;
/// Leaves room in a name of 253 for a dot and 16 hex digits.
const MAX_EVENT_STEM_BYTES: usize = 236;

/// The object that an event is about.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Reference<S = String> {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub namespace: S,
    pub name: S,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<S>,
}

/// What an event says.
pub(crate) struct Notice<'a> {
    pub controller: &'a str,
    pub warning: bool,
    pub reason: &'a str,
    pub action: &'a str,
    pub note: &'a str,
}

// Every pod gets a binding and an event, so those two are written with no tree of values in between.
#[derive(Default, Serialize)]
struct Named<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    annotations: Option<BTreeMap<Sym, Sym>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Binding<'a> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Named<'a>,
    target: Named<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EventJson<'a, S> {
    api_version: &'a str,
    kind: &'a str,
    metadata: Named<'a>,
    event_time: &'a str,
    reporting_controller: &'a str,
    reporting_instance: &'a str,
    r#type: &'a str,
    reason: &'a str,
    action: &'a str,
    note: &'a str,
    regarding: &'a Reference<S>,
    related: Option<&'a Reference<S>>,
}

fn encode(body: &impl Serialize) -> Result<Vec<u8>, Error> {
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
}

fn pods_of(pod: &Pod) -> Request {
    Request::new(format!("/api/v1/namespaces/{}/pods", pod.namespace()))
}

fn reference(pod: &Pod) -> Reference<&str> {
    Reference { api_version: "v1", kind: "Pod", namespace: pod.namespace(), name: &pod.name, uid: Some(&pod.uid.0) }
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

impl Requests {
    /// `wall` is the time of day at the engine's `now`.
    pub fn build(&self, call: &Call, now: Time, wall: Timestamp) -> Built {
        match call {
            Call::Bind { pod, node, sale, .. } => {
                // The API server copies a binding's annotations onto the pod.
                let annotations = sale.as_ref().map(|sale| sale.record(node).into());
                let body = encode(&Binding {
                    api_version: "v1",
                    kind: "Binding",
                    metadata: Named { name: &pod.name, uid: Some(&pod.uid.0), kind: None, annotations },
                    target: Named { name: node, kind: Some("Node"), ..Named::default() },
                })?;
                pods_of(pod).create_subresource("binding", &pod.name, &PostParams::default(), body)
            }
            Call::Read { pod } => pods_of(pod).get(&pod.name, &GetParams::default()),
            Call::Status { pod, condition, nominated } => status(pod, condition, nominated.as_ref(), wall),
            Call::Storage { claim, version, write, .. } => storage(claim, version, write),
            Call::Evict { victim, preemptor, step, cause: Cause::Priority } => preempt(victim, preemptor, *step, wall),
            Call::Evict { victim, step, .. } => evict(victim, *step),
            Call::Publish { key, bulletin } => self.publish(key, bulletin, wall),
            Call::Consult { .. } | Call::Vet { .. } | Call::Score(_) => {
                Err(Error::Validation("this call is for an extender or a hook".into()))
            }
            Call::Event(event) => self.pod_event(event, wall.checked_sub(now.saturating_sub(event.at)).unwrap_or(wall)),
        }
    }

    fn publish(&self, key: &Key, bulletin: &Bulletin, now: Timestamp) -> Built {
        let endpoint = self.endpoints.lock().unwrap_or_else(PoisonError::into_inner).get(&key.kind()).cloned();
        let Endpoint { api, has_status } = endpoint.ok_or_else(|| Error::Validation("its API is not served".into()))?;
        let ((namespace, name), plural) = (key.name(), Collection::of(key.kind()).plural);
        let scope = if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        // A merge would leave the pools and resources that are no longer there. The CRDs see that a status exists.
        let replace_fields = |status: Value| {
            let fields = status.as_object().into_iter().flatten();
            let steps =
                fields.map(|(name, value)| json!({"op": "add", "path": format!("/status/{name}"), "value": value}));
            ("application/json-patch+json", Value::from_iter(steps))
        };
        let (format, patch) = match bulletin {
            Bulletin::Queue { report, generation, ready_since } => {
                replace_fields(queue::status(report, *generation, ready_since.as_ref(), now))
            }
            Bulletin::Bill { version, billed } => ("application/merge-patch+json", queue::bill(version, *billed)),
            Bulletin::Bid { report, generation } => replace_fields(bid::status(report, *generation)),
            Bulletin::Group(status) => {
                ("application/merge-patch+json", json!({"status": pod_group::status(key.kind(), &api, status, now)}))
            }
        };
        let request =
            http::Request::patch(format!("{api}{scope}/{plural}/{name}{}", if has_status { "/status" } else { "" }));
        request.header(http::header::CONTENT_TYPE, format).body(encode(&patch)?).map_err(Error::BuildRequest)
    }

    fn pod_event(&self, Event { pod, what, .. }: &Event, at: Timestamp) -> Built {
        let controller = &pod.shape.scheduler;
        let text;
        let notice = match what {
            Happening::Scheduled { node } => {
                text = format!("Successfully assigned {pod} to {node}");
                Notice { controller, warning: false, reason: "Scheduled", action: "Binding", note: &text }
            }
            Happening::FailedScheduling { message } => {
                Notice { controller, warning: true, reason: "FailedScheduling", action: "Scheduling", note: message }
            }
            Happening::Preempted { by, node } => {
                text = format!("Preempted by pod {} on node {node}", by.uid.0);
                let controller = &by.shape.scheduler;
                Notice { controller, warning: false, reason: "Preempted", action: "Preempting", note: &text }
            }
            Happening::Reclaimed { by } => {
                text = format!("Evicted for pod {}, whose queue is owed the room", by.uid.0);
                Notice {
                    controller: &by.shape.scheduler,
                    warning: false,
                    reason: "Reclaimed",
                    action: "Preempting",
                    note: &text,
                }
            }
            Happening::Released => {
                let note = "Evicted because the rest of its gang could not be placed in time";
                Notice { controller, warning: true, reason: "GangReleased", action: "Preempting", note }
            }
        };
        let related = if let Happening::Preempted { by, .. } | Happening::Reclaimed { by } = what {
            Some(reference(by))
        } else {
            None
        };
        self.event(&reference(pod), related.as_ref(), &notice, at)
    }

    pub fn event<S: AsRef<str> + Serialize>(
        &self,
        regarding: &Reference<S>,
        related: Option<&Reference<S>>,
        notice: &Notice,
        at: Timestamp,
    ) -> Built {
        let stem = cut(regarding.name.as_ref(), MAX_EVENT_STEM_BYTES).trim_end_matches(['.', '-']);
        let note = if notice.note.len() > MAX_NOTE_BYTES {
            format!("{} ...", cut(notice.note, MAX_NOTE_BYTES - 4))
        } else {
            notice.note.into()
        };
        let body = encode(&EventJson {
            api_version: "events.k8s.io/v1",
            kind: "Event",
            metadata: Named { name: &format!("{stem}.{:016x}", rand::random::<u64>()), ..Named::default() },
            event_time: &format!("{at:.6}"),
            reporting_controller: notice.controller,
            reporting_instance: cut(&format!("{}-{}", notice.controller, self.hostname), MAX_INSTANCE_BYTES),
            r#type: if notice.warning { "Warning" } else { "Normal" },
            reason: notice.reason,
            action: notice.action,
            note: &note,
            regarding,
            related,
        })?;
        let events = Request::new(format!("/apis/events.k8s.io/v1/namespaces/{}/events", regarding.namespace.as_ref()));
        events.create(&PostParams::default(), body)
    }
}

fn status(pod: &Pod, condition: &Condition, nominated: Option<&Sym>, now: Timestamp) -> Built {
    let known = pod.status.clone().unwrap_or_default();
    let mut scheduled = json!({
        "type": "PodScheduled",
        "status": "False",
        "reason": condition.reason,
        "message": condition.message,
        "observedGeneration": known.generation,
    });
    if known.condition.is_none() {
        scheduled["lastTransitionTime"] = format!("{now:.0}").into();
    }
    let status = json!({"conditions": [scheduled], "nominatedNodeName": nominated});
    let patch = json!({"metadata": {"resourceVersion": known.resource_version}, "status": status});
    pods_of(pod).patch_subresource("status", &pod.name, &PatchParams::default(), &Patch::Strategic(patch))
}

fn storage((namespace, claim): &Name, version: &str, write: &StorageWrite) -> Built {
    let (path, name, patch) = match write {
        StorageWrite::Select(node) => {
            let metadata = json!({"resourceVersion": version, "annotations": {SELECTED_NODE: node}});
            (format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims"), claim, json!({"metadata": metadata}))
        }
        StorageWrite::Reserve { volume, uid, by_controller } => {
            let kind = "PersistentVolumeClaim";
            let claim = Reference { api_version: "v1", kind, namespace: &**namespace, name: claim, uid: Some(&uid.0) };
            let mut patch = json!({"metadata": {"resourceVersion": version}, "spec": {"claimRef": claim}});
            if *by_controller {
                patch["metadata"]["annotations"] = json!({"pv.kubernetes.io/bound-by-controller": "yes"});
            }
            ("/api/v1/persistentvolumes".into(), volume, patch)
        }
    };
    Request::new(path).patch(name, &PatchParams::default(), &Patch::Merge(patch))
}

fn evict(victim: &Pod, step: EvictStep) -> Built {
    let body = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": victim.name, "namespace": victim.namespace()},
        "deleteOptions": {"preconditions": {"uid": &*victim.uid.0}},
    });
    let params = PostParams { dry_run: step == EvictStep::Rehearse, ..PostParams::default() };
    pods_of(victim).create_subresource("eviction", &victim.name, &params, encode(&body)?)
}

fn preempt(victim: &Pod, preemptor: &Pod, step: EvictStep, now: Timestamp) -> Built {
    let uid = victim.uid.0.to_string();
    if step != EvictStep::Mark {
        let preconditions = Some(Preconditions { uid: Some(uid), resource_version: None });
        let params = DeleteParams { dry_run: step == EvictStep::Rehearse, preconditions, ..DeleteParams::default() };
        return pods_of(victim).delete(&victim.name, &params);
    }
    let condition = json!({
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": format!("{}: preempting to accommodate a higher priority pod", preemptor.shape.scheduler),
        "lastTransitionTime": format!("{now:.0}"),
    });
    // A UID can't change, so the server refuses this patch to a namesake.
    let patch = json!({"metadata": {"uid": uid}, "status": {"conditions": [condition]}});
    pods_of(victim).patch_subresource("status", &victim.name, &PatchParams::default(), &Patch::Strategic(patch))
}

/// The reply to `Call::Read`.
pub(crate) fn found(body: &[u8]) -> serde_json::Result<Reply> {
    let Slim::<Routing> { metadata, spec } = serde_json::from_slice(body)?;
    Ok(Reply::Found { uid: metadata.uid(), node: Some(spec.node_name).filter(|node| !node.is_empty()) })
}
