//! Random pods that the API server accepts.

use serde_json::{Value, json};

use super::nodes::{self, DISKS, HOST, RACKS, TAINT_KEYS, TAINT_VALUES, ZONE, ZONES};
use super::{Dice, profiles, pruned};

pub const NAMESPACES: [&str; 3] = ["default", "blue", "green"];
pub const TEAMS: [&str; 2] = ["ads", "maps"];
pub const APPS: [&str; 5] = ["web", "db", "cache", "queue", "batch"];
pub const TIERS: [&str; 2] = ["front", "back"];
pub const RUNTIME_CLASS: &str = "sandbox";

/// The kinds of owner. kube-scheduler reads the selector of all but the last.
pub const OWNERS: [(&str, &str); 4] =
    [("apps/v1", "ReplicaSet"), ("apps/v1", "StatefulSet"), ("v1", "ReplicationController"), ("batch/v1", "Job")];

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
const TOPOLOGY_KEYS: [&str; 3] = [HOST, ZONE, "rack"];
const IMAGES: [&str; 8] =
    ["web", "web:latest", "db:v2", "db@sha256:0123", "registry.example:5000/tool", "cache", "tiny:v1", "unpulled"];

/// A pod with no name.
pub fn template(dice: &Dice) -> Value {
    let labels = labels(dice);
    let mut spec = json!({
        "schedulerName": dice.pick(&profiles::NAMES),
        "containers": containers(dice, "app", dice.pick(&[1, 1, 1, 2, 3])),
        "initContainers": dice.maybe(30, || init_containers(dice)),
        "runtimeClassName": dice.maybe(12, || RUNTIME_CLASS),
        "tolerations": dice.maybe(55, || dice.list(1..=3, || toleration(dice))),
        "nodeSelector": dice.maybe(12, || json!({
            "disk": dice.pick(&DISKS),
            ZONE: dice.maybe(30, || dice.pick(&ZONES)),
        })),
        "topologySpreadConstraints": dice.maybe(38, || spread_constraints(dice, &labels)),
        "affinity": {
            "nodeAffinity": dice.maybe(45, || node_affinity(dice)),
            "podAffinity": dice.maybe(28, || pod_affinity(dice, &labels)),
            "podAntiAffinity": dice.maybe(28, || pod_affinity(dice, &labels)),
        },
    });
    if dice.percent(18) {
        let list = if spec["initContainers"].is_array() && dice.percent(60) { "initContainers" } else { "containers" };
        spec[list][0]["ports"] = json!([host_port(dice)]);
    }
    if dice.percent(12) {
        spec["resources"] = pod_level_resources(dice, &spec);
    }
    pruned(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": dice.pick(&["default", "default", "default", "blue", "green"]),
            "ownerReferences": dice.maybe(55, || json!([owner(dice, &labels)])),
            "labels": labels,
        },
        "spec": spec,
    }))
}

pub fn labels(dice: &Dice) -> Value {
    json!({
        "app": dice.pick(&APPS),
        "tier": dice.maybe(70, || dice.pick(&TIERS)),
        "revision": dice.maybe(70, || dice.pick(&["1", "2"])),
    })
}

fn owner(dice: &Dice, labels: &Value) -> Value {
    let (api_version, kind) = dice.pick(&OWNERS);
    json!({"apiVersion": api_version, "kind": kind, "name": labels["app"], "uid": "1", "controller": dice.percent(90)})
}

fn containers(dice: &Dice, prefix: &str, count: usize) -> Value {
    let container = |index| {
        let name = format!("{prefix}{index}");
        json!({"name": name, "image": dice.pick(&IMAGES), "resources": resources(dice)})
    };
    (0..count).map(container).collect()
}

fn init_containers(dice: &Dice) -> Value {
    let count = dice.int(1..=3);
    let mut containers = containers(dice, "init", count);
    for index in 0..count {
        containers[index]["restartPolicy"] = dice.maybe(50, || "Always");
    }
    containers
}

fn resources(dice: &Dice) -> Value {
    if dice.percent(10) {
        return json!({});
    }
    let cpu = dice.maybe(88, || match dice.int(1..=40) {
        1..=2 => "0".to_owned(),
        3 => format!("{}m", dice.int(5000..=18000)),
        _ => format!("{}m", dice.int(20..=900)),
    });
    let memory = dice.maybe(88, || match dice.int(1..=40) {
        1..=2 => "0".to_owned(),
        3 => format!("{}Gi", dice.int(10..=40)),
        4..=8 => format!("{}e6", dice.int(50..=2000)),
        9..=12 => format!("0.{}Gi", dice.int(1..=999)),
        _ => format!("{}Mi", dice.int(30..=2500)),
    });
    // The API server takes hugepages only beside cpu or memory, and copies these limits into the requests.
    let hugepages = dice.maybe(if cpu.is_null() { 0 } else { 6 }, || format!("{}Mi", 64 * dice.int(1..=6)));
    json!({
        "requests": {
            "cpu": cpu,
            "memory": memory,
            "ephemeral-storage": dice.maybe(12, || format!("{}Gi", dice.int(1..=25))),
        },
        "limits": {
            "hugepages-2Mi": hugepages,
            "nvidia.com/gpu": dice.maybe(8, || dice.int(0..=3).to_string()),
            "example.com/licence": dice.maybe(3, || "1"),
            "vendor.example/dongle": dice.maybe(3, || "1"),
        },
    })
}

/// Pod-level requests must cover the containers', so one is set only where their sum is easy to tell.
fn pod_level_resources(dice: &Dice, spec: &Value) -> Value {
    let containers = ["containers", "initContainers"].map(|list| crate::items(&spec[list])).concat();
    let requested = |resource: &str, unit: &str| -> Option<usize> {
        let quantities = containers.iter().filter_map(|c| c["resources"]["requests"][resource].as_str());
        quantities.map(|quantity| quantity.strip_suffix(unit)?.parse::<usize>().ok()).sum()
    };
    let above = |resource, unit| {
        let floor = requested(resource, unit).filter(|_| dice.percent(75))?;
        Some(format!("{}{unit}", floor + dice.int(1..=2000)))
    };
    json!({"requests": {"cpu": above("cpu", "m"), "memory": above("memory", "Mi")}})
}

fn host_port(dice: &Dice) -> Value {
    json!({
        "containerPort": 8080,
        "hostPort": dice.pick(&[80, 80, 80, 443, 0]),
        "protocol": dice.maybe(30, || dice.pick(&["TCP", "UDP"])),
        "hostIP": dice.maybe(40, || dice.pick(&["0.0.0.0", "127.0.0.1", "127.0.0.2", "::"])),
    })
}

fn toleration(dice: &Dice) -> Value {
    let effect = dice.maybe(50, || dice.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"]));
    match dice.int(1..=10) {
        1 => json!({"operator": "Exists", "effect": effect}),
        2 => {
            json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists", "effect": effect})
        }
        3..=6 => json!({"key": dice.pick(&TAINT_KEYS), "operator": "Exists", "effect": effect}),
        _ => json!({
            "key": dice.pick(&TAINT_KEYS),
            "operator": dice.maybe(50, || "Equal"),
            "value": dice.pick(&TAINT_VALUES),
            "effect": effect,
        }),
    }
}

fn node_affinity(dice: &Dice) -> Value {
    let required = || match dice.int(1..=24) {
        1..=3 => dice.list(1..=3, || json!({"matchFields": [name_requirement(dice, "In")]})),
        4 => json!([{"matchFields": [name_requirement(dice, "In"), name_requirement(dice, "In")]}]),
        5 => json!([{}, node_term(dice)]),
        6 => {
            json!([{"matchExpressions": [{"key": "generation", "operator": "Gt", "values": ["new"]}]}, node_term(dice)])
        }
        _ => dice.list(1..=2, || node_term(dice)),
    };
    let preferred = || json!({"weight": dice.int(1..=100), "preference": node_term(dice)});
    json!({
        REQUIRED: dice.maybe(55, || json!({"nodeSelectorTerms": required()})),
        PREFERRED: dice.maybe(65, || dice.list(1..=3, preferred)),
    })
}

fn node_term(dice: &Dice) -> Value {
    json!({
        "matchExpressions": dice.list(1..=2, || node_requirement(dice)),
        "matchFields": dice.maybe(15, || json!([name_requirement(dice, dice.pick(&["In", "NotIn", "NotIn"]))])),
    })
}

fn name_requirement(dice: &Dice, operator: &str) -> Value {
    json!({"key": "metadata.name", "operator": operator, "values": [nodes::any_name(dice)]})
}

fn node_requirement(dice: &Dice) -> Value {
    let (key, values) = dice.pick(&[(ZONE, &ZONES[..]), ("rack", &RACKS), ("disk", &DISKS)]);
    match dice.pick(&["In", "In", "NotIn", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]) {
        operator @ ("In" | "NotIn") => {
            json!({"key": key, "operator": operator, "values": dice.some(1..=3, values)})
        }
        operator @ ("Gt" | "Lt") => {
            json!({"key": "generation", "operator": operator, "values": [dice.int(2..=5).to_string()]})
        }
        operator => json!({"key": dice.pick(&[key, "retired"]), "operator": operator}),
    }
}

/// Often selects the pod itself, as real ones do. Null, which selects nothing, now and then.
fn pod_selector(dice: &Dice, own: &Value) -> Value {
    let expression = |key, operator, values: &[&str]| {
        let expression = json!({"key": key, "operator": operator, "values": values});
        json!({"matchExpressions": [expression]})
    };
    match dice.int(1..=30) {
        1 => Value::Null,
        2 => json!({}),
        3..=5 => expression("app", "In", &dice.some(1..=3, &APPS)),
        6..=7 => expression("app", "NotIn", &dice.some(2..=4, &APPS)),
        8..=9 => expression("tier", dice.pick(&["Exists", "DoesNotExist"]), &[]),
        10..=14 => {
            json!({"matchLabels": {"app": dice.pick(&APPS), "tier": dice.maybe(40, || dice.pick(&TIERS))}})
        }
        _ => json!({"matchLabels": {"app": own["app"]}}),
    }
}

fn spread_constraints(dice: &Dice, own: &Value) -> Value {
    let kinds = TOPOLOGY_KEYS.map(|key| [(key, "DoNotSchedule"), (key, "ScheduleAnyway")]).concat();
    let policy = || dice.maybe(50, || dice.pick(&["Honor", "Ignore"]));
    let constraint = |(key, when)| {
        let selector = pod_selector(dice, own);
        json!({
            "topologyKey": key,
            "whenUnsatisfiable": when,
            "maxSkew": dice.pick(&[1, 1, 1, 2, 3]),
            "minDomains": dice.maybe(if when == "DoNotSchedule" { 25 } else { 0 }, || dice.int(2..=7)),
            "nodeAffinityPolicy": policy(),
            "nodeTaintsPolicy": policy(),
            "matchLabelKeys": dice.maybe(if selector.is_null() { 0 } else { 25 }, || json!(["revision"])),
            "labelSelector": selector,
        })
    };
    dice.some(1..=3, &kinds).into_iter().map(constraint).collect()
}

fn pod_affinity(dice: &Dice, own: &Value) -> Value {
    let preferred = || json!({"weight": dice.int(1..=100), "podAffinityTerm": pod_term(dice, own)});
    json!({
        REQUIRED: dice.maybe(40, || dice.list(1..=2, || pod_term(dice, own))),
        PREFERRED: dice.maybe(70, || dice.list(1..=2, preferred)),
    })
}

fn pod_term(dice: &Dice, own: &Value) -> Value {
    let selector = pod_selector(dice, own);
    let keys = dice.maybe(if selector.is_null() { 0 } else { 20 }, || json!(["revision"]));
    json!({
        "topologyKey": dice.pick(&[HOST, HOST, ZONE, "rack"]),
        "labelSelector": selector,
        dice.pick(&["matchLabelKeys", "mismatchLabelKeys"]): keys,
        "namespaces": dice.maybe(25, || dice.some(1..=2, &NAMESPACES)),
        "namespaceSelector": dice.maybe(30, || namespace_selector(dice)),
    })
}

fn namespace_selector(dice: &Dice) -> Value {
    match dice.int(1..=5) {
        1 => json!({}),
        2 => {
            json!({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": [dice.pick(&TEAMS)]}]})
        }
        3 => json!({"matchExpressions": [{"key": "team", "operator": "Exists"}]}),
        _ => json!({"matchLabels": {"team": dice.pick(&TEAMS)}}),
    }
}
