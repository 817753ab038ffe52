//! Pods that need a volume before they can be bound.

use berth_e2e::{
    node, pod,
    storage::{NO_PROVISIONER, SELECTED_NODE, binding, claim, class, volume, with},
    text,
};
use serde_json::{Value, json};

use super::rig::{Rig, failure, is_bind};
use crate::engine::{Call, outbox::BINDS_IN_FLIGHT};

fn data() -> Value {
    claim("data", "dynamic", 1)
}

fn selected(rig: &Rig) -> &str {
    text(&rig.store.get(data()).unwrap()["metadata"]["annotations"][SELECTED_NODE])
}

fn claimant<'a>(rig: &'a Rig, name: &str) -> &'a str {
    text(&rig.store.get(volume(name, "", 0, "")).unwrap()["spec"]["claimRef"]["name"])
}

/// `db` has all of the better node, and waits for its volume there.
fn provisioning() -> Rig {
    let mut rig = Rig::new();
    rig.create_all([node("a").cpu(4), node("b").cpu(4).taint("worse", "PreferNoSchedule")]);
    rig.create_all([class("dynamic", "csi.example"), data()]);
    rig.create(pod("db").cpu(4).claim("data"));
    assert_eq!((selected(&rig), rig.binds()), ("a", vec![]));
    rig
}

#[test]
fn a_pod_holds_its_room_and_says_why_until_its_volume_is_made() {
    let mut rig = provisioning();
    rig.create(pod("rival").cpu(4));
    rig.wait(10.0);
    rig.assert_waits("db", "WaitingForVolume", r#""data" on node "a""#);
    rig.patch(data(), binding("made"));
    rig.create(volume("made", "dynamic", 1, "a"));
    assert_eq!(rig.binds(), ["rival b", "db a"]);
}

#[test]
fn a_refusal_frees_the_room_and_tries_another_node() {
    let mut rig = provisioning();
    rig.patch(data(), json!({"metadata": {"annotations": null}}));
    rig.assert_waits("db", "SchedulerError", r#"provisioning failed for PVC "data""#);
    rig.wait(1.0);
    assert_eq!(selected(&rig), "b");
    rig.create(pod("rival").cpu(4));
    assert_eq!(rig.node_of("rival"), "a");
}

#[test]
fn a_refusal_that_the_watch_shows_before_the_write_is_answered_is_not_missed() {
    let mut rig = provisioning();
    rig.holds = |call| matches!(call, Call::Write { .. });
    rig.patch(data(), json!({"metadata": {"annotations": null}}));
    rig.wait(1.0);
    rig.stall_watches();
    let reply = rig.carry_out(&rig.held[0].1.clone());
    rig.resume_watches();
    rig.patch(data(), json!({"metadata": {"annotations": null}}));
    rig.answer(reply);
    rig.wait(2.0);
    assert_eq!(rig.held.len(), 1);
}

#[test]
fn a_timeout_takes_the_node_back_and_tries_another() {
    let mut rig = provisioning();
    rig.wait(600.0);
    rig.assert_waits("db", "SchedulerError", "timed out");
    rig.wait(1.0);
    assert_eq!(selected(&rig), "b");
}

#[test]
fn a_volume_that_is_made_out_of_reach_takes_the_pod_there() {
    let mut rig = provisioning();
    rig.create(volume("made", "dynamic", 1, "b"));
    rig.patch(data(), binding("made"));
    rig.wait(1.0);
    assert_eq!(rig.binds(), ["db b"]);
}

#[test]
fn losing_the_node_the_claim_or_the_pod_ends_the_wait() {
    let doomed: [Value; 3] = [node("a").into(), data(), pod("db").into()];
    for object in doomed {
        let mut rig = provisioning();
        rig.delete(object);
        assert!(!rig.engine.has_unsettled_binds());
    }
}

#[test]
fn waiting_pods_hold_no_bind_slot() {
    let mut rig = Rig::new();
    rig.create(node("a"));
    rig.create(class("dynamic", "csi.example"));
    for name in (0..2 * BINDS_IN_FLIGHT).map(|index| format!("db{index}")) {
        rig.create(claim(&name, "dynamic", 1));
        rig.create(pod(&name).claim(&name));
    }
    rig.create(pod("web"));
    assert_eq!(rig.binds(), ["web a"]);
}

#[test]
fn no_volume_is_promised_twice_and_each_claim_gets_the_smallest() {
    let mut rig = Rig::new();
    rig.create(node("a"));
    rig.create_all([
        class("local", NO_PROVISIONER),
        volume("large", "local", 9, "a"),
        volume("small", "local", 2, "a"),
    ]);
    rig.create_all(["x", "y", "z"].map(|name| claim(name, "local", 1)));
    rig.holds = |call| matches!(call, Call::Write { .. });
    rig.create_all(["x", "y", "z"].map(|name| pod(name).claim(name)));
    rig.assert_waits("z", "Unschedulable", "didn't find available persistent volumes");
    rig.answer(failure(403));
    rig.release();
    assert_eq!((claimant(&rig, "small"), claimant(&rig, "large")), ("z", "y"));
}

#[test]
fn a_volume_that_someone_else_takes_first_is_left_to_them() {
    let mut rig = Rig::new();
    rig.create(node("a"));
    rig.create_all([class("local", NO_PROVISIONER), volume("only", "local", 1, "a"), claim("data", "local", 1)]);
    rig.holds = |call| matches!(call, Call::Write { .. });
    rig.create(pod("db").claim("data"));
    rig.stall_watches();
    rig.patch(volume("only", "", 0, ""), json!({"spec": {"claimRef": {"namespace": "default", "name": "theirs"}}}));
    rig.release();
    rig.resume_watches();
    rig.wait(60.0);
    assert_eq!((claimant(&rig, "only"), rig.times(is_bind)), ("theirs", vec![]));
}

#[test]
fn pods_that_share_a_claim_go_to_one_node() {
    let mut rig = Rig::new();
    rig.create_all([node("a"), node("b")]);
    rig.create_all([class("dynamic", "csi.example"), data()]);
    rig.holds = |call| matches!(call, Call::Write { .. });
    rig.create_all(["x", "y"].map(|name| pod(name).cpu(2).claim("data")));
    rig.release();
    let node = selected(&rig).to_owned();
    rig.create(volume("made", "dynamic", 1, &node));
    rig.patch(data(), binding("made"));
    assert_eq!([rig.node_of("x"), rig.node_of("y")], [&*node; 2]);
}

#[test]
fn a_pod_that_loses_its_node_is_not_left_pinned_to_it() {
    let losses: [fn(&mut Rig); 2] = [
        |rig| rig.delete(node("a")),
        |rig| rig.create(pod("boss").cpu(4).priority(9).node_selector("kubernetes.io/hostname", "a")),
    ];
    for lose in losses {
        let mut rig = provisioning();
        lose(&mut rig);
        rig.wait(2.0);
        assert_eq!(selected(&rig), "b");
    }
}

#[test]
fn a_pod_may_be_deleted_while_its_write_waits_out_a_429() {
    let mut rig = Rig::new();
    rig.create_all([node("a").into(), class("dynamic", "csi.example"), data()]);
    rig.holds = |call| matches!(call, Call::Write { .. });
    rig.create(pod("db").claim("data"));
    rig.answer(crate::engine::Reply::Throttled(std::time::Duration::from_secs(1)));
    rig.delete(pod("db"));
    rig.wait(2.0);
    rig.create(pod("web"));
    assert_eq!((rig.binds(), rig.held.len()), (vec!["web a".into()], 0));
}

#[test]
fn a_gang_on_three_nodes_shares_a_claim_that_is_still_to_be_provisioned() {
    let mut rig = Rig::new();
    rig.create_all(["a", "b", "c"].map(|name| node(name).cpu(4)));
    rig.create_all([
        class("dynamic", "csi.example"),
        with(data(), json!({"spec": {"accessModes": ["ReadWriteMany"]}})),
    ]);
    rig.create_all(["g0", "g1", "g2"].map(|name| pod(name).cpu(4).claim("data").gang("g", 3)));
    rig.wait(10.0);
    assert!(!selected(&rig).is_empty() && rig.binds().is_empty());
    rig.create(with(volume("made", "dynamic", 1, "a"), json!({"spec": {"nodeAffinity": null}})));
    rig.patch(data(), binding("made"));
    assert_eq!(rig.bound("g"), 3);
}

#[test]
fn a_claim_that_names_a_node_which_was_deleted_while_berth_was_down_gets_another() {
    let mut rig = provisioning();
    rig.stall_watches();
    rig.delete(node("a"));
    rig.fail_over(crate::fixtures::config(&super::rig::built_in()));
    rig.wait(3.0);
    assert_eq!(selected(&rig), "b");
}
