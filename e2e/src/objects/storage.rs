//! Builders for storage objects.

use serde_json::{Value, json};

use super::{merge, object};

const STORAGE: &str = "storage.k8s.io/v1";

/// The provisioner of a class whose volumes are all made by hand.
pub const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// `base`, with `patch` merged in.
pub fn with(mut base: Value, patch: Value) -> Value {
    merge(&mut base, patch);
    base
}

/// A StorageClass that waits for the first consumer.
pub fn class(name: &str, provisioner: &str) -> Value {
    let fields = json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"});
    with(object(STORAGE, "StorageClass", "", name), fields)
}

/// An unbound ReadWriteOnce claim in the namespace `default`.
pub fn claim(name: &str, class: &str, gib: usize) -> Value {
    let requests = json!({"storage": format!("{gib}Gi")});
    let spec =
        json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": requests}});
    with(object("v1", "PersistentVolumeClaim", "default", name), json!({"spec": spec}))
}

/// What the volume controller does to a claim in binding it.
pub fn binding(volume: &str) -> Value {
    json!({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"volumeName": volume}})
}

/// An available ReadWriteOnce volume that one node reaches. The API server ignores the status at creation.
pub fn volume(name: &str, class: &str, gib: usize, node: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let spec = json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": format!("{gib}Gi")},
        "local": {"path": format!("/mnt/{name}")},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    with(object("v1", "PersistentVolume", "", name), json!({"spec": spec, "status": {"phase": "Available"}}))
}

pub fn other(kind: &str, namespace: &str, name: &str, fields: Value) -> Value {
    with(object(STORAGE, kind, namespace, name), fields)
}
