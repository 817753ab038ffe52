//! Requests that write an Event.

use jiff::Timestamp;
use kube::{api::PostParams, core::Request};
use serde::Serialize;

use super::requests::{Built, Named, Reference, Requests, encode};
use crate::{
    engine::{Event, EventKind},
    model::Pod,
};

const MAX_NOTE_BYTES: usize = 1024;
const MAX_INSTANCE_BYTES: usize = 128;
/// Leaves room in a name of 253 for a dot and 16 hex digits.
const MAX_EVENT_STEM_BYTES: usize = 236;

/// What an event says.
pub(crate) struct Notice<'a> {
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

fn reference(pod: &Pod) -> Reference<&str> {
    Reference { api_version: "v1", kind: "Pod", namespace: pod.namespace(), name: &pod.name, uid: Some(&pod.uid.0) }
}

fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

impl Requests {
    pub(super) fn pod_event(&self, Event { pod, what, .. }: &Event, at: Timestamp) -> Built {
        let controller = &pod.shape.scheduler;
        let text;
        let notice = match what {
            EventKind::Scheduled { node } => {
                text = format!("Successfully assigned {pod} to {node}");
                Notice { controller, warning: false, reason: "Scheduled", action: "Binding", note: &text }
            }
            EventKind::FailedScheduling { message } => {
                Notice { controller, warning: true, reason: "FailedScheduling", action: "Scheduling", note: message }
            }
            EventKind::Preempted { by, node } => {
                text = format!("Preempted by pod {} on node {node}", by.uid.0);
                let controller = &by.shape.scheduler;
                Notice { controller, warning: false, reason: "Preempted", action: "Preempting", note: &text }
            }
            EventKind::Reclaimed { by, why } => Notice {
                controller: &by.shape.scheduler,
                warning: false,
                reason: "Reclaimed",
                action: "Preempting",
                note: why,
            },
            EventKind::Released => {
                let note = "Evicted because the rest of its gang could not be placed in time";
                Notice { controller, warning: true, reason: "GangReleased", action: "Preempting", note }
            }
        };
        let related = if let EventKind::Preempted { by, .. } | EventKind::Reclaimed { by, .. } = what {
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
