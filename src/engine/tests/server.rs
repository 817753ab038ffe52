//! What the API server does with each call, and what extenders that agree to everything answer.

use berth_e2e::{devices, items, object, random::Edit, storage::SELECTED_NODE, text};
use serde_json::{Value, json};

use super::{
    controllers::disruptions_allowed,
    rig::{EPOCH, failure},
};
use crate::{
    engine::{Call, EvictStep, Reply, StatusUpdate},
    eviction::Cause,
    fixtures::Store,
    model::{ClaimChange, Kind, ObjectChange, Pod, Sym, Time, Uid, Write},
    placement::Advice,
    wire::{Requests, claim_patch, extended_status_patch, schedulers_in, status_of_queue},
};

fn identity(pod: &Pod) -> Value {
    object("v1", "Pod", pod.namespace(), &pod.name)
}

fn is_held_by_budget(pod: &Value, store: &Store) -> bool {
    let covers = |budget: &&Value| budget["spec"]["selector"]["matchLabels"]["app"] == pod["metadata"]["labels"]["app"];
    store.of(Kind::PodDisruptionBudget).filter(covers).any(|budget| disruptions_allowed(budget, store) == 0)
}

fn body_of(call: &Call) -> Value {
    let request = Requests::default().build(call, Time::ZERO, jiff::Timestamp::UNIX_EPOCH).unwrap();
    serde_json::from_slice(request.body()).unwrap()
}

fn read_owner(owner: &[Sym; 3], namespace: &str, store: &Store) -> Reply {
    let [api_version, kind, name] = owner;
    let found = store.get(object(api_version, kind, namespace, name));
    found.map_or_else(|| failure(404), |owner| schedulers_in(owner.to_string().as_bytes()).unwrap())
}

fn bound_pod(call: &Call, node: &Sym, now: Time) -> Value {
    let at = format!("{:.0}", jiff::Timestamp::UNIX_EPOCH + EPOCH + now);
    let condition = json!({"type": "PodScheduled", "status": "True", "lastTransitionTime": at});
    let mut patch = json!({"spec": {"nodeName": node}, "status": {"conditions": [condition]}});
    if matches!(call, Call::Bind { is_backfilled: true, .. }) {
        patch["metadata"] = json!({"annotations": body_of(call)["metadata"]["annotations"]});
    }
    patch
}

pub fn serve(call: &Call, store: &Store, now: Time) -> (Reply, Option<Edit>) {
    let target = match call {
        Call::Publish { key, update: StatusUpdate::Bill { .. } } => {
            object("berth.dev/v1alpha1", "Queue", "", key.name().1)
        }
        Call::Publish { key, update: StatusUpdate::Queue { report, .. } } if report.past_use.is_some() => {
            let past_use =
                status_of_queue(report, 0, None, jiff::Timestamp::UNIX_EPOCH + EPOCH + now)["pastUse"].take();
            let queue = object("berth.dev/v1alpha1", "Queue", "", key.name().1);
            return (Reply::Done, Some(Edit::Patch(queue, json!({"status": {"pastUse": past_use}}))));
        }
        Call::Event(_) | Call::NodeEvent(_) | Call::Publish { .. } => return (Reply::Done, None),
        Call::ReadGroupOwner { group, owner } => return (read_owner(owner, group.name().0, store), None),
        Call::ReadMoveLog => return (Reply::MoveLog(store.move_log.borrow().clone()), None),
        Call::WriteMoveLog(counts) => {
            store.move_log.replace(counts.clone());
            return (Reply::Done, None);
        }
        Call::Score(question) => return (Reply::Scored(vec![0.0; question.nodes.len()]), None),
        Call::Vet { plans, .. } => return (Reply::Vetted(plans.clone()), None),
        Call::Consult { nodes, .. } => {
            let passed = nodes.iter().map(|(name, _)| (name.clone(), 0)).collect();
            return (Reply::Advised(Advice { passed, failed: Vec::new() }), None);
        }
        Call::Bind { pod, .. }
        | Call::Read { pod }
        | Call::Status { pod, .. }
        | Call::EditPod { pod, .. }
        | Call::Evict { victim: pod, .. } => identity(pod),
        Call::Write { pod, write } => match &write.change {
            ObjectChange::ClaimRef { volume, .. } => object("v1", "PersistentVolume", "", volume),
            ObjectChange::SelectedNode { claim, .. } => object("v1", "PersistentVolumeClaim", &claim.0, &claim.1),
            ObjectChange::ResourceClaim(name, change @ ClaimChange::Create(_)) => {
                let new = claim_patch(pod, name, change, jiff::Timestamp::UNIX_EPOCH);
                return if store.get(new.clone()).is_some() {
                    (failure(409), None)
                } else {
                    (Reply::Done, Some(Edit::Put(new)))
                };
            }
            ObjectChange::ResourceClaim(name, _) => object(devices::API, "ResourceClaim", &name.0, &name.1),
            ObjectChange::PodLabel { .. } | ObjectChange::ExtendedClaimStatus(_) => identity(pod),
            ObjectChange::MergePatch { .. } => return (Reply::Done, None),
        },
    };
    serve_on(target, call, store, now)
}

/// For a call that is about one object.
fn serve_on(target: Value, call: &Call, store: &Store, now: Time) -> (Reply, Option<Edit>) {
    let Some(stored) = store.get(target.clone()) else { return (failure(404), None) };
    let (metadata, bound) = (&stored["metadata"], stored["spec"]["nodeName"].as_str());
    let (uid, current) = (Uid(text(&metadata["uid"]).into()), text(&metadata["resourceVersion"]));
    let patch = match call {
        Call::Read { .. } => return (Reply::Found { uid, node: bound.map(Into::into) }, None),
        Call::Bind { pod, node, .. }
            if uid == pod.uid && bound.is_none() && metadata["deletionTimestamp"].is_null() =>
        {
            bound_pod(call, node, now)
        }
        Call::Status { pod, condition, nominated }
            if pod.status.as_ref().is_some_and(|s| *s.resource_version == *current) =>
        {
            let mut status = json!({"nominatedNodeName": nominated});
            if let Some(crate::model::Condition { reason, message }) = condition {
                status["conditions"] =
                    json!([{"type": "PodScheduled", "status": "False", "reason": reason, "message": message}]);
            }
            json!({"status": status})
        }
        Call::Write {
            write: Write { change: ObjectChange::ResourceClaim(_, ClaimChange::Delete(meant)), .. }, ..
        } if uid == *meant => {
            if items(&metadata["finalizers"]).is_empty() {
                return (Reply::Done, Some(Edit::Delete(target)));
            }
            json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})
        }
        Call::Write { pod, write } if write.version.as_deref() == Some(current) => match &write.change {
            ObjectChange::ResourceClaim(_, ClaimChange::RemoveFinalizer(_))
                if metadata["deletionTimestamp"].is_string() =>
            {
                return (Reply::Done, Some(Edit::Delete(target)));
            }
            ObjectChange::ResourceClaim(name, change) => {
                claim_patch(pod, name, change, jiff::Timestamp::UNIX_EPOCH + EPOCH)
            }
            ObjectChange::ExtendedClaimStatus(claim) => extended_status_patch(claim.as_ref()),
            ObjectChange::SelectedNode { node, .. } => json!({"metadata": {"annotations": {SELECTED_NODE: node}}}),
            ObjectChange::ClaimRef { claim: (namespace, name), claim_uid, .. } => {
                json!({"spec": {"claimRef": {"namespace": namespace, "name": name, "uid": &*claim_uid.0}}})
            }
            ObjectChange::PodLabel { key, value } => json!({"metadata": {"labels": {&**key: value}}}),
            ObjectChange::MergePatch { patch, .. } => patch.clone(),
        },
        Call::Publish { update: StatusUpdate::Bill { version, billed }, .. } if **version == *current => {
            let until = jiff::Timestamp::UNIX_EPOCH + billed.until;
            json!({"status": {"billing": {"spent": billed.spent, "billedUntil": until.to_string()}}})
        }
        Call::EditPod { pod, .. } if uid == pod.uid => body_of(call),
        Call::Evict { cause: Cause::Move, .. } if is_held_by_budget(stored, store) => return (failure(429), None),
        Call::Evict { victim, step, .. } if uid == victim.uid => {
            match (step, stored["spec"]["terminationGracePeriodSeconds"].as_u64()) {
                (EvictStep::Delete, Some(0)) => return (Reply::Done, Some(Edit::Delete(target))),
                (EvictStep::Delete, grace) => {
                    json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z", "deletionGracePeriodSeconds": grace}})
                }
                _ => return (Reply::Done, None),
            }
        }
        _ => return (failure(409), None),
    };
    (Reply::Done, Some(Edit::Patch(target, patch)))
}
