//! Has a ReplicaSet that shrinks delete its pods on the surplus nodes first.

use crate::{
    cache::Cache,
    consolidation::MovePlanner,
    engine::Call,
    model::{DeletionCost, Kind, OwnerKind, Pod, PodEdit},
};

/// The rest are left to the next pass.
const WRITES_PER_PASS: usize = 100;

/// The writes that bring the pods' deletion costs in line with the kept nodes. A user's own value is never touched.
pub(super) fn writes(planner: &MovePlanner, cache: &Cache) -> Vec<Call> {
    let (kept, mut calls) = (planner.packing.kept_nodes.lock(), Vec::new());
    let is_ours = |pod: &Pod| {
        let is_of_replica_set =
            pod.shape.owner.as_ref().is_some_and(|owner| owner.kind == OwnerKind::Group(Kind::ReplicaSet));
        is_of_replica_set && pod.node.is_some() && !pod.terminating && planner.takes_replacement(pod, cache)
    };
    for node in cache.nodes().occupied().iter() {
        let is_wanted = planner.rules.sets_deletion_cost
            && kept.surplus().contains(node)
            && planner.node_rule(node, cache).is_none();
        for pod in cache.nodes()[node].pods.iter().map(|id| cache.pod(*id)) {
            let edit = match pod.shape.mobility.deletion_cost {
                DeletionCost::Unset if is_wanted && pod.shape.mobility.pin.is_none() => PodEdit::LowerDeletionCost,
                DeletionCost::Berth if !is_wanted => PodEdit::RemoveDeletionCost,
                _ => continue,
            };
            if calls.len() < WRITES_PER_PASS && is_ours(pod) {
                calls.push(Call::EditPod { pod: pod.clone(), edit });
            }
        }
    }
    calls
}
