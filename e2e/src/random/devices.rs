//! Random devices, and random claims for them.

use serde_json::{Value, json};

use super::{Dice, pruned};
use crate::devices::{API, CLASS, DRIVER, gpu, gpu_class, selectors, slice};
use crate::object;
use crate::storage::with;

const NIC_DRIVER: &str = "nic.example.com";
/// Both drivers have this attribute.
const ROOT: &str = "resource.kubernetes.io/pcieRoot";
pub const EXTENDED_RESOURCE: &str = "nvidia.com/gpu";

pub fn classes() -> [Value; 3] {
    let class = |name, expressions: &[&str]| {
        with(object(API, "DeviceClass", "", name), json!({"spec": {"selectors": selectors(expressions)}}))
    };
    let is_large = format!("device.capacity[{DRIVER:?}].memory.compareTo(quantity('40Gi')) >= 0");
    [
        with(gpu_class(), json!({"spec": {"extendedResourceName": EXTENDED_RESOURCE}})),
        class("large", &[&format!("device.driver == {DRIVER:?}"), &is_large]),
        class("nic", &[&format!("device.driver == {NIC_DRIVER:?}")]),
    ]
}

fn gibibytes(count: usize) -> String {
    format!("{count}Gi")
}

fn any_gpu(name: &str, dice: &Dice) -> Value {
    let attributes = json!({
        "model": {"string": dice.pick(&["A100", "H100", "L4"])},
        "driverVersion": {"version": dice.pick(&["535.1.0", "550.54.15"])},
        "numa": dice.maybe(85, || json!({"int": dice.int(0..=1)})),
        ROOT: {"string": dice.pick(&["pci0", "pci1", "pci2"])},
    });
    let taints = dice.maybe(12, || json!([{"key": "repair", "value": dice.pick(&["soon", "now"]), "effect": dice.pick(&["NoSchedule", "NoExecute"])}]));
    pruned(with(gpu(name, dice.pick(&[24, 40, 80])), json!({"attributes": attributes, "taints": taints})))
}

fn shareable(name: &str, dice: &Dice) -> Value {
    let policies = [
        Value::Null,
        json!({"default": "20Gi", "validValues": ["10Gi", "20Gi", "40Gi"]}),
        json!({"default": "10Gi", "validRange": {"min": "10Gi", "max": "50Gi", "step": "10Gi"}}),
        json!({"default": "80Gi", "validRange": {"min": "5Gi"}}),
    ];
    let capacity = json!({"memory": {"value": "80Gi", "requestPolicy": dice.pick(&policies)}});
    with(any_gpu(name, dice), json!({"allowMultipleAllocations": true, "capacity": capacity}))
}

/// A node has whole GPUs, shareable ones, the partitions of one, or none. It may have network cards too.
pub fn slices(node: &str, dice: &Dice) -> Vec<Value> {
    let names = |count| (0..count).map(|index| format!("gpu-{index}"));
    let counters = |count| json!({"memory": {"value": gibibytes(count)}});
    let partition = |(name, size): (String, usize)| {
        let drawn = json!([{"counterSet": "gpu", "counters": counters(size)}]);
        with(any_gpu(&name, dice), json!({"capacity": counters(size), "consumesCounters": drawn}))
    };
    let mut all = match dice.int(1..=8) {
        1 => Vec::new(),
        2 | 3 => vec![slice(node, names(dice.int(1..=2)).map(|name| shareable(&name, dice)))],
        4 => {
            let sets = json!({"spec": {"sharedCounters": [{"name": "gpu", "counters": counters(80)}]}});
            vec![with(slice(node, names(5).zip([80, 40, 40, 20, 20]).map(partition)), sets)]
        }
        _ => vec![slice(node, names(dice.int(2..=6)).map(|name| any_gpu(&name, dice)))],
    };
    if !all.is_empty() && dice.percent(20) {
        let outdated = json!({"metadata": {"name": format!("{node}-old")}, "spec": {"pool": {"generation": 0}}});
        all.push(with(slice(node, [any_gpu("outdated", dice)]), outdated));
    }
    if dice.percent(50) {
        all.push(with(
            slice(node, nics(dice)),
            json!({"metadata": {"name": format!("{node}-nics")}, "spec": {"driver": NIC_DRIVER}}),
        ));
    }
    all
}

fn nics(dice: &Dice) -> Vec<Value> {
    let nic =
        |index| json!({"name": format!("nic-{index}"), "attributes": {ROOT: {"string": dice.pick(&["pci0", "pci1"])}}});
    (0..dice.int(1..=2)).map(nic).collect()
}

/// Network cards that the nodes with this value of the label `rack` can use.
pub fn rack_slice(rack: &str, dice: &Dice) -> Value {
    let selector =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]}]});
    with(
        slice(&format!("rack-{rack}"), nics(dice)),
        json!({"spec": {"driver": NIC_DRIVER, "nodeName": null, "nodeSelector": selector}}),
    )
}

fn choice(dice: &Dice) -> Value {
    let class = dice.pick(&[CLASS, CLASS, CLASS, "large", "nic"]);
    let expressions = [
        "$.model == 'H100'",
        "$.model in ['A100', 'L4']",
        "$.driverVersion.isGreaterThan(semver('540.0.0'))",
        "has($.numa) && $.numa == 1",
        "cel.bind(gpu, $, !('numa' in gpu) || gpu.model.startsWith('A'))",
        "device.allowMultipleAllocations",
    ];
    let expression = dice.pick(&expressions).replace('$', &format!("device.attributes[{DRIVER:?}]"));
    let tolerations = [
        json!({"operator": "Exists"}),
        json!({"key": "repair", "value": "soon"}),
        json!({"key": "repair", "operator": "Exists", "effect": "NoSchedule"}),
    ];
    let (is_all, is_gpu) = (dice.percent(10), u32::from(class != "nic"));
    json!({
        "deviceClassName": class,
        "allocationMode": is_all.then_some("All"),
        "count": (!is_all).then(|| dice.pick(&[1, 1, 1, 2, 2, 3])),
        "selectors": dice.maybe(35 * is_gpu, || selectors(&[&expression])),
        "tolerations": dice.maybe(25, || json!([dice.pick(&tolerations)])),
        "capacity": dice.maybe(30 * is_gpu, || json!({"requests": {"memory": gibibytes(dice.pick(&[1, 15, 30, 45, 60]))}})),
    })
}

/// A claim's `spec.devices`. Its namespace must allow admin access.
pub fn claim(dice: &Dice) -> Value {
    let request = |index| {
        let named = |name: &str| with(choice(dice), json!({"name": name}));
        match dice.int(1..=10) {
            1 | 2 => json!({"name": format!("r{index}"), "firstAvailable": [named("a"), named("b")]}),
            kind => {
                json!({"name": format!("r{index}"), "exactly": with(choice(dice), json!({"adminAccess": (kind == 3).then_some(true)}))})
            }
        }
    };
    let constraint = || {
        let (kind, name) = (
            dice.pick(&["matchAttribute", "matchAttribute", "distinctAttribute"]),
            dice.pick(&[ROOT.into(), format!("{DRIVER}/numa")]),
        );
        json!([{kind: name, "requests": dice.maybe(25, || json!(["r0"]))}])
    };
    pruned(
        json!({"requests": Value::from_iter((0..dice.pick(&[1, 1, 2])).map(request)), "constraints": dice.maybe(30, constraint)}),
    )
}

/// A result that takes the device, or 30Gi of it.
pub fn result(slice: &Value, device: &Value) -> Value {
    let share = (device["allowMultipleAllocations"] == true)
        .then(|| json!({"shareID": "6f1d2c1e-0b0a-4c7e-9a55-3d1f0e2b7c90", "consumedCapacity": {"memory": "30Gi"}}));
    let whole = json!({"request": "gpu", "driver": slice["spec"]["driver"], "pool": slice["spec"]["pool"]["name"], "device": device["name"]});
    with(whole, share.unwrap_or(json!({})))
}
