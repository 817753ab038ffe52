//! Objects with all that a production cluster's have, most of which a scheduler must read and has no use for.

use serde_json::{Value, json};

use crate::{Node, Pod, node};

const WHEN: &str = "2025-01-01T00:00:00Z";

/// A node with 32 CPUs and 128 GiB, in one of three zones.
pub fn plain_node(index: usize) -> Node {
    let zone = ["a", "b", "c"][index % 3];
    node(&format!("node-{index:05}")).cpu(32).memory("128Gi").label("topology.kubernetes.io/zone", zone)
}

/// Adds a cloud's labels, and a kubelet's conditions and images.
pub fn dress_node(node: Node, index: usize) -> Node {
    let condition = |(kind, status)| {
        json!({"type": kind, "status": status, "reason": "KubeletReady", "message": "the kubelet is posting its status",
            "lastHeartbeatTime": WHEN, "lastTransitionTime": WHEN})
    };
    let conditions =
        [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")];
    let image = |slot: usize| {
        let name = format!("images.example/platform/part-{}", (index + slot) % 40);
        json!({"names": [format!("{name}@sha256:{slot:064x}"), format!("{name}:v1")], "sizeBytes": 90_000_000})
    };
    let pool = ["general", "batch", "memory", "edge"][index / 3 % 4];
    node.label("kubernetes.io/os", "linux").label("kubernetes.io/arch", "amd64").label("berth.dev/pool", pool).with(json!({
        "metadata": {"annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}},
        "status": {
            "conditions": conditions.map(condition),
            "addresses": [{"type": "InternalIP", "address": format!("10.0.{}.{}", index / 250 % 250, index % 250 + 1)}],
            "images": Value::from_iter((0..10).map(image)),
        },
    }))
}

/// Adds env, probes, volumes, annotations and a security context.
pub fn dress_pod(pod: Pod, app: &str) -> Pod {
    let mut container = Value::from(pod.clone())["spec"]["containers"][0].take();
    let probe = |path| json!({"httpGet": {"path": path, "port": 8080}, "periodSeconds": 10, "timeoutSeconds": 2});
    let variable = |index| json!({"name": format!("SETTING_{index}"), "value": format!("https://{app}.internal.example/v1/{index}")});
    let more = json!({
        "image": format!("images.example/apps/{app}:1.4.2"),
        "env": Value::from_iter((0..12).map(variable)),
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": probe("/ready"),
        "livenessProbe": probe("/live"),
        "volumeMounts": [{"name": "config", "mountPath": "/etc/app"}, {"name": "scratch", "mountPath": "/tmp"}],
        "securityContext": {"runAsNonRoot": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
    });
    crate::merge(&mut container, more);
    pod.label("app.kubernetes.io/part-of", "shop").label("pod-template-hash", "7d4b9c8f6").with(json!({
        "metadata": {"annotations": {"prometheus.io/scrape": "true", "prometheus.io/port": "8080", "checksum/config": format!("{:064x}", app.len())}},
        "spec": {
            "containers": [container],
            "volumes": [{"name": "config", "configMap": {"name": app}}, {"name": "scratch", "emptyDir": {}}],
        },
    }))
}

/// The requests of the application with this number: twelve sizes, from 100m to 1 CPU.
pub fn sized(pod: Pod, app: usize) -> Pod {
    pod.cpu(["100m", "250m", "500m", "1"][app % 4]).memory(["256Mi", "1Gi", "2Gi"][app % 3])
}
