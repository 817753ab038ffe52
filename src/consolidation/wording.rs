//! Why a node stays in use, as a sentence.

use super::{Blocker, Rule};
use crate::cache::Cache;

impl Blocker {
    /// It names the pod, if there is one.
    pub fn describe(&self, cache: &Cache) -> String {
        let pod = self.pod.and_then(|id| cache.get(id));
        let subject = pod.map_or("the node".into(), |pod| format!("the pod {pod}"));
        let workload = pod
            .and_then(|pod| pod.workload())
            .map_or("its workload".into(), |name| format!("its {}", name.1.replacen('/', " ", 1)));
        let predicate = match &self.rule {
            Rule::Pinned(pin) => pin.to_string(),
            Rule::OtherScheduler(name) => format!("would be replaced by a pod for the scheduler {name:?}"),
            Rule::Unsupported(why) => format!("could not be placed again: {why}"),
            Rule::OtherNamespace => "is outside --only-namespace".into(),
            Rule::ReceivedPods => "has just received moved pods".into(),
            Rule::Extender => "is managed by an extender, which cannot be asked about a move".into(),
            Rule::Unreclaimable => "is in a queue that is not reclaimable".into(),
            Rule::CannotSurge => "has berth.dev/move: surge, which works only for the pods of a Deployment".into(),
            Rule::TwoBudgets => "is under two PodDisruptionBudgets, so the Eviction API refuses it".into(),
            Rule::EvictionRefused(why) => format!("could not be evicted: {why}"),
            Rule::Budget((namespace, name)) => {
                format!("is under the PodDisruptionBudget {namespace}/{name}, which allows no eviction")
            }
            Rule::RollingOut => format!("stays while {workload} is in a rollout"),
            Rule::ShortOfReady { ready, wanted } => {
                format!("stays while {workload} has only {ready} of {wanted} pods ready")
            }
            Rule::WorkloadChanged => format!("stays because {workload} has changed within settleSeconds"),
            Rule::InTransit => "is being bound or moved".into(),
            Rule::NoRoom => "fits on no other node in use, beside the other pods that would move".into(),
            Rule::Exposed { is_by_zone: true } => format!("cannot move without leaving all of {workload} in one zone"),
            Rule::Exposed { is_by_zone: false } => format!("cannot move without leaving all of {workload} on one node"),
            Rule::OptedOut(annotation) => format!("has {annotation}: \"true\""),
            Rule::NotSelected => "does not match Consolidation's nodeSelector".into(),
            Rule::Cordoned => "is cordoned".into(),
            Rule::BeingRemoved => "is being removed".into(),
            Rule::Reserved => "has room reserved for a pod".into(),
            Rule::NodeChanged => "has changed within settleSeconds".into(),
            Rule::TooManyMoves => "has more pods than maxMovesPerHour".into(),
            Rule::Headroom(resource) => format!("is needed for the headroom of {resource}"),
            Rule::RoomIsSpokenFor => "is needed for the pods of nodes that are being removed".into(),
        };
        format!("{subject} {predicate}")
    }
}
