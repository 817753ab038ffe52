//! Pods that come and go for ever, and have nothing in common with those before them.

use serde_json::{Value, json};

use crate::tenancy::queue;
use crate::workload::PROFILE;
use crate::{Pod, pod};

/// The size of an application.
pub const BATCH: usize = 10;

/// The queue that they all join.
pub fn home() -> Value {
    queue("all").max("cpu", 1_000_000).into()
}

/// It has a label of its own. Its application has its own requests, controller and image, and one kind of rule.
pub fn passer_by(index: usize) -> Pod {
    let (number, name) = (index / BATCH, format!("p{index}"));
    let app = format!("app-{number}");
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": app, "uid": app, "controller": true});
    let it = pod(&name).scheduler(PROFILE).spec(json!({"containers": [{"name": "main", "image": app}]}));
    let it = it.cpu("100m").memory(format!("{}Ki", 100_000 + number)).label("app", &app).label(&name, &name);
    let it = it.with(json!({"metadata": {"ownerReferences": [owner]}}));
    match number % 5 {
        0 => it.repels(&app),
        1 => it.spread(&app, "topology.kubernetes.io/zone"),
        2 => it.gang(&app, BATCH),
        3 if index.is_multiple_of(BATCH) => it.node_selector(&app, "none"),
        _ => it,
    }
}
