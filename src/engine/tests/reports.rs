//! Conditions and events.

use berth_e2e::{node, pod};

use super::rig::{Rig, failure};
use crate::engine::{Call, EventKind, Note, Reply};

fn is_status(call: &Call) -> bool {
    matches!(call, Call::Status { .. })
}

#[test]
fn a_reason_that_stays_is_written_once_and_its_event_is_kept_alive() {
    let mut rig = Rig::new();
    rig.create(pod("web"));
    rig.wait(65.0 * 60.0);
    assert_eq!(rig.times(is_status), [0.0]);
    assert_eq!(rig.times(|call| !is_status(call)), [0.0, 1800.0, 3600.0]);
    rig.create(node("a"));
    assert_eq!(rig.events("web").pop(), Some(EventKind::Scheduled { node: "a".into() }));
}

#[test]
fn a_message_that_keeps_changing_is_written_ever_more_slowly_and_ends_up_right() {
    let mut rig = Rig::new();
    rig.create(pod("web").repels("x").spread("web", "absent"));
    for index in 0..100 {
        rig.create(node(&format!("n{index}")));
        rig.wait(0.1);
    }
    assert!(rig.times(is_status).len() <= 7, "{:?}", rig.times(is_status));
    rig.wait(60.0);
    rig.assert_waits("web", "Unschedulable", "0/100 nodes");
}

#[test]
fn a_failed_status_write_is_tried_again() {
    let mut rig = Rig::new();
    rig.holds = is_status;
    rig.create(pod("web"));
    rig.answer(failure(500));
    rig.release();
    rig.wait(1.0);
    rig.assert_waits("web", "Unschedulable", "no nodes");
}

#[test]
fn a_late_status_write_cannot_land_on_a_bound_pod() {
    let mut rig = Rig::new();
    rig.holds = is_status;
    rig.create(pod("web"));
    rig.create(node("a"));
    rig.release();
    assert_eq!(rig.node_of("web"), "a");
    assert_eq!(rig.store.get(pod("web")).unwrap()["status"]["conditions"][0]["status"], "True");
}

#[test]
fn stuck_events_are_dropped_and_counted_and_hold_up_no_bind() {
    let mut rig = Rig::new();
    rig.create(node("a"));
    rig.holds = |call| matches!(call, Call::Event(_));
    rig.create_all((0..110).map(|index| pod(&format!("p{index}"))));
    assert_eq!(rig.binds().len(), 110);
    rig.release();
    let written = rig.times(|call| matches!(call, Call::Event(_))).len();
    let dropped = rig.notes.iter().filter(|note| matches!(note, Note::EventDropped)).count();
    assert!(dropped > 0);
    assert_eq!(written + dropped, 110);
}

#[test]
fn a_429_for_an_event_holds_up_no_bind() {
    let mut rig = Rig::new();
    rig.create(node("a"));
    rig.holds = |call| matches!(call, Call::Event(_));
    rig.create(pod("first"));
    rig.answer(Reply::Throttled(std::time::Duration::from_secs(5)));
    rig.create(pod("second"));
    assert_eq!(rig.node_of("second"), "a");
    rig.wait(10.0);
    assert_eq!(rig.times(|call| matches!(call, Call::Event(_))), [0.0, 5.0]);
}
