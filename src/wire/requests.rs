//! The engine's calls as HTTP requests.

use jiff::Timestamp;
use kube::{
    api::{GetParams, Patch, PatchParams, PostParams},
    core::{Request, request::Error},
};
use serde::Serialize;
use serde_json::json;

use super::{Slim, pod::Routing};
use crate::{
    engine::{Call, Event, Happening, Reply},
    model::{Condition, Pod, Time},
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

/// Makes requests on behalf of one process.
pub(crate) struct Requests {
    pub hostname: String,
}

fn pods_of(pod: &Pod) -> Request {
    Request::new(format!("/api/v1/namespaces/{}/pods", pod.namespace()))
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

impl Requests {
    /// `wall` is the time of day at the engine's `now`.
    pub fn build(&self, call: &Call, now: Time, wall: Timestamp) -> Built {
        match call {
            Call::Bind { pod, node } => {
                let body = json!({
                    "apiVersion": "v1",
                    "kind": "Binding",
                    "metadata": {"name": pod.name, "namespace": pod.namespace(), "uid": &*pod.uid.0},
                    "target": {"kind": "Node", "name": node},
                });
                pods_of(pod).create_subresource("binding", &pod.name, &PostParams::default(), body.to_string().into())
            }
            Call::Read { pod } => pods_of(pod).get(&pod.name, &GetParams::default()),
            Call::Status { pod, condition } => status(pod, condition, wall),
            Call::Event(event) => self.pod_event(event, wall.checked_sub(now.saturating_sub(event.at)).unwrap_or(wall)),
        }
    }

    fn pod_event(&self, Event { pod, what, .. }: &Event, at: Timestamp) -> Built {
        let controller = &pod.shape.scheduler;
        let assigned;
        let notice = match what {
            Happening::Scheduled { node } => {
                assigned = format!("Successfully assigned {pod} to {node}");
                Notice { controller, warning: false, reason: "Scheduled", action: "Binding", note: &assigned }
            }
            Happening::FailedScheduling { message } => {
                Notice { controller, warning: true, reason: "FailedScheduling", action: "Scheduling", note: message }
            }
        };
        let (namespace, name, uid) = (&**pod.namespace(), &*pod.name, Some(&*pod.uid.0));
        self.event(&Reference { api_version: "v1", kind: "Pod", namespace, name, uid }, &notice, at)
    }

    pub fn event<S: AsRef<str> + Serialize>(&self, regarding: &Reference<S>, notice: &Notice, at: Timestamp) -> Built {
        let stem = cut(regarding.name.as_ref(), MAX_EVENT_STEM_BYTES).trim_end_matches(['.', '-']);
        let note = if notice.note.len() > MAX_NOTE_BYTES {
            format!("{} ...", cut(notice.note, MAX_NOTE_BYTES - 4))
        } else {
            notice.note.into()
        };
        let body = json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": format!("{stem}.{:016x}", rand::random::<u64>())},
            "eventTime": format!("{at:.6}"),
            "reportingController": notice.controller,
            "reportingInstance": cut(&format!("{}-{}", notice.controller, self.hostname), MAX_INSTANCE_BYTES),
            "type": if notice.warning { "Warning" } else { "Normal" },
            "reason": notice.reason,
            "action": notice.action,
            "note": note,
            "regarding": regarding,
        });
        let events = Request::new(format!("/apis/events.k8s.io/v1/namespaces/{}/events", regarding.namespace.as_ref()));
        events.create(&PostParams::default(), body.to_string().into())
    }
}

fn status(pod: &Pod, condition: &Condition, now: Timestamp) -> Built {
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
    let patch = json!({"metadata": {"resourceVersion": known.resource_version}, "status": {"conditions": [scheduled]}});
    pods_of(pod).patch_subresource("status", &pod.name, &PatchParams::default(), &Patch::Strategic(patch))
}

/// The reply to `Call::Read`.
pub(crate) fn found(body: &[u8]) -> serde_json::Result<Reply> {
    let Slim::<Routing> { metadata, spec } = serde_json::from_slice(body)?;
    Ok(Reply::Found { uid: metadata.uid(), node: Some(spec.node_name).filter(|node| !node.is_empty()) })
}
