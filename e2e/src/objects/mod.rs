//! Builders for API objects.

mod node;
mod pod;
pub mod storage;

pub use node::{Node, node};
pub use pod::{Pod, pod};

use serde_json::{Value, json};

/// An object with nothing but its identity. `namespace` is empty for a cluster-wide kind.
pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    if !namespace.is_empty() {
        object["metadata"]["namespace"] = namespace.into();
    }
    object
}

pub fn namespace(name: &str, labels: &Value) -> Value {
    let mut namespace = object("v1", "Namespace", "", name);
    namespace["metadata"]["labels"] = labels.clone();
    namespace
}

/// A PodDisruptionBudget in the namespace `default`, for the pods whose label `app` is this.
pub fn budget(app: &str, min_available: usize) -> Value {
    let spec = json!({"minAvailable": min_available, "selector": {"matchLabels": {"app": app}}});
    storage::with(object("policy/v1", "PodDisruptionBudget", "default", app), json!({"spec": spec}))
}

/// Merges maps key by key. Anything else in `patch` replaces what was there.
pub fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                merge(target.entry(key).or_insert(Value::Null), value);
            }
        }
        (target, patch) => *target = patch,
    }
}

/// A string field; empty if it is absent, as in the API.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list field; empty if it is absent, as in the API.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn push(list: &mut Value, item: Value) {
    match list {
        Value::Array(list) => list.push(item),
        absent => *absent = Value::Array(vec![item]),
    }
}
