//! Random nodes. Their sizes all differ, which keeps ties rare.

use serde_json::{Value, json};

use super::{Dice, pruned};
use crate::{merge, object};

pub const COUNT: usize = 24;

pub const HOST: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const ZONES: [&str; 4] = ["z0", "z1", "z2", "z3"];
pub const RACKS: [&str; 6] = ["r0", "r1", "r2", "r3", "r4", "r5"];
pub const DISKS: [&str; 2] = ["ssd", "hdd"];
pub const TAINT_KEYS: [&str; 3] = ["dedicated", "spot", "draining"];
pub const TAINT_VALUES: [&str; 2] = ["", "yes"];

/// Names and sizes in MiB.
const IMAGES: [(&[&str], u64); 5] = [
    (&["web:latest"], 900),
    (&["db:v2", "db@sha256:0123"], 2600),
    (&["registry.example:5000/tool:latest"], 1500),
    (&["docker.io/library/cache:latest"], 1200),
    (&["tiny:v1"], 30),
];

pub fn any_name(dice: &Dice) -> String {
    name(dice.int(0..=COUNT - 1))
}

pub fn name(index: usize) -> String {
    format!("n{index:02}")
}

pub fn node(dice: &Dice, name: &str) -> Value {
    let mut node = object("v1", "Node", "", name);
    let resources = resources(dice);
    let parts = json!({
        "metadata": {"labels": labels(dice, name)},
        "spec": spec(dice),
        "status": {"capacity": resources, "allocatable": resources, "images": images(dice)},
    });
    merge(&mut node, parts);
    pruned(node)
}

/// Like the other parts, it has a null for whatever is absent, so it also serves as a merge patch.
pub fn labels(dice: &Dice, name: &str) -> Value {
    json!({
        HOST: dice.maybe(94, || name),
        ZONE: dice.maybe(88, || dice.pick(&ZONES)),
        "rack": dice.maybe(85, || dice.pick(&RACKS)),
        "disk": dice.maybe(75, || dice.pick(&DISKS)),
        "generation": dice.maybe(85, || dice.pick(&["1", "2", "3", "04", "5", "10", "new"])),
        "retired": dice.maybe(15, || ""),
    })
}

pub fn spec(dice: &Dice) -> Value {
    let mut taints = Vec::new();
    for (effect, chance) in [("NoSchedule", 5), ("NoExecute", 3), ("PreferNoSchedule", 18)] {
        for key in TAINT_KEYS {
            if dice.percent(chance) {
                taints.push(json!({"key": key, "value": dice.pick(&TAINT_VALUES), "effect": effect}));
            }
        }
    }
    json!({"taints": taints, "unschedulable": dice.percent(8)})
}

pub fn resources(dice: &Dice) -> Value {
    json!({
        "cpu": format!("{}m", dice.int(3000..=16000)),
        "memory": format!("{}Ki", dice.int(6_000_000..=40_000_000)),
        "pods": dice.pick(&["3", "6", "110", "110", "110"]),
        "ephemeral-storage": dice.maybe(85, || format!("{}G", dice.int(10..=80))),
        "hugepages-2Mi": dice.maybe(55, || format!("{}Mi", 128 * dice.int(0..=12))),
        "nvidia.com/gpu": dice.maybe(50, || dice.int(0..=8).to_string()),
        "example.com/licence": dice.maybe(40, || dice.int(1..=4).to_string()),
        "vendor.example/dongle": dice.maybe(40, || dice.int(1..=4).to_string()),
    })
}

pub fn images(dice: &Dice) -> Value {
    let held = dice.some(0..=4, &IMAGES).into_iter();
    held.map(|(names, mib)| json!({"names": names, "sizeBytes": mib << 20})).collect()
}
