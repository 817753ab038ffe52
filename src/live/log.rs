//! Logs what the engine reports.

use tracing::{debug, info, warn};

use crate::engine::{HookNews, Note, Outcome};

pub(super) fn log(note: &Note) {
    match note {
        Note::Attempted { pod, outcome, .. } => match outcome {
            Outcome::Scheduled { node, .. } => debug!(%pod, %node, "bound"),
            Outcome::Unschedulable(reason) => debug!(%pod, %reason, "cannot place the pod"),
            Outcome::Error(error) => warn!(%pod, %error, "will try the pod again"),
        },
        Note::Preempting { pod, node, victims } => info!(%pod, %node, victims, "preempting"),
        Note::Moved { pod, from, to, .. } => info!(%pod, %from, %to, "moved"),
        Note::MovePlanEnded { profile, node, failure: Some(why) } => {
            info!(%profile, node = node.as_deref(), why, "abandoned a plan of moves");
        }
        Note::MovePlanEnded { profile, node: Some(node), .. } => info!(%profile, %node, "emptied a node"),
        Note::Hook { profile, news } => match news {
            HookNews::Failed(error) => warn!(%profile, error, "the scoring hook failed"),
            HookNews::Breaker { is_open: true } => {
                warn!(%profile, "placing pods without the scoring hook until it answers");
            }
            HookNews::Breaker { is_open: false } => info!(%profile, "the scoring hook answers again"),
            HookNews::Answered | HookNews::Skipped => {}
        },
        Note::Collision { pod, node } => {
            warn!(%pod, %node, "another scheduler's pod overfilled a node that berth had just used");
        }
        _ => {}
    }
}
