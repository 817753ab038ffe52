//! Requests that write an Event.

use jiff::Timestamp;
use kube::{api::PostParams, core::Request};
use serde::Serialize;

use super::requests::{NameAndUid, ObjectReference, RequestResult, Requests, encode};
use crate::{
    engine::{Event, EventKind, NodeEvent, NodeEventKind},
    model::{Key, Pod},
};

const MAX_NOTE_BYTES: usize = 1024;
const MAX_INSTANCE_BYTES: usize = 128;
/// Leaves room in a name of 253 for a dot and 16 hex digits.
const MAX_EVENT_STEM_BYTES: usize = 236;

/// What an event says.
pub(crate) struct EventContent<'a> {
    pub controller: &'a str,
    pub warning: bool,
    pub reason: &'a str,
    pub action: &'a str,
    pub note: &'a str,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct EventJson<'a, S> {
    api_version: &'a str,
    kind: &'a str,
    metadata: NameAndUid<'a>,
    event_time: &'a str,
    reporting_controller: &'a str,
    reporting_instance: &'a str,
    r#type: &'a str,
    reason: &'a str,
    action: &'a str,
    note: &'a str,
    regarding: &'a ObjectReference<S>,
    related: Option<&'a ObjectReference<S>>,
}

fn reference(pod: &Pod) -> ObjectReference<&str> {
    ObjectReference {
        api_version: "v1",
        kind: "Pod",
        namespace: pod.namespace(),
        name: &pod.name,
        uid: Some(&pod.uid.0),
    }
}

fn truncate(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

impl Requests {
    pub(super) fn pod_event(&self, Event { pod, what, .. }: &Event, at: Timestamp) -> RequestResult {
        let controller = &pod.shape.scheduler;
        let text;
        let notice = match what {
            EventKind::Scheduled { node } => {
                text = format!("Successfully assigned {pod} to {node}");
                EventContent { controller, warning: false, reason: "Scheduled", action: "Binding", note: &text }
            }
            EventKind::FailedScheduling { message } => EventContent {
                controller,
                warning: true,
                reason: "FailedScheduling",
                action: "Scheduling",
                note: message,
            },
            // The pod's schedulerName is not berth's, and may not even be valid as a controller's name.
            EventKind::Unserved { message } => EventContent {
                controller: "berth",
                warning: true,
                reason: "FailedScheduling",
                action: "Scheduling",
                note: message,
            },
            EventKind::Preempted { by, node } => {
                // The first sentence is kube-scheduler's, which tools look for.
                let (uid, own, other) = (&by.uid.0, pod.priority(), by.priority());
                text = format!(
                    "Preempted by pod {uid} on node {node}. That is the pod {by}, whose priority is {other}; this pod's is {own}."
                );
                let controller = &by.shape.scheduler;
                EventContent { controller, warning: false, reason: "Preempted", action: "Preempting", note: &text }
            }
            EventKind::Reclaimed { by, why } => EventContent {
                controller: &by.shape.scheduler,
                warning: false,
                reason: "Reclaimed",
                action: "Preempting",
                note: why,
            },
            EventKind::GaveWay { by } => {
                let owner = by.gang().map_or_else(|| format!("pod {by}"), |key| format!("gang {}", key.full_name()));
                text = format!(
                    "Evicted because it was backfilled onto room that is reserved for the {owner}, which can now start"
                );
                EventContent {
                    controller: &by.shape.scheduler,
                    warning: false,
                    reason: "BackfillEnded",
                    action: "Preempting",
                    note: &text,
                }
            }
            EventKind::Moved { why } => {
                EventContent { controller: "berth", warning: false, reason: "Moved", action: "Moving", note: why }
            }
            EventKind::Released => {
                let gang = pod.gang().map(Key::full_name).unwrap_or_default();
                text = format!("Evicted because the rest of its gang {gang} could not be placed in time");
                EventContent { controller, warning: true, reason: "GangReleased", action: "Preempting", note: &text }
            }
        };
        let related =
            if let EventKind::Preempted { by, .. } | EventKind::Reclaimed { by, .. } | EventKind::GaveWay { by } = what
            {
                Some(reference(by))
            } else {
                None
            };
        self.event(&reference(pod), related.as_ref(), &notice, at)
    }

    pub(super) fn node_event(
        &self,
        NodeEvent { profile, node, kind, message }: &NodeEvent,
        at: Timestamp,
    ) -> RequestResult {
        // The kubelet gives a node's name as its UID, so `kubectl describe node` looks for that.
        let regarding = ObjectReference { api_version: "v1", kind: "Node", namespace: "", name: node, uid: Some(node) };
        let (reason, warning) = (&format!("{kind:?}"), *kind == NodeEventKind::EmptyingAbandoned);
        self.event(
            &regarding,
            None,
            &EventContent { controller: profile, warning, reason, action: "Moving", note: message },
            at,
        )
    }

    pub fn event<S: AsRef<str> + Serialize>(
        &self,
        regarding: &ObjectReference<S>,
        related: Option<&ObjectReference<S>>,
        notice: &EventContent,
        at: Timestamp,
    ) -> RequestResult {
        let stem = truncate(regarding.name.as_ref(), MAX_EVENT_STEM_BYTES).trim_end_matches(['.', '-']);
        let note = if notice.note.len() > MAX_NOTE_BYTES {
            format!("{} ...", truncate(notice.note, MAX_NOTE_BYTES - 4))
        } else {
            notice.note.into()
        };
        let body = encode(&EventJson {
            api_version: "events.k8s.io/v1",
            kind: "Event",
            metadata: NameAndUid { name: &format!("{stem}.{:016x}", rand::random::<u64>()), ..NameAndUid::default() },
            event_time: &format!("{at:.6}"),
            reporting_controller: notice.controller,
            reporting_instance: truncate(&format!("{}-{}", notice.controller, self.hostname), MAX_INSTANCE_BYTES),
            r#type: if notice.warning { "Warning" } else { "Normal" },
            reason: notice.reason,
            action: notice.action,
            note: &note,
            regarding,
            related,
        })?;
        let namespace =
            Some(regarding.namespace.as_ref()).filter(|namespace| !namespace.is_empty()).unwrap_or("default");
        let events = Request::new(format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events"));
        events.create(&PostParams::default(), body)
    }
}
