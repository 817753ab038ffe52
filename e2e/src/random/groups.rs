//! Random Services and controllers.

use serde_json::{Value, json};

use super::pods::{APPS, NAMESPACES, TIERS};
use super::{Dice, pruned};
use crate::{object, pod};

pub fn service(dice: &Dice, index: usize) -> Value {
    let selector = json!({
        "app": dice.maybe(70, || dice.pick(&APPS)),
        "tier": dice.maybe(40, || dice.pick(&TIERS)),
    });
    let mut service = object("v1", "Service", NAMESPACES[index % 2], &format!("s{index}"));
    service["spec"] = pruned(json!({"clusterIP": "None", "selector": selector}));
    service
}

/// A controller with no replicas, named for the app that it selects.
pub fn owner(dice: &Dice, (api_version, kind): (&str, &str), namespace: &str, app: &str) -> Value {
    let mut owner = pod(app).namespace(namespace).replicated(kind, 0);
    owner["apiVersion"] = json!(api_version);
    if kind == "ReplicationController" {
        owner["spec"]["selector"] = json!({"app": app});
    } else if dice.percent(40) {
        let absent = json!([{"key": "revision", "operator": "NotIn", "values": ["2"]}]);
        owner["spec"]["selector"]["matchExpressions"] = absent;
    }
    owner
}
