//! Who goes next, and what wakes whom.

use berth_e2e::{
    Outcome, Pod,
    config::{spreading, with_profiles},
    node, pod,
};
use serde_json::json;

use super::rig::{Rig, failure, is_bind};
use crate::{engine::Input, engine::QueueState, fixtures};

fn ranked(name: &str, priority: i32) -> Pod {
    pod(name).cpu(1).spec(json!({"priority": priority, "preemptionPolicy": "Never"}))
}

#[test]
fn priority_comes_first_and_then_arrival() {
    let mut rig = Rig::new();
    rig.create(node("a"));
    rig.create_all([ranked("low", -1), ranked("early", 0), ranked("late", 0), ranked("high", 9)]);
    assert_eq!(rig.binds(), ["high a", "early a", "late a", "low a"]);
}

#[test]
fn freed_room_goes_to_the_highest_priority_even_if_it_is_backing_off() {
    let mut rig = Rig::new();
    rig.create(node("a").cpu(1));
    rig.create_all([pod("old").cpu(1).on("a"), ranked("low", 0)]);
    rig.wait(60.0);
    rig.create(ranked("high", 9));
    rig.delete(pod("old"));
    assert_eq!(rig.binds(), ["high a"]);
}

#[test]
fn errors_back_off_by_doubling_up_to_the_limit() {
    let mut rig = Rig::new();
    rig.create(node("a"));
    rig.holds = is_bind;
    rig.create(pod("web"));
    for pause in [1.0, 2.0, 4.0, 8.0, 10.0, 10.0] {
        rig.answer(failure(403));
        rig.wait(pause);
    }
    assert_eq!(rig.times(is_bind), [0.0, 1.0, 3.0, 7.0, 15.0, 25.0, 35.0]);
}

#[test]
fn a_gated_pod_is_left_alone_until_its_last_gate_goes() {
    let mut rig = Rig::new();
    rig.create(node("a"));
    rig.create(pod("web").spec(json!({"schedulingGates": [{"name": "x"}, {"name": "y"}]})));
    rig.patch(pod("web"), json!({"spec": {"schedulingGates": [{"name": "y"}]}}));
    rig.wait(3600.0);
    assert_eq!((rig.calls.len(), rig.engine.waiting(QueueState::Gated)), (0, 1));
    rig.patch(pod("web"), json!({"spec": {"schedulingGates": null}}));
    assert_eq!(rig.node_of("web"), "a");
}

#[test]
fn changes_that_cannot_help_wake_nobody() {
    let mut rig = Rig::new();
    rig.create_all([node("a").cpu(4), node("b").cpu(1)]);
    rig.create_all([pod("big").cpu(3).on("a"), pod("small").cpu(1).on("a"), pod("web").cpu(2)]);
    rig.engine.take_queue_arrivals().count();
    rig.delete(pod("small"));
    rig.create(pod("other").on("b"));
    rig.patch(node("b"), json!({"metadata": {"labels": {"new": "label"}}}));
    rig.create(node("c").cpu(1));
    assert_eq!(rig.engine.take_queue_arrivals().count(), 0);
    rig.delete(pod("big"));
    assert_eq!(rig.node_of("web"), "a");
}

#[test]
fn an_edit_to_a_waiting_pod_tries_it_again() {
    let mut rig = Rig::new();
    rig.create(node("a").taint("gpu", "NoSchedule"));
    rig.create(pod("web"));
    rig.assert_waits("web", "Unschedulable", "untolerated taint");
    rig.patch(pod("web"), json!({"spec": {"tolerations": [{"key": "gpu", "operator": "Exists"}]}}));
    assert_eq!(rig.node_of("web"), "a");
}

#[test]
fn a_reload_takes_up_the_pods_of_a_new_profile_and_drops_those_of_an_old_one() {
    let mut rig = Rig::new();
    rig.create_all([pod("dropped"), pod("adopted").scheduler("new")]);
    assert_eq!(rig.outcome("adopted"), Outcome::Undecided);
    rig.send(Input::Configure(Box::new(fixtures::config(&with_profiles(&[spreading("new")])))));
    rig.create(node("a"));
    assert_eq!(rig.binds(), ["adopted a"]);
    rig.assert_waits("dropped", "Unsupported", "no longer has the profile");
}

#[test]
fn a_pod_that_is_being_deleted_is_not_placed() {
    let mut rig = Rig::new();
    rig.create(pod("web"));
    rig.patch(pod("web"), json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}}));
    rig.create(node("a"));
    assert!(rig.binds().is_empty());
    assert_eq!(rig.engine.waiting(QueueState::Unschedulable), 0);
}
