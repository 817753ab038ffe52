//! A configuration with a profile for each name that the random pods use.
//!
//! Only the winning node is compared, so an error in a score shows only if it changes the winner. The profiles
//! therefore take turns in giving each score plugin the last word.

use serde_json::{Value, json};

use super::nodes::{HOST, ZONE};
use crate::config::with_profiles;

pub const NAMES: [&str; 7] = ["stock", "most", "ratio", "balanced", "spread", "social", "fenced"];

/// Refuses exactly the pods that a Service selects.
pub const PROBE: &str = "probe";

pub fn config() -> Value {
    let stock = json!({"schedulerName": "stock"});
    let mut config = with_profiles(&[stock, most(), ratio(), balanced(), spread(), social(), fenced(), probe()]);
    config["percentageOfNodesToScore"] = 100.into();
    config["clientConnection"] = json!({"qps": 10000, "burst": 10000});
    config
}

fn weights(weights: &[(&str, u32)]) -> Value {
    weights.iter().map(|(name, weight)| json!({"name": name, "weight": weight})).collect()
}

fn most() -> Value {
    json!({
        "schedulerName": "most",
        "plugins": {"score": {"enabled": weights(&[("NodeResourcesFit", 12)])}},
        "pluginConfig": [
            {"name": "NodeResourcesFit", "args": {
                "ignoredResources": ["example.com/licence", "hugepages-2Mi"],
                "scoringStrategy": {
                    "type": "MostAllocated",
                    "resources": weights(&[
                        ("cpu", 2), ("memory", 1), ("nvidia.com/gpu", 5), ("example.com/licence", 2),
                    ]),
                },
            }},
            {"name": "PodTopologySpread", "args": {"defaultingType": "List"}},
        ],
    })
}

fn ratio() -> Value {
    json!({
        "schedulerName": "ratio",
        "plugins": {"multiPoint": {"enabled": weights(&[("NodeResourcesFit", 9), ("TaintToleration", 1)])}},
        "pluginConfig": [{"name": "NodeResourcesFit", "args": {
            "ignoredResourceGroups": ["vendor.example"],
            "scoringStrategy": {
                "type": "RequestedToCapacityRatio",
                "resources": weights(&[("cpu", 3), ("memory", 2), ("ephemeral-storage", 1), ("hugepages-2Mi", 2)]),
                "requestedToCapacityRatio": {"shape": [
                    {"utilization": 10, "score": 0},
                    {"utilization": 55, "score": 10},
                    {"utilization": 90, "score": 3},
                ]},
            },
        }}],
    })
}

fn balanced() -> Value {
    json!({
        "schedulerName": "balanced",
        "plugins": {"score": {
            "enabled": weights(&[
                ("NodeResourcesBalancedAllocation", 20), ("ImageLocality", 5), ("NodeResourcesFit", 1),
            ]),
            "disabled": [{"name": "*"}],
        }},
        "pluginConfig": [{"name": "NodeResourcesBalancedAllocation", "args": {
            "resources": weights(&[("cpu", 1), ("memory", 1), ("ephemeral-storage", 1), ("nvidia.com/gpu", 1)]),
        }}],
    })
}

fn spread() -> Value {
    json!({
        "schedulerName": "spread",
        "plugins": {"score": {
            "enabled": weights(&[("PodTopologySpread", 7)]),
            "disabled": [{"name": "TaintToleration"}],
        }},
        "pluginConfig": [
            {"name": "PodTopologySpread", "args": {"defaultingType": "List", "defaultConstraints": [
                {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"},
                {"topologyKey": "rack", "maxSkew": 2, "whenUnsatisfiable": "ScheduleAnyway"},
                {"topologyKey": HOST, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"},
            ]}},
            {"name": "InterPodAffinity", "args": {
                "hardPodAffinityWeight": 0,
                "ignorePreferredTermsOfExistingPods": true,
            }},
        ],
    })
}

fn social() -> Value {
    json!({
        "schedulerName": "social",
        "plugins": {"multiPoint": {
            "enabled": [
                {"name": "InterPodAffinity", "weight": 5},
                {"name": "NodeAffinity"},
                {"name": "TaintToleration"},
            ],
            // Enabling it again moves it to the end, which changes the reason that a node gives.
            "disabled": [{"name": "TaintToleration"}],
        }},
        "pluginConfig": [{"name": "InterPodAffinity", "args": {"hardPodAffinityWeight": 60}}],
    })
}

fn fenced() -> Value {
    json!({
        "schedulerName": "fenced",
        "plugins": {"score": {"enabled": weights(&[("ImageLocality", 15)])}},
        "pluginConfig": [{"name": "NodeAffinity", "args": {"addedAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
                {"matchExpressions": [
                    {"key": "retired", "operator": "DoesNotExist"},
                    {"key": "rack", "operator": "NotIn", "values": ["r0"]},
                ]},
            ]},
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 30, "preference": {"matchExpressions": [
                    {"key": "disk", "operator": "In", "values": ["ssd"]},
                ]}},
            ],
        }}}],
    })
}

fn probe() -> Value {
    json!({
        "schedulerName": PROBE,
        "pluginConfig": [{"name": "PodTopologySpread", "args": {"defaultingType": "List", "defaultConstraints": [
            {"topologyKey": "on-no-node", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"},
        ]}}],
    })
}
