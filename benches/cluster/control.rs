//! The ceiling: a client that decides nothing, and only writes what a scheduler must.

use berth_e2e::storage::with;
use berth_e2e::workload::{PROFILE, Workload, node_name};
use berth_e2e::{object, text};
use serde_json::json;

pub const IN_FLIGHT: usize = 32;

/// The path and body of each request: bindings that put the backlog on the nodes in turn, and an event for each.
pub fn requests(workload: &Workload) -> [Vec<(String, String)>; 2] {
    let (mut binds, mut events) = (Vec::new(), Vec::new());
    for (index, pod) in workload.waiting().enumerate() {
        let (name, node) = (text(&pod["metadata"]["name"]), node_name(index % workload.nodes));
        let binding = with(object("v1", "Binding", "default", name), json!({"target": {"kind": "Node", "name": node}}));
        binds.push((format!("/api/v1/namespaces/default/pods/{name}/binding"), binding.to_string()));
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
        let event = with(object("events.k8s.io/v1", "Event", "default", name), event);
        events.push(("/apis/events.k8s.io/v1/namespaces/default/events".into(), event.to_string()));
    }
    [binds, events]
}
