//! Room is neither leaked nor given twice, however a bind ends.

use std::time::Duration;

use berth_e2e::{Outcome, node, pod};
use serde_json::json;

use super::rig::{Rig, built_in, failure, is_bind};
use crate::{
    engine::{Call, Input, Reply, outbox::BINDS_IN_FLIGHT},
    fixtures,
};

/// One slot. The bind of `first` is in flight, and `second` waits.
fn contest() -> Rig {
    let mut rig = Rig::new();
    rig.create(node("a").cpu(1));
    rig.holds = is_bind;
    rig.create_all([pod("first").cpu(1), pod("second").cpu(1)]);
    rig.assert_waits("second", "Unschedulable", "Insufficient cpu");
    rig
}

#[test]
fn a_refused_bind_frees_the_room_at_once() {
    let mut rig = contest();
    rig.holds = |_| false;
    rig.answer(failure(403));
    assert_eq!(rig.node_of("second"), "a");
    rig.assert_waits("first", "SchedulerError", "it failed");
    rig.wait(1.0);
    rig.assert_waits("first", "Unschedulable", "Insufficient cpu");
}

#[test]
fn a_bind_whose_answer_is_lost_is_settled_by_a_read() {
    for code in [None, Some(408), Some(499), Some(500), Some(504), Some(409)] {
        let mut rig = contest();
        rig.stall_watches();
        rig.carry_out(&rig.held[0].1.clone());
        rig.answer(failure(code));
        rig.wait(600.0);
        assert_eq!(rig.binds(), ["first a"], "{code:?}");
        assert!(!rig.engine.has_unsettled_binds());
    }
}

#[test]
fn the_watch_may_come_before_the_answer() {
    for reply in [Reply::Done, failure(None), failure(403)] {
        let mut rig = contest();
        rig.carry_out(&rig.held[0].1.clone());
        rig.answer(reply);
        rig.wait(60.0);
        assert_eq!(rig.binds(), ["first a"]);
        assert_eq!(rig.events("first").len(), 1);
    }
}

#[test]
fn a_bind_in_doubt_is_sent_again_to_the_same_node_only() {
    let mut rig = contest();
    rig.answer(failure(None));
    rig.create(node("roomy").cpu(64).taint("only-later", "PreferNoSchedule"));
    rig.release();
    rig.wait(1.0);
    assert_eq!(rig.binds(), ["first a", "second roomy", "first a"]);
}

#[test]
fn room_in_doubt_is_held_until_no_bind_can_still_land() {
    let mut rig = contest();
    for _ in 0..3 {
        rig.answer(failure(None));
        rig.wait(0.25);
    }
    rig.wait(9.5);
    assert_eq!(rig.binds(), ["first a"; 3]);
    rig.assert_waits("first", "SchedulerError", "it failed");
    rig.wait(0.5);
    assert_eq!(rig.binds()[3..], ["second a"]);
}

#[test]
fn a_refusal_does_not_clear_the_doubt_about_an_earlier_send() {
    let mut rig = contest();
    let lost = rig.answer(failure(None));
    rig.wait(0.25);
    rig.answer(failure(403));
    rig.wait(5.0);
    rig.carry_out(&lost);
    rig.wait(60.0);
    assert_eq!(rig.binds(), ["first a"; 2]);
}

#[test]
fn room_is_held_for_as_long_as_reads_fail() {
    let mut rig = contest();
    rig.holds = |call| matches!(call, Call::Read { .. });
    rig.answer(failure(None));
    for _ in 0..100 {
        rig.wait(1.0);
        rig.answer(failure(503));
    }
    assert_eq!(rig.binds(), ["first a"]);
    rig.release();
    rig.wait(1.0);
    assert_eq!(rig.node_of("second"), "a");
}

#[test]
fn a_pod_that_someone_else_bound_is_charged_where_it_went() {
    let mut rig = contest();
    rig.stall_watches();
    rig.patch(pod("first"), json!({"spec": {"nodeName": "elsewhere"}}));
    rig.release();
    assert_eq!(rig.node_of("second"), "a");
    assert_eq!(rig.events("first"), []);
}

#[test]
fn a_pod_made_again_under_its_name_is_another_pod() {
    let mut rig = contest();
    rig.stall_watches();
    rig.delete(pod("first"));
    rig.create(pod("first").cpu(2));
    rig.release();
    rig.resume_watches();
    assert_eq!(rig.node_of("second"), "a");
    rig.assert_waits("first", "Unschedulable", "Insufficient cpu");
}

#[test]
fn a_429_pauses_every_write() {
    let mut rig = contest();
    rig.holds = |_| false;
    let before = rig.calls.len();
    rig.answer(Reply::Throttled(Duration::from_secs(3)));
    rig.create(pod("third").cpu(1));
    rig.wait(2.9);
    assert_eq!(rig.calls.len(), before);
    rig.wait(0.2);
    assert_eq!(rig.node_of("first"), "a");
    rig.assert_waits("third", "Unschedulable", "Insufficient cpu");
}

fn limited(qps: u32, burst: u32) -> Rig {
    let mut config = built_in();
    config["clientConnection"] = json!({"qps": qps, "burst": burst});
    Rig::with(fixtures::config(&config))
}

#[test]
fn binds_keep_to_qps_and_burst_and_go_before_events() {
    let mut rig = limited(2, 3);
    rig.create(node("a"));
    rig.create_all((0..5).map(|index| pod(&format!("p{index}"))));
    rig.wait(10.0);
    assert_eq!(rig.times(is_bind), [0.0, 0.0, 0.0, 0.5, 1.0]);
    assert_eq!(rig.times(|call| !is_bind(call)), [1.5, 2.0, 2.5, 3.0, 3.5]);
}

#[test]
fn a_bind_that_had_to_wait_is_checked_again() {
    let mut rig = limited(1, 1);
    rig.create(node("a").cpu(4));
    rig.create_all([pod("first").cpu(1), pod("second").cpu(2)]);
    rig.create(pod("foreign").cpu(2).scheduler("other").on("a"));
    rig.wait(10.0);
    assert_eq!(rig.binds(), ["first a"]);
    rig.assert_waits("second", "Unschedulable", "Insufficient cpu");
}

#[test]
fn binds_in_flight_are_bounded() {
    let mut rig = Rig::new();
    rig.create(node("a"));
    rig.holds = is_bind;
    rig.create_all((0..100).map(|index| pod(&format!("p{index}"))));
    assert_eq!(rig.held.len(), BINDS_IN_FLIGHT);
    rig.release();
    assert_eq!(rig.binds().len(), 100);
}

#[test]
fn stopping_lets_binds_in_flight_end_and_starts_no_more() {
    let mut rig = contest();
    rig.send(Input::Stop);
    rig.create(node("b"));
    assert!(rig.engine.has_unsettled_binds());
    rig.release();
    assert!(!rig.engine.has_unsettled_binds());
    assert_eq!(rig.binds(), ["first a"]);
}

#[test]
fn nothing_is_written_once_the_lease_has_run_out() {
    let mut rig = Rig::new();
    rig.send(Input::Lead { until: Duration::from_secs(10) });
    rig.wait(10.0);
    rig.create(node("a"));
    rig.create(pod("web"));
    assert_eq!((rig.calls.len(), rig.outcome("web")), (0, Outcome::Undecided));
}

#[test]
fn a_bind_that_is_always_throttled_says_so_and_gives_its_room_back() {
    let mut rig = contest();
    for _ in 0..4 {
        rig.answer(Reply::Throttled(Duration::from_secs(1)));
        rig.wait(1.0);
    }
    assert_eq!(rig.binds()[4..], ["second a"]);
}

#[test]
fn a_pod_that_one_node_refuses_tries_another() {
    let mut rig = Rig::new();
    rig.create_all([node("best").cpu(64), node("worse")]);
    rig.holds = |call| matches!(call, Call::Bind { node, .. } if &**node == "best");
    rig.create(pod("web").cpu(4));
    rig.answer(failure(403));
    rig.wait(1.0);
    assert_eq!(rig.binds(), ["web best", "web worse"]);
}
