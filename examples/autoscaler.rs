//! Chooses the node group to grow for some waiting pods, as an autoscaler would.
//!
//! ```sh
//! cargo run --example autoscaler
//! ```

use berth::{Error, Snapshot};
use serde_json::{Value, json};

/// Name, CPUs, and price per node.
const GROUPS: [(&str, u32, u32); 3] = [("small", 2, 10), ("medium", 8, 36), ("large", 32, 140)];

fn node(name: &str, cpus: u32) -> Value {
    let allocatable = json!({"cpu": cpus, "memory": format!("{}Gi", 4 * cpus), "pods": 110});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": {"allocatable": allocatable}})
}

fn pod(index: usize) -> Value {
    let container = json!({"name": "worker", "resources": {"requests": {"cpu": "2500m", "memory": "4Gi"}}});
    let metadata = json!({"name": format!("worker-{index}")});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
}

/// How many nodes of a group the pods need, or why no number would do.
fn grow(cluster: &mut Snapshot, pods: &[Value], group: &str, cpus: u32) -> Result<Result<u32, String>, Error> {
    let mut added = 0;
    for pod in pods {
        if cluster.place(pod, "berth-pack")?.best.is_none() {
            added += 1;
            cluster.add(&node(&format!("{group}-{added}"), cpus))?;
            if let Some(reason) = cluster.place(pod, "berth-pack")?.reason {
                return Ok(Err(reason));
            }
        }
    }
    Ok(Ok(added))
}

fn main() -> Result<(), Error> {
    let mut cluster = Snapshot::new();
    cluster.add(&node("existing", 8))?;
    let pods: Vec<_> = (0..10).map(pod).collect();

    for (group, cpus, price) in GROUPS {
        cluster.fork();
        match grow(&mut cluster, &pods, group, cpus)? {
            Ok(nodes) => println!("{group}: {nodes} more, at a price of {}", nodes * price),
            Err(reason) => println!("{group}: {reason}"),
        }
        cluster.revert();
    }
    Ok(())
}
