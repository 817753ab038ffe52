//! The writes to claims before a bind, and how they are taken back.

use berth_e2e::{
    devices::{DRIVER, claim_named, devices_of, gpu, gpus, holding, resource_claim, slice, whole},
    pod,
    storage::with,
};
use serde_json::{Value, json};

use super::{
    devices::{backing_class, cluster},
    rig::{Rig, built_in, failure, is_bind},
};
use crate::{
    engine::Call,
    fixtures,
    model::{ClaimChange, Kind, ObjectChange, Write},
};

fn is_reservation(call: &Call) -> bool {
    matches!(
        call,
        Call::Write { write: Write { change: ObjectChange::ResourceClaim(_, ClaimChange::Reserve { .. }), .. }, .. }
    )
}

fn status_of(rig: &Rig, claim: &str) -> Value {
    rig.store.get(claim_named(claim)).unwrap()["status"].clone()
}

#[test]
fn a_device_stays_taken_while_a_write_with_no_answer_can_still_land() {
    let mut rig = cluster([gpus("a", 1)]);
    rig.holds = |call| matches!(call, Call::Write { pod, .. } if &*pod.name == "p");
    rig.claim(pod("p"), &whole(1));
    let (id, finalizer) = rig.held.remove(0);
    let reply = rig.carry_out(&finalizer);
    rig.send(crate::engine::Input::Reply(id, reply));
    let lost = rig.answer(failure(None));
    assert!(is_reservation(&lost));
    rig.delete(pod("p"));
    rig.claim(pod("q"), &whole(1));
    rig.answer(failure(503));
    rig.wait(30.0);
    assert_eq!(rig.bound("q"), 0);

    rig.release();
    assert_eq!((rig.devices("q"), rig.carry_out(&lost)), (vec!["a/gpu-0".into()], failure(409)));
}

#[test]
fn a_refused_bind_frees_the_claim() {
    let mut rig = cluster([gpus("a", 1)]);
    rig.holds = is_bind;
    rig.claim(pod("p"), &whole(1));
    assert_eq!(devices_of(rig.claim_of("p")), ["a/gpu-0"]);
    rig.answer(failure(403));
    assert_eq!(status_of(&rig, "p"), json!({}));
    rig.release();
    rig.wait(5.0);
    assert_eq!(rig.devices("p"), ["a/gpu-0"]);
}

#[test]
fn a_new_leader_keeps_an_allocation_that_fits_and_frees_one_that_does_not() {
    let mut rig = cluster([gpus("a", 2), gpus("b", 2)]);
    rig.send(crate::engine::Input::Lead { until: rig.now });
    rig.create(pod("busy").cpu(8).on("b"));
    for (name, node) in [("fits", "a"), ("stuck", "b")] {
        rig.claim(pod(name).cpu(1), &whole(1));
        let status = holding(node, &["gpu-1"], &[rig.store.get(pod(name)).unwrap()]);
        rig.patch(
            claim_named(name),
            json!({"metadata": {"finalizers": [crate::model::CLAIM_FINALIZER]}, "status": status}),
        );
    }
    rig.fail_over(fixtures::config(&built_in()));
    assert_eq!([rig.devices("fits"), rig.devices("stuck")], [["a/gpu-1"], ["a/gpu-0"]]);
    assert_eq!(rig.allocation_faults(), [""; 0]);
}

#[test]
fn a_device_that_another_scheduler_has_taken_meanwhile_is_given_up() {
    let mut rig = cluster([gpus("a", 2)]);
    rig.holds = is_reservation;
    rig.claim(pod("p"), &whole(1));
    rig.create(pod("theirs").scheduler("other").resource_claim("theirs"));
    let status = holding("a", &["gpu-0"], &[rig.store.get(pod("theirs")).unwrap()]);
    rig.create(with(resource_claim("theirs", &whole(1)), json!({"status": status})));
    rig.release();
    rig.wait(5.0);
    assert_eq!((rig.devices("p"), rig.binds().len()), (vec!["a/gpu-1".into()], 1));
}

#[test]
fn binding_conditions_are_waited_for_until_they_fail_or_time_out() {
    let fields =
        json!({"bindsToNode": true, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]});
    let mut rig = cluster([slice("a", [with(gpu("remote", 80), fields), gpu("local", 80)])]);
    ["first", "p"].into_iter().for_each(|name| rig.claim(pod(name), &whole(1)));
    assert_eq!(rig.devices("first"), ["a/local"]);
    rig.wait(15.0);
    rig.assert_waits("p", "WaitingForClaim", "the devices of resourceclaim \"p\" to report Attached");
    let report = |rig: &mut Rig, name| {
        let entry = json!({"driver": DRIVER, "pool": "a", "device": "remote", "conditions": [{"type": name, "status": "True"}]});
        rig.patch(claim_named("p"), json!({"status": {"devices": [entry]}}));
    };
    report(&mut rig, "Failed");
    rig.assert_waits("p", "SchedulerError", "a/remote reports Failed");
    assert_eq!(status_of(&rig, "p"), json!({}));
    rig.wait(601.5);
    rig.assert_waits("p", "SchedulerError", "timed out");
    assert_eq!(status_of(&rig, "p"), json!({}));
    rig.wait(10.0);
    report(&mut rig, "Attached");
    assert_eq!(rig.devices("p"), ["a/remote"]);
}

#[test]
fn the_claim_for_extended_resources_goes_when_its_pod_loses_the_node() {
    let mut rig = cluster([gpus("dra", 1)]);
    rig.create(backing_class());
    rig.holds = is_bind;
    rig.create(pod("p").gpus(1));
    rig.answer(failure(403));
    assert_eq!(rig.store.of(Kind::ResourceClaim).count(), 0);

    rig.create(berth_e2e::node("plugin").gpus(1));
    rig.release();
    rig.wait(5.0);
    assert_eq!((rig.node_of("p"), rig.allocation_faults()), ("plugin".into(), vec![]));
}

#[test]
fn pods_that_share_a_claim_write_to_it_in_turn() {
    let mut rig = cluster(["a", "b", "c"].map(|node| gpus(node, 2)));
    rig.create(resource_claim("shared", &whole(1)));
    rig.create_all((0..6).map(|index| pod(&format!("p{index}")).resource_claim("shared")));
    assert_eq!((rig.bound("p"), rig.times(is_reservation).len(), rig.allocation_faults()), (6, 6, vec![]));
}
