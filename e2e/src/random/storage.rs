//! Random storage objects that the API server accepts, and pods' volumes that use them.

use serde_json::{Value, json};

use super::nodes::{self, DISKS, HOST, RACKS, ZONE, ZONES};
use super::{Dice, pruned};
use crate::object;
use crate::storage::{NO_PROVISIONER, SELECTED_NODE, binding, claim, class, other, with};

const CLASSES: [&str; 6] = ["local", "local", "zonal", "metered", "legacy", "instant"];
const DRIVERS: [&str; 3] = ["a.example", "b.example", "ebs.csi.aws.com"];
const VOLUMES: usize = 70;
const CLAIMS: usize = 50;

/// The zone label of the driver that serves in-tree EBS volumes.
pub const DRIVER_ZONE: &str = "topology.ebs.csi.aws.com/zone";

/// One of everything that the random objects can name, for the first `nodes` nodes.
pub fn all(dice: &Dice, nodes: usize) -> Vec<Value> {
    let node = || nodes::name(dice.int(0..=nodes - 1));
    let zones = json!([{"matchLabelExpressions": [{"key": ZONE, "values": dice.some(1..=3, &ZONES)}]}]);
    let mut objects = vec![
        class("local", NO_PROVISIONER),
        with(class("zonal", DRIVERS[0]), json!({"allowedTopologies": zones})),
        class("metered", DRIVERS[1]),
        class("legacy", "kubernetes.io/aws-ebs"),
        with(class("instant", DRIVERS[0]), json!({"volumeBindingMode": "Immediate"})),
        other("CSIDriver", "", DRIVERS[0], json!({"spec": {"storageCapacity": false}})),
        other("CSIDriver", "", DRIVERS[1], json!({"spec": {"storageCapacity": true}})),
    ];
    objects.extend((0..VOLUMES).map(|index| volume(dice, index, &node)));
    objects.extend((0..CLAIMS).map(|index| some_claim(dice, index, &node())));
    objects.extend((0..nodes).filter(|_| dice.percent(85)).map(|index| csi_node(dice, &nodes::name(index))));
    objects.extend((0..5).map(|index| capacity(dice, index)));
    objects.extend((0..nodes / 2).map(|index| {
        let source = json!({"persistentVolumeName": format!("v{}", 3 * dice.int(0..=VOLUMES / 3))});
        let spec = json!({"attacher": dice.pick(&DRIVERS[..2]), "nodeName": node(), "source": source});
        other("VolumeAttachment", "", &format!("a{index}"), json!({"spec": spec}))
    }));
    objects.into_iter().map(pruned).collect()
}

fn volume(dice: &Dice, index: usize, node: &dyn Fn() -> String) -> Value {
    let is_in =
        |key: &str, values: Value| json!({"matchExpressions": [{"key": key, "operator": "In", "values": values}]});
    let term = || match dice.int(1..=10) {
        1..=4 => is_in(HOST, json!([node()])),
        5..=7 => is_in(ZONE, json!(dice.some(1..=2, &ZONES))),
        8 => json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node()]}]}),
        _ => json!({"matchExpressions": [{"key": "disk", "operator": "NotIn", "values": [dice.pick(&DISKS)]}]}),
    };
    let (source, details) = match index % 3 {
        0 => ("csi", json!({"driver": dice.pick(&DRIVERS), "volumeHandle": format!("h{}", dice.int(0..=30))})),
        1 if dice.percent(50) => ("awsElasticBlockStore", json!({"volumeID": format!("vol-{}", dice.int(0..=9))})),
        _ => ("hostPath", json!({"path": "/data"})),
    };
    let owner = || json!({"namespace": "default", "name": claim_name(dice), "uid": dice.maybe(20, || "other")});
    let zone_key = dice.pick(&[ZONE, "failure-domain.beta.kubernetes.io/zone"]);
    let fields = json!({
        "metadata": {"labels": {
            zone_key: dice.maybe(25, || dice.some(1..=2, &ZONES).join("__")),
            "speed": dice.pick(&["fast", "slow"]),
        }},
        "spec": {
            "storageClassName": dice.pick(&CLASSES),
            "capacity": {"storage": format!("{}Mi", 1024 * dice.int(1..=12) + index)},
            "accessModes": dice.some(1..=3, &["ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany"]),
            "volumeMode": dice.maybe(if source == "csi" { 15 } else { 0 }, || "Block"),
            "nodeAffinity": dice.maybe(75, || json!({"required": {"nodeSelectorTerms": dice.list(1..=2, term)}})),
            "claimRef": dice.maybe(25, owner),
            source: details,
        },
        "status": {"phase": if dice.percent(90) { "Available" } else { "Released" }},
    });
    with(object("v1", "PersistentVolume", "", &format!("v{index}")), fields)
}

fn some_claim(dice: &Dice, index: usize, node: &str) -> Value {
    let modes = ["ReadWriteOnce", "ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"];
    let fields = json!({"spec": {
        "accessModes": [dice.pick(&modes)],
        "volumeMode": dice.maybe(8, || "Block"),
        "selector": dice.maybe(12, || json!({"matchLabels": {"speed": "fast"}})),
    }});
    let claim = with(claim(&format!("c{index}"), dice.pick(&CLASSES), dice.int(1..=10)), fields);
    let volume = format!("v{}", dice.int(0..=VOLUMES + 1));
    let state = match dice.int(1..=40) {
        1..=17 => binding(&volume),
        18 => with(binding("gone"), json!({"status": {"phase": "Lost"}})),
        19 => json!({"spec": {"volumeName": volume}}),
        20..=22 => json!({"metadata": {"annotations": {SELECTED_NODE: node}}}),
        23..=24 => json!({"metadata": {"annotations": {"volume.beta.kubernetes.io/storage-class": "zonal"}}}),
        _ => json!({}),
    };
    with(claim, state)
}

/// It lists every driver, since berth differs from kube-scheduler on purpose where one has left.
fn csi_node(dice: &Dice, name: &str) -> Value {
    let driver = |driver| json!({"name": driver, "nodeID": name, "allocatable": dice.maybe(60, || json!({"count": dice.int(0..=3)}))});
    let migrated = dice.maybe(50, || "kubernetes.io/gce-pd,kubernetes.io/aws-ebs");
    let fields = json!({
        "metadata": {"annotations": {"storage.alpha.kubernetes.io/migrated-plugins": migrated}},
        "spec": {"drivers": Value::from_iter(DRIVERS.map(driver))},
    });
    other("CSINode", "", name, fields)
}

fn capacity(dice: &Dice, index: usize) -> Value {
    let size = || format!("{}Gi", dice.int(1..=10));
    let (key, value) = dice.pick(&[(ZONE, dice.pick(&ZONES)), ("rack", dice.pick(&RACKS))]);
    let fields = json!({
        "storageClassName": "metered",
        "nodeTopology": dice.maybe(90, || json!({"matchLabels": {key: value}})),
        "capacity": dice.maybe(90, size),
        "maximumVolumeSize": dice.maybe(30, size),
    });
    other("CSIStorageCapacity", "default", &format!("s{index}"), fields)
}

/// Now and then, one that does not exist.
fn claim_name(dice: &Dice) -> String {
    format!("c{}", dice.int(0..=CLAIMS))
}

/// The `volumes` of a pod in the namespace `default`.
pub fn mounts(dice: &Dice) -> Value {
    let (mut claims, read_only) = (Vec::new(), || dice.percent(50));
    let mut mount = |index| {
        let disk = dice.int(0..=2);
        let (source, details) = match dice.int(1..=24) {
            1 => ("gcePersistentDisk", json!({"pdName": format!("pd{disk}"), "readOnly": read_only()})),
            2 => ("awsElasticBlockStore", json!({"volumeID": format!("vol-{disk}"), "readOnly": read_only()})),
            3 => (
                "iscsi",
                json!({"targetPortal": "p", "iqn": "iqn.2001-04.example:a", "lun": disk, "readOnly": read_only()}),
            ),
            4 => (
                "rbd",
                json!({"monitors": dice.some(1..=2, &["m0", "m1", "m2"]), "image": "i", "readOnly": read_only()}),
            ),
            _ => match claim_name(dice) {
                repeated if claims.contains(&repeated) => ("emptyDir", json!({})),
                name => {
                    claims.push(name.clone());
                    ("persistentVolumeClaim", json!({"claimName": name}))
                }
            },
        };
        json!({"name": format!("m{index}"), source: details})
    };
    (0..dice.pick(&[1, 1, 2, 2, 3])).map(&mut mount).collect()
}
