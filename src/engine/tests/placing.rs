//! What is placed, when, and where.

use std::collections::BTreeSet;

use berth_e2e::{Outcome, config::PACK, node, pod};
use serde_json::json;

use super::rig::{Rig, built_in};
use crate::{
    engine::{FeedEvent, Input},
    fixtures,
    model::{Kind, Time},
};

#[test]
fn nothing_is_placed_until_every_kind_is_watched() {
    let mut rig = Rig::cold(fixtures::config(&built_in()));
    rig.send(Input::Lead { until: Time::MAX });
    rig.create(node("a"));
    rig.create(pod("web"));
    for kind in Kind::ALL {
        assert_eq!(rig.outcome("web"), Outcome::Undecided);
        rig.send(Input::Feed(kind, FeedEvent::Watching));
    }
    assert_eq!(rig.node_of("web"), "a");
}

#[test]
fn a_new_list_removes_what_vanished_and_placing_waits_for_it() {
    let mut rig = Rig::new();
    rig.create(node("a").cpu(2));
    rig.create_all([pod("gone").cpu(1).on("a"), pod("stays").cpu(1).on("a"), pod("x").cpu(1), pod("y").cpu(1)]);
    rig.send(Input::Feed(Kind::Pod, FeedEvent::Listing));
    for name in ["stays", "x", "y"] {
        rig.patch(pod(name), json!({}));
    }
    rig.send(Input::Feed(Kind::Pod, FeedEvent::Listed));
    assert!(rig.binds().is_empty());
    rig.send(Input::Feed(Kind::Pod, FeedEvent::Watching));
    assert_eq!(rig.binds(), ["x a"]);
}

#[test]
fn other_schedulers_pods_are_counted_and_never_touched() {
    let mut rig = Rig::new();
    rig.create_all([pod("early").cpu(3).scheduler("other").on("a"), pod("theirs").scheduler("other")]);
    rig.create(node("a").cpu(4));
    assert!(rig.calls.is_empty());
    rig.create(pod("web").cpu(2));
    rig.assert_waits("web", "Unschedulable", "0/1 nodes are available: 1 Insufficient cpu.");
}

#[test]
fn pods_that_outlive_their_node_count_when_it_comes_back() {
    let mut rig = Rig::new();
    rig.create(node("a").cpu(4));
    rig.create(pod("old").cpu(3));
    rig.delete(node("a"));
    rig.create(pod("new").cpu(3));
    rig.assert_waits("new", "Unschedulable", "no nodes available");
    rig.create(node("a").cpu(4));
    rig.assert_waits("new", "Unschedulable", "Insufficient cpu");
}

#[test]
fn an_unreadable_pod_keeps_its_last_usage_or_closes_its_node() {
    let garbled = json!({"spec": {"overhead": {"cpu": "lots"}}});
    let mut rig = Rig::new();
    rig.create_all([node("a").cpu(4), node("b").cpu(4)]);
    rig.create_all([pod("known").cpu(3).on("a"), pod("unknown").on("b").with(garbled.clone())]);
    rig.patch(pod("known"), garbled.clone());
    rig.create_all([pod("small").cpu(1), pod("large").cpu(2), pod("odd").with(garbled)]);
    assert_eq!(rig.node_of("small"), "a");
    rig.assert_waits("large", "Unschedulable", "1 Insufficient cpu, 1 node(s) had a Node or Pod object");
    rig.assert_waits("odd", "Unsupported", "spec.overhead.cpu");
    rig.delete(pod("unknown"));
    assert_eq!(rig.node_of("large"), "b");
}

#[test]
fn packing_fills_one_node_before_the_next_and_spreading_does_not() {
    let nodes_used = |scheduler: &str| {
        let mut rig = Rig::new();
        rig.create_all((0..30).map(|index| node(&format!("n{index}")).cpu(8)));
        let names: Vec<_> = (0..24).map(|index| format!("p{index}")).collect();
        rig.create_all(names.iter().map(|name| pod(name).cpu(1).memory("1Gi").scheduler(scheduler)));
        names.iter().map(|name| rig.node_of(name)).collect::<BTreeSet<_>>().len()
    };
    assert_eq!((nodes_used(PACK), nodes_used("berth-spread")), (3, 24));
}

#[test]
fn packing_takes_a_node_with_only_daemons_for_empty() {
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "controller": true});
    let mut rig = Rig::new();
    rig.create_all([node("idle"), node("used")]);
    rig.create(pod("agent").cpu(4).on("idle").with(json!({"metadata": {"ownerReferences": [owner]}})));
    rig.create(pod("tenant").cpu(1).on("used"));
    rig.create(pod("web").cpu(1).scheduler(PACK));
    assert_eq!(rig.node_of("web"), "used");
}

#[test]
fn packing_leaves_the_few_large_nodes_to_the_pods_that_need_them() {
    let mut rig = Rig::new();
    // The small pods would fill a large node exactly, and waste part of any other.
    rig.create_all((0..2).map(|index| node(&format!("large-{index}")).cpu(12)));
    rig.create_all((0..10).map(|index| node(&format!("small-{index}")).cpu(7)));
    let small = (0..12).map(|index| pod(&format!("s{index}")).cpu(3));
    rig.create_all(small.chain(["x", "y"].map(|name| pod(name).cpu(12))).map(|pod| pod.scheduler(PACK)));
    assert_eq!(rig.binds().len(), 14);
}
