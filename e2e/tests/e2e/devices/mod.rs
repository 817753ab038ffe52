//! Dynamic resource allocation, with the real claim controller.

mod gated;
mod offline;
mod scenarios;

use berth_e2e::devices::{gpu_class, resource_claim};
use berth_e2e::{Cluster, Pod, node, text};
use serde_json::Value;

/// Creates the class, the slices, and a node for each. Returns false on a server that lacks the API.
fn furnish(cluster: &Cluster, slices: impl IntoIterator<Item = Value>) -> bool {
    if !cluster.is_at_least(34) {
        return false;
    }
    cluster.create(gpu_class());
    for slice in slices {
        cluster.create(node(text(&slice["spec"]["nodeName"])).cpu(64));
        cluster.create(slice);
    }
    true
}

/// Creates a claim with the pod's name, and returns the pod that names it.
fn with_claim(cluster: &Cluster, pod: Pod, devices: &Value) -> Pod {
    let name = Value::from(pod.clone())["metadata"]["name"].take();
    cluster.create(resource_claim(text(&name), devices));
    pod.resource_claim(text(&name))
}
