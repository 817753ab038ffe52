//! The ceiling: a client that decides nothing, and only writes what a scheduler must.

use berth_e2e::storage::with;
use berth_e2e::{Api, in_parallel, object};
use serde_json::json;

use crate::workload::{PROFILE, Workload, node_name};

const IN_FLIGHT: usize = 32;

/// Binds the backlog to the nodes in turn, and writes an event for each pod.
pub fn bind_backlog(api: &Api, workload: &Workload) {
    let request = |index| {
        let (pod, node) = (serde_json::Value::from(workload.newcomer(index)), node_name(index % workload.nodes));
        let name = berth_e2e::text(&pod["metadata"]["name"]);
        let binding = with(object("v1", "Binding", "default", name), json!({"target": {"kind": "Node", "name": node}}));
        let event = json!({
            "eventTime": "2025-01-01T00:00:00.000000Z",
            "reportingController": PROFILE,
            "reportingInstance": PROFILE,
            "type": "Normal",
            "reason": "Scheduled",
            "action": "Binding",
            "note": format!("Successfully assigned default/{name} to {node}"),
            "regarding": {"apiVersion": "v1", "kind": "Pod", "namespace": "default", "name": name},
        });
        (
            object("v1", "Pod", "default", name),
            binding,
            with(object("events.k8s.io/v1", "Event", "default", name), event),
        )
    };
    let requests: Vec<_> = (0..workload.backlog.count).map(request).collect();
    in_parallel(IN_FLIGHT, requests.len(), |index| {
        let (pod, binding, event) = &requests[index];
        api.post(pod.clone(), "binding", binding);
        api.create(event.clone());
    });
}
