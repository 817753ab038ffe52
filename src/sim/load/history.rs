//! Pods and jobs that have finished. A replay runs them again, for as long as they ran.

use jiff::Timestamp;
use serde_json::Value;

use super::InputPod;

fn seconds(time: &Value) -> Option<u64> {
    time.as_str()?.parse::<Timestamp>().ok()?.as_second().try_into().ok()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The pod, if it has finished. Most have not, and those are not parsed here.
pub(super) fn finished_pod(json: &str) -> Option<Value> {
    let may_have = json.contains("\"Succeeded\"") || json.contains("\"Failed\"");
    let pod: Value = may_have.then(|| serde_json::from_str(json).ok())??;
    matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed")).then_some(pod)
}

/// When a finished pod started and ended.
pub(super) fn pod_run(pod: &Value) -> Option<(u64, u64)> {
    let ends = || items(&pod["status"]["containerStatuses"]).map(|container| &container["state"]["terminated"]);
    let start =
        seconds(&pod["status"]["startTime"]).or_else(|| ends().filter_map(|it| seconds(&it["startedAt"])).min())?;
    Some((start, ends().filter_map(|it| seconds(&it["finishedAt"])).max()?))
}

fn end_condition(job: &Value) -> Option<&Value> {
    let is_end = |kind| matches!(kind, "Complete" | "Completed" | "Succeeded" | "Failed");
    items(&job["status"]["conditions"]).find(|it| it["status"] == "True" && it["type"].as_str().is_some_and(is_end))
}

pub(super) fn has_ended(job: &Value) -> bool {
    end_condition(job).is_some() || job_run(job).is_some()
}

/// When a job of any kind started and ended.
pub(super) fn job_run(job: &Value) -> Option<(u64, u64)> {
    let status = &job["status"];
    let end = seconds(&status["completionTime"]).or_else(|| seconds(&status["endTime"]));
    let end = end.or_else(|| seconds(&end_condition(job)?["lastTransitionTime"]))?;
    Some((seconds(&status["startTime"]).or_else(|| seconds(&job["metadata"]["creationTimestamp"]))?, end))
}

/// Makes a pod or a job as it was before it started. It then counts as a manifest.
pub(super) fn before_start(mut object: Value) -> String {
    for (part, field) in
        [("", "status"), ("/spec", "nodeName"), ("/metadata", "uid"), ("/metadata", "deletionTimestamp")]
    {
        object.pointer_mut(part).and_then(Value::as_object_mut).map(|part| part.remove(field));
    }
    object.to_string()
}

/// The pods that run now were not there at the start of the time that is replayed, so they arrive in their turn.
/// Returns how many there are.
pub(super) fn unbind_later_pods(pods: &mut [InputPod]) -> usize {
    let start = pods.iter().filter(|it| it.lifetime.duration.is_some()).filter_map(|it| it.lifetime.created).min();
    let is_later = |it: &&mut InputPod| {
        start.is_some()
            && it.lifetime.created >= start
            && it.pod.node.is_some()
            && !it.pod.shape.is_daemon()
            && !it.pod.terminating
    };
    let mut count = 0;
    for input_pod in pods.iter_mut().filter(is_later) {
        (input_pod.pod.node, input_pod.pod.status, input_pod.is_real) = (None, Some(Box::default()), false);
        count += 1;
    }
    count
}
