//! Pods that name a dropped or a misspelt profile.

use berth_e2e::{
    Outcome,
    config::{PACK, SPREAD, spreading, with_profiles},
    node, pod,
};
use serde_json::{Value, json};

use super::rig::{Rig, built_in, is_bind};
use crate::{
    engine::{Input, ProfileUse},
    fixtures,
    model::Time,
};

fn reload(rig: &mut Rig, config: &Value) {
    rig.send(Input::Configure(Box::new(fixtures::config(config))));
}

fn unserved(rig: &mut Rig) -> usize {
    rig.engine.take_unserved_counts().values().sum()
}

fn drop_packing(rig: &mut Rig) {
    reload(rig, &with_profiles(&[spreading(SPREAD)]));
}

#[test]
fn a_misspelt_profile_gets_an_event_that_is_kept_alive_and_no_condition() {
    let mut rig = Rig::new();
    rig.create(pod("web").scheduler("berth-pak"));
    rig.wait(4.0);
    assert_eq!(unserved(&mut rig), 0);
    rig.wait(31.0 * 60.0);
    assert_eq!(rig.times(|_| true), [5.0, 1805.0]);
    assert!(rig.event_notes("web")[0].contains(r#"no profile "berth-pak"; did you mean "berth-pack"?"#));
    assert_eq!((rig.outcome("web"), unserved(&mut rig)), (Outcome::Undecided, 1));
    rig.delete(pod("web"));
    assert_eq!(rig.engine.take_unserved_counts(), [("berth-pak".into(), 0)].into());
    assert!(rig.engine.take_unserved_counts().is_empty());
}

#[test]
fn each_pending_pod_of_a_dropped_profile_gets_one_event_until_the_profile_is_back() {
    let mut rig = Rig::new();
    rig.create(node("a").cpu(1));
    rig.create_all([pod("running").scheduler(PACK), pod("old").scheduler(PACK).cpu(2), pod("kept")]);
    let uses = Vec::from_iter(rig.engine.used_profiles_except(&[SPREAD.into()]));
    assert_eq!(uses, [(PACK.into(), ProfileUse { running: 1, pending: 1 })]);

    drop_packing(&mut rig);
    rig.create(pod("new").scheduler(PACK));
    rig.wait(3.0);
    drop_packing(&mut rig);
    rig.wait(60.0);
    let told = |name| rig.event_notes(name).iter().filter(|note| note.contains("no longer has the profile")).count();
    assert_eq!(["running", "old", "new", "kept"].map(told), [0, 1, 1, 0]);
    assert_eq!(unserved(&mut rig), 2);

    reload(&mut rig, &built_in());
    assert_eq!((rig.node_of("new"), unserved(&mut rig)), ("a".into(), 0));
}

#[test]
fn pods_of_other_schedulers_get_nothing_even_if_their_name_is_close() {
    let mut rig = Rig::new();
    let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    for name in ["default-scheduler", "volcano", "berth-pack1", "berth-pack2", "berth-pack3"] {
        rig.create(pod(name).scheduler(name));
    }
    rig.create(pod("running").scheduler("berth-pack1").on("a"));
    rig.create(pod("refused").scheduler("berth-pack2").with(json!({"status": {"conditions": [refused]}})));
    rig.wait(4.0);
    rig.patch(pod("berth-pack3"), json!({"spec": {"nodeName": "a"}}));
    rig.create(pod("later").scheduler("berth-pack3"));
    rig.wait(3600.0);
    assert_eq!((rig.calls.len(), unserved(&mut rig)), (0, 0));
}

#[test]
fn a_dropped_profile_that_another_scheduler_takes_over_is_left_to_it() {
    let mut rig = Rig::new();
    drop_packing(&mut rig);
    rig.create_all([pod("first").scheduler(PACK), pod("second").scheduler(PACK)]);
    rig.patch(pod("first"), json!({"spec": {"nodeName": "a"}}));
    drop_packing(&mut rig);
    rig.wait(60.0);
    assert_eq!((rig.calls.len(), unserved(&mut rig)), (0, 0));
}

#[test]
fn a_bind_of_berths_own_that_lands_after_the_reload_is_not_taken_for_another_schedulers() {
    let mut rig = Rig::new();
    rig.holds = is_bind;
    rig.create(node("a"));
    rig.create(pod("last").scheduler(PACK));
    drop_packing(&mut rig);
    rig.release();
    rig.create(pod("new").scheduler(PACK));
    rig.wait(5.0);
    assert_eq!((rig.node_of("last"), rig.events("new").len(), unserved(&mut rig)), ("a".into(), 1, 1));
}

#[test]
fn a_gated_pod_counts_once_its_gates_are_gone() {
    let mut rig = Rig::new();
    let gated = json!({"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"});
    let fields = json!({"spec": {"schedulingGates": [{"name": "x"}]}, "status": {"conditions": [gated]}});
    rig.create(pod("web").scheduler("berth-pak").with(fields));
    rig.wait(60.0);
    assert_eq!(unserved(&mut rig), 0);
    rig.patch(pod("web"), json!({"spec": {"schedulingGates": null}}));
    rig.wait(5.0);
    assert_eq!((rig.events("web").len(), unserved(&mut rig)), (1, 1));
}

#[test]
fn a_standby_reports_the_pods_when_it_takes_over() {
    let mut rig = Rig::new();
    rig.send(Input::Lead { until: Time::ZERO });
    drop_packing(&mut rig);
    rig.create_all([pod("placed").scheduler(PACK), pod("web").scheduler(PACK)]);
    rig.patch(pod("placed"), json!({"spec": {"nodeName": "a"}}));
    rig.wait(3600.0);
    assert_eq!((rig.calls.len(), unserved(&mut rig)), (0, 0));
    rig.send(Input::Lead { until: Time::MAX });
    assert_eq!((rig.events("web").len(), unserved(&mut rig)), (1, 1));
}
