//! Pods that wait for an extender, while the cluster moves on.

use berth_e2e::{Pod, node, pod};
use serde_json::{Value, json};

use super::rig::{Rig, built_in, failure, is_bind};
use crate::{
    engine::{Call, Reply},
    fixtures,
    placement::Advice,
};

/// An extender with these verbs, for the pods that ask for a GPU. Its calls are held.
fn extended(mut verbs: Value) -> Rig {
    verbs["urlPrefix"] = "http://127.0.0.1:1".into();
    verbs["managedResources"] = json!([{"name": "nvidia.com/gpu"}]);
    let mut config = built_in();
    config["extenders"] = json!([verbs]);
    let mut rig = Rig::with(fixtures::config(&config));
    rig.create_all([node("a").cpu(4).gpus(99), node("b").cpu(4).gpus(99)]);
    rig.holds = |call| matches!(call, Call::Consult { .. } | Call::Vet { .. } | Call::Bind { via: Some(_), .. });
    rig
}

fn filtered() -> Rig {
    extended(json!({"filterVerb": "filter"}))
}

fn managed(name: &str) -> Pod {
    pod(name).gpus(1).cpu(3)
}

fn advice(passed: &[(&str, i64)], failed: &[&str]) -> Reply {
    Reply::Advised(Advice {
        passed: passed.iter().map(|(name, points)| ((*name).into(), *points)).collect(),
        failed: failed.iter().map(|name| ((*name).into(), "too warm".into())).collect(),
    })
}

#[test]
fn only_its_own_pods_wait_for_it_and_they_ask_in_order() {
    let mut rig = filtered();
    rig.create_all([managed("first"), managed("second"), pod("plain")]);
    rig.create(managed("urgent").priority(1));
    assert_eq!((rig.binds().len(), rig.held.len()), (1, 1));
    rig.answer(advice(&[("a", 0), ("b", 100)], &[]));
    rig.wait(0.1);
    assert_eq!(rig.node_of("first"), "b");
    assert!(matches!(&rig.held[..], [(_, Call::Consult { pod, .. })] if &*pod.name == "urgent"));
}

#[test]
fn calls_overlap_only_once_one_is_slow() {
    let mut rig = filtered();
    rig.create_all((0..40).map(|index| managed(&format!("p{index}"))));
    rig.wait(0.9);
    assert_eq!(rig.held.len(), 1);
    rig.wait(0.2);
    assert_eq!(rig.held.len(), 16);
}

#[test]
fn an_answer_is_checked_against_the_cluster_as_it_then_is() {
    let mut rig = filtered();
    rig.create(managed("web"));
    rig.create(pod("intruder").cpu(2).on("a"));
    rig.create(node("new").gpus(1));
    rig.answer(advice(&[("a", 0)], &["b"]));
    assert!(rig.binds().is_empty());
    rig.answer(advice(&[], &["b", "new"]));
    rig.assert_waits("web", "Unschedulable", "1 Insufficient cpu, 2 too warm.");
}

#[test]
fn a_pod_that_it_turned_down_is_tried_at_any_change_but_not_before_its_backoff() {
    let mut rig = filtered();
    rig.create(managed("web"));
    rig.answer(advice(&[], &["a", "b"]));
    rig.create_all([pod("x"), pod("y")]);
    rig.wait(5.0);
    assert_eq!(rig.times(|call| matches!(call, Call::Consult { .. })), [0.0, 1.0]);
}

#[test]
fn a_failure_is_an_error_on_that_pod() {
    let mut rig = filtered();
    rig.create(managed("web"));
    rig.answer(failure(None));
    rig.assert_waits("web", "SchedulerError", "it failed");
    rig.release();
    rig.wait(1.0);
    assert_eq!(rig.binds().len(), 1);
}

#[test]
fn its_choice_of_victims_is_followed_only_if_it_works_and_is_allowed() {
    for (choice, expected) in [(&["big"][..], &["big"][..]), (&["tiny"], &[]), (&["big", "peer"], &[]), (&[], &[])] {
        let mut rig = extended(json!({"preemptVerb": "preempt"}));
        rig.delete(node("b"));
        rig.create_all(
            [pod("big").cpu(2), pod("small").cpu(1), pod("tiny"), pod("peer").cpu(1).priority(9)]
                .map(|pod| pod.on("a")),
        );
        rig.create(managed("boss").cpu(1).priority(9));
        let Call::Vet { mut plans, .. } = rig.held[0].1.clone() else { panic!("not asked") };
        assert_eq!(&*plans[0].victims[0].name, "small");
        plans[0].victims = plans[0].residents.iter().filter(|pod| choice.contains(&&*pod.name)).cloned().collect();
        rig.answer(Reply::Vetted(plans));
        assert_eq!(rig.victims(), expected, "{choice:?}");
    }
}

#[test]
fn a_binder_is_asked_once_and_is_not_taken_at_its_word() {
    for reply in [Reply::Done, failure(None)] {
        let mut rig = extended(json!({"bindVerb": "bind"}));
        rig.create(managed("web"));
        rig.answer(reply);
        rig.wait(9.0);
        assert!(rig.engine.has_unsettled_binds());
        rig.assert_waits("web", "SchedulerError", "");
        rig.wait(5.0);
        assert_eq!(rig.times(is_bind), [0.0, 11.0]);
    }
}

#[test]
fn a_slow_binder_takes_no_slot_from_other_pods() {
    let mut rig = extended(json!({"bindVerb": "bind"}));
    rig.create_all((0..50).map(|index| pod(&format!("p{index}")).gpus(1)));
    rig.create(pod("plain"));
    assert_eq!((rig.held.len(), rig.binds().len()), (32, 33));
    rig.release();
    assert_eq!(rig.binds().len(), 51);
}

#[test]
fn a_lower_priority_waits_for_a_prompt_call_but_not_for_a_slow_one() {
    for (seconds, winner) in [(0.01, "high a"), (0.2, "low a")] {
        let mut rig = filtered();
        rig.delete(node("b"));
        rig.create_all([managed("high").priority(9), pod("low").cpu(3)]);
        rig.wait(seconds);
        rig.answer(advice(&[("a", 0)], &[]));
        assert_eq!(rig.binds()[0], winner);
    }
}

#[test]
fn pods_behind_a_hung_extender_say_why_they_wait() {
    let mut rig = filtered();
    rig.create_all((0..40).map(|index| managed(&format!("p{index}"))));
    rig.create(managed("huge").cpu(99));
    rig.assert_waits("huge", "Unschedulable", "Insufficient cpu");
    rig.wait(5.0);
    rig.answer(failure(None));
    rig.assert_waits("p39", "WaitingForExtender", "slow");
}

#[test]
fn a_nominee_whose_extender_keeps_failing_gives_up_the_room() {
    let mut rig = filtered();
    rig.create(managed("web").with(json!({"status": {"nominatedNodeName": "a"}})));
    for expected in [Some("a"), Some("a"), None] {
        rig.answer(failure(None));
        assert_eq!(rig.nomination("web"), expected);
        rig.wait(10.0);
    }
}

fn pair() -> [Pod; 2] {
    ["g0", "g1"].map(|name| managed(name).gang("g", 2))
}

#[test]
fn a_gang_goes_only_where_it_lets_each_member_go() {
    let mut rig = filtered();
    rig.create(node("c").cpu(4).gpus(9));
    rig.create_all(pair());
    rig.answer(advice(&[("a", 0), ("b", 0)], &["c"]));
    assert!(rig.binds().is_empty());
    rig.answer(advice(&[("a", 0)], &["b", "c"]));
    assert_eq!([rig.node_of("g0"), rig.node_of("g1")], ["b", "a"]);
}

#[test]
fn a_gang_with_a_member_that_it_turns_down_holds_nothing() {
    let mut rig = filtered();
    rig.create_all(pair());
    rig.answer(advice(&[("a", 0), ("b", 0)], &[]));
    rig.answer(advice(&[], &["a", "b"]));
    rig.assert_waits("g0", "Unschedulable", "too warm");
    rig.create_all(["x", "y"].map(|name| pod(name).cpu(4)));
    assert_eq!(rig.binds().len(), 2);
    rig.delete(pod("x"));
    rig.delete(pod("y"));
    rig.release();
    rig.wait(11.0);
    assert_eq!(rig.bound("g"), 2);
}

#[test]
fn a_gang_evicts_only_what_it_has_accepted() {
    for is_accepted in [true, false] {
        let mut rig = extended(json!({"preemptVerb": "preempt"}));
        rig.create_all(["a", "b"].map(|node| pod(&format!("low-{node}")).cpu(4).on(node)));
        rig.create_all(pair().map(|pod| pod.priority(9)));
        let [(_, Call::Vet { plans, .. })] = &rig.held[..] else { panic!("{} calls are held", rig.held.len()) };
        assert!(plans.len() == 2 && rig.victims().is_empty());
        rig.answer(Reply::Vetted(plans[..=usize::from(is_accepted)].to_vec()));
        rig.wait(2.0);
        assert_eq!([rig.victims().len(), rig.bound("g")], [2 * usize::from(is_accepted); 2]);
    }
}
