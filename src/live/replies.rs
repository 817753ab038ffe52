//! Turns the API server's response to a call into the engine's reply.

use tracing::{debug, warn};

use super::api::Failure;
use crate::{
    engine::{Call, Reply},
    wire,
};

/// A failure is logged too.
pub(super) fn reply(call: &Call, result: Result<bytes::Bytes, Failure>) -> Reply {
    let result = result.and_then(|body| match call {
        Call::Read { .. } => wire::found(&body).map_err(Failure::unanswered),
        Call::ReadGroupOwner { .. } => wire::schedulers_in(&body).map_err(Failure::unanswered),
        Call::ReadMoveLog => wire::move_log_in(&body).map_err(Failure::unanswered),
        _ => Ok(Reply::Done),
    });
    result.unwrap_or_else(|Failure { code, message, retry_after }| {
        let (what, pod) = match call {
            // A billing write that conflicts is retried with the queue's new resource version.
            Call::Publish { .. } if code == Some(409) => return Reply::Failed { code, message },
            Call::Publish { key, .. } => {
                let (namespace, name) = key.name();
                warn!(
                    kind = wire::Collection::title(key.kind()),
                    namespace,
                    name,
                    error = message,
                    "cannot update the status"
                );
                return retry_after.map_or(Reply::Failed { code, message }, Reply::Throttled);
            }
            Call::ReadGroupOwner { group, .. } => {
                let (namespace, name) = group.name();
                warn!(
                    namespace,
                    name,
                    error = message,
                    "cannot read the owner of the PodGroup, so the group is left alone"
                );
                return retry_after.map_or(Reply::Failed { code, message }, Reply::Throttled);
            }
            Call::ReadMoveLog if code == Some(404) => return Reply::Failed { code, message },
            Call::ReadMoveLog | Call::WriteMoveLog(_) => {
                warn!(
                    error = message,
                    "no pod is moved while the ConfigMap that counts the moves cannot be read and written"
                );
                return retry_after.map_or(Reply::Failed { code, message }, Reply::Throttled);
            }
            Call::NodeEvent(event) => {
                warn!(node = %event.node, error = message, "cannot write an event for the node");
                return retry_after.map_or(Reply::Failed { code, message }, Reply::Throttled);
            }
            Call::EditPod { pod, .. } => ("patch", pod),
            Call::Bind { pod, .. } => ("bind", pod),
            Call::Read { pod } => ("read", pod),
            Call::Status { pod, .. } => ("update the status of", pod),
            Call::Write { pod, .. } => ("make a plugin's write for", pod),
            Call::Evict { victim, .. } => ("evict", victim),
            Call::Consult { pod, .. } | Call::Vet { pod, .. } => ("ask about", pod),
            Call::Score(question) => ("ask about", &question.pod),
            Call::Event(event) => ("write an event for", &event.pod),
        };
        // A pod that changed or went away meanwhile is routine.
        if matches!(code, Some(404 | 409)) {
            debug!(%pod, error = message, "cannot {what} the pod");
        } else {
            warn!(%pod, error = message, "cannot {what} the pod");
        }
        retry_after.map_or(Reply::Failed { code, message }, Reply::Throttled)
    })
}
