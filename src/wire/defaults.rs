//! What the API server and the controllers add to a pod on its way from a template.

use serde_json::{Value, json};

fn items_mut<'a>(object: &'a mut Value, key: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Copies limits into missing requests, and the ports of a pod on the host's network into host ports.
pub(crate) fn default_pod_spec(spec: &mut Value) {
    let on_host = spec["hostNetwork"] == true;
    for list in ["containers", "initContainers"] {
        for container in items_mut(spec, list) {
            if let Some(Value::Object(resources)) = container.get_mut("resources")
                && let Some(Value::Object(mut requests)) = resources.get("limits").cloned()
                && resources.get("requests").is_none_or(|given| given.is_object() || given.is_null())
            {
                requests.extend(resources.get("requests").and_then(Value::as_object).cloned().unwrap_or_default());
                resources.insert("requests".into(), requests.into());
            }
            for port in items_mut(container, "ports").filter(|_| on_host).filter_map(Value::as_object_mut) {
                if let Some(number) = port.get("containerPort").cloned() {
                    port.insert("hostPort".into(), number);
                }
            }
        }
    }
}

/// Adds the tolerations that the DaemonSet controller gives every pod.
pub(crate) fn add_daemon_tolerations(spec: &mut Value) {
    let on_host = spec["hostNetwork"] == true;
    let Some(spec) = spec.as_object_mut() else { return };
    let Some(tolerations) = spec.entry("tolerations").or_insert_with(|| json!([])).as_array_mut() else { return };
    let evicting = ["not-ready", "unreachable"].map(|taint| (taint, "NoExecute"));
    let closing = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"].into_iter();
    let closing = closing.chain(on_host.then_some("network-unavailable")).map(|taint| (taint, "NoSchedule"));
    for (taint, effect) in evicting.into_iter().chain(closing) {
        tolerations.push(json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists", "effect": effect}));
    }
}
