//! Packing a running cluster, under the real Deployment, ReplicaSet and disruption controllers.

mod guide;
mod offline;
mod surge;
mod trial;

use berth_e2e::config::{PACK, consolidating, unthrottled};
use berth_e2e::storage::with;
use serde_json::{Value, json};

const CONTROLLERS: &str = "deployment,replicaset,disruption";

/// Moves are on, and start a second after the last change.
fn moving(args: Value) -> Value {
    unthrottled(&[consolidating(PACK, &with(json!({"dryRun": false, "settleSeconds": 1}), args))])
}
