//! TightPack in a running cluster, with no moves.

use berth_e2e::{
    config::{PACK, packing, unthrottled, with_args},
    node, pod,
    services::ZONE,
};
use serde_json::{Value, json};

use super::{
    controllers::{replica, replica_set},
    moves::pods_per_node,
    rig::Rig,
};
use crate::fixtures;

/// Six nodes `n0` to `n5`, in three zones.
fn cluster(args: &Value) -> Rig {
    let mut rig = Rig::with(fixtures::config(&unthrottled(&[with_args(packing(PACK), "TightPack", args)])));
    rig.create_all((0..6).map(|index| {
        node(&format!("n{index}")).label(ZONE, ["a", "b", "c"][index % 3]).label("type", ["dear", "cheap"][index / 3])
    }));
    rig.has_controllers = true;
    rig
}

/// Each node runs one pod of 2 CPUs.
fn spread_out(rig: &mut Rig) {
    let old = replica_set("old", 6, |pod| pod.cpu(2));
    rig.create_all(
        (0..6).map(|index| replica(&old, &format!("old{index}"), &format!("n{index}"))).chain([old.clone()]),
    );
}

fn counts(rig: &Rig, app: &str) -> Vec<usize> {
    pods_per_node(rig, app).into_values().collect()
}

#[test]
fn replicas_are_kept_apart_on_the_nodes_that_are_kept() {
    let mut rig = cluster(&json!({}));
    spread_out(&mut rig);
    rig.create(replica_set("web", 6, |pod| pod.cpu("500m")));
    assert_eq!(counts(&rig, "web"), [2, 2, 2]);
    let zones: std::collections::BTreeSet<_> =
        pods_per_node(&rig, "web").keys().map(|name| name.as_bytes()[1] % 3).collect();
    assert_eq!(zones.len(), 3);
}

#[test]
fn empty_nodes_are_opened_for_replicas_only_on_request() {
    for (setting, is_busy, expected) in
        [("InUse", false, &[6][..]), ("OpenNodes", false, &[2, 2, 2]), ("None", true, &[6])]
    {
        let mut rig = cluster(&json!({"spreadReplicas": setting}));
        if is_busy {
            spread_out(&mut rig);
        }
        rig.create(replica_set("web", 6, |pod| pod.cpu("500m")));
        assert_eq!(counts(&rig, "web"), expected, "{setting}");
    }
}

#[test]
fn prices_choose_the_nodes_that_are_opened_and_kept() {
    let prices = json!({"label": "type", "nodes": [{"type": "dear", "price": 2}, {"type": "cheap", "price": 1}]});
    for is_busy in [false, true] {
        let mut rig = cluster(&json!({"prices": prices}));
        if is_busy {
            spread_out(&mut rig);
        }
        rig.create(replica_set("web", 6, |pod| pod.cpu(2)));
        assert!(
            pods_per_node(&rig, "web").keys().all(|name| name.as_str() >= "n3"),
            "{:?}",
            pods_per_node(&rig, "web")
        );
    }
}

#[test]
fn a_node_that_cannot_be_emptied_is_filled_first() {
    let mut rig = cluster(&json!({}));
    spread_out(&mut rig);
    rig.create(pod("bare").on("n1"));
    rig.create(replica_set("web", 6, |pod| pod.cpu("500m")));
    assert!(pods_per_node(&rig, "web").contains_key("n1") && !pods_per_node(&rig, "web").contains_key("n4"));
}
