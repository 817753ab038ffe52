//! Scheduler configurations.

use serde_json::{Value, json};

pub const SPREAD: &str = "berth-spread";
pub const PACK: &str = "berth-pack";

/// A `KubeSchedulerConfiguration` with these profiles.
pub fn with_profiles(profiles: &[Value]) -> Value {
    json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "profiles": profiles,
    })
}

/// The built-in spreading profile, under any name.
pub fn spreading(name: &str) -> Value {
    json!({"schedulerName": name})
}

/// The built-in packing profile, under any name.
pub fn packing(name: &str) -> Value {
    json!({
        "schedulerName": name,
        "plugins": {"score": {
            "enabled": [{"name": "TightPack", "weight": 2}],
            "disabled": [{"name": "NodeResourcesFit"}, {"name": "NodeResourcesBalancedAllocation"}],
        }},
        "pluginConfig": [{"name": "PodTopologySpread", "args": {"defaultingType": "List"}}],
    })
}

/// The built-in packing profile, with Consolidation.
pub fn consolidating(name: &str, args: &Value) -> Value {
    let mut profile = packing(name);
    profile["plugins"]["multiPoint"] = json!({"enabled": [{"name": "Consolidation"}]});
    with_args(profile, "Consolidation", args)
}

pub fn with_args(mut profile: Value, plugin: &str, args: &Value) -> Value {
    let entries = crate::items(&profile["pluginConfig"]).iter().cloned();
    profile["pluginConfig"] = entries.chain([json!({"name": plugin, "args": args})]).collect();
    profile
}

/// With a client limit that is more than an API server can serve.
pub fn unthrottled(profiles: &[Value]) -> Value {
    crate::storage::with(with_profiles(profiles), json!({"clientConnection": {"qps": 10_000, "burst": 10_000}}))
}

/// The built-in spreading profile, with one more score plugin.
pub fn steering(name: &str, plugin: &str, weight: u32, args: &Value) -> Value {
    json!({
        "schedulerName": name,
        "plugins": {"score": {"enabled": [{"name": plugin, "weight": weight}]}},
        "pluginConfig": [{"name": plugin, "args": args}],
    })
}
