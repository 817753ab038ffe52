//! NodeFormula.

use berth_e2e::{Pod, node, pod};
use serde_json::{Value, json};

use super::rig::{Rig, copies};
use crate::{
    engine::{FeedEvent, Input},
    model::{Kind, Load},
};

fn steered(expression: &str) -> Rig {
    Rig::steered("NodeFormula", &json!({"expression": expression}))
}

/// Each node has a name and a load in millicores.
fn measure(rig: &mut Rig, at: i64, loads: &[(&str, i64)]) {
    let load = |(name, cpu): &(&str, i64)| ((*name).into(), Load { at, used: [*cpu, 0], requested: None });
    rig.send(Input::Measure(loads.iter().map(load).collect()));
}

fn fond_of_ssd(name: &str) -> Pod {
    let term = json!({"weight": 10, "preference": {"matchExpressions": [{"key": "ssd", "operator": "Exists"}]}});
    pod(name).spec(json!({"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [term]}}}))
}

#[test]
fn a_preferred_node_wins_until_its_load_outweighs_the_preference() {
    let mut profile =
        berth_e2e::config::steering("berth-spread", "NodeFormula", 1, &json!({"expression": "5*pref - load"}));
    profile["plugins"]["score"]["disabled"] = json!([{"name": "NodeAffinity"}]);
    let mut rig = Rig::with(crate::fixtures::config(&berth_e2e::config::with_profiles(&[profile])));
    rig.create_all([node("preferred").label("ssd", ""), node("plain")]);
    for (load, expected) in [(3500, "preferred"), (6000, "plain")] {
        measure(&mut rig, load, &[("preferred", load), ("plain", 200)]);
        rig.create(fond_of_ssd(expected));
        assert_eq!(rig.node_of(expected), expected);
    }
}

#[test]
fn pods_placed_since_a_measurement_add_to_it_and_requests_stand_in_for_none() {
    let mut rig = steered("-load");
    rig.create_all([node("a").cpu(64), node("b").cpu(64)]);
    rig.create(pod("idle").cpu(20).on("a"));
    measure(&mut rig, 1, &[("a", 500), ("b", 4000)]);
    rig.create_all(copies(6, "p", |pod| pod.cpu(1)));
    assert_eq!(Vec::from_iter((0..6).map(|index| rig.node_of(&format!("p{index}")))).concat(), "aaaaba");
    measure(&mut rig, 2, &[("b", 9000)]);
    rig.create(pod("late").cpu(1));
    assert_eq!((rig.node_of("late"), rig.engine.cache().nodes().unmeasured()), ("b".into(), 1));
}

#[test]
fn a_measurement_counts_the_same_wherever_it_falls_among_the_first_lists() {
    for measured_at in 0..3 {
        let mut rig = steered("-load");
        let feed = |rig: &mut Rig, event| [Kind::Node, Kind::Pod].map(|kind| rig.send(Input::Feed(kind, event)));
        feed(&mut rig, FeedEvent::Listing);
        let nodes = ["booked", "hot", "warm"].map(|name| Value::from(node(name).cpu(64)));
        let pods = [pod("idle").cpu(20).on("booked").into(), pod("waiting").cpu(1).into()];
        for (index, list) in [&nodes[..], &pods, &[]].into_iter().enumerate() {
            if index == measured_at {
                measure(&mut rig, 1, &[("booked", 500), ("hot", 9000), ("warm", 4000)]);
            }
            rig.create_all(list.to_vec());
        }
        feed(&mut rig, FeedEvent::Listed);
        feed(&mut rig, FeedEvent::Watching);
        assert_eq!(rig.node_of("waiting"), "booked", "measured after {measured_at} lists");
    }
}

#[test]
fn a_formula_is_evaluated_once_for_each_node_and_view_and_again_only_for_a_node_that_changes() {
    // It has no value anywhere, so its failures count its evaluations.
    let mut rig = steered("double(node.labels.none) * pod.requests.cpu");
    let evaluations = |rig: &mut Rig| rig.engine.take_formula_failures().map(|(_, count)| count).sum::<u64>();
    rig.create_all((0..100).map(|index| node(&format!("n{index}"))));
    rig.create_all(
        (0..50).map(|index| pod(&format!("p{index}")).cpu(1 + index % 2).label("index", &index.to_string())),
    );
    assert_eq!((rig.bound("p"), evaluations(&mut rig)), (50, 200));
    rig.create_all([Value::from(node("new")), pod("q").cpu(1).into()]);
    assert_eq!(evaluations(&mut rig), 1);
}

#[test]
fn a_change_to_an_annotation_moves_later_pods_and_a_node_with_no_value_comes_last() {
    let rated = |rating: &str| json!({"metadata": {"annotations": {"rating": rating}}});
    let mut rig = steered("double(node.annotations.rating) * double(pod.annotations.rating)");
    rig.create_all([node("a").with(rated("1")), node("b").with(rated("2")), node("unrated").cpu(64)]);
    rig.create_all([pod("high").with(rated("1")), pod("low").with(rated("-1"))]);
    rig.patch(node("a"), rated("3"));
    rig.create(pod("later").with(rated("1")));
    assert_eq!(["high", "low", "later"].map(|name| rig.node_of(name)), ["b", "a", "a"]);
}
