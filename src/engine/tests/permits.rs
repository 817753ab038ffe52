//! A pod that waits for a permit holds its room, but not for ever.

use std::time::Duration;

use berth_e2e::{node, pod};

use super::rig::{Rig, built_in};
use crate::{
    cache::{Cache, NodeId},
    engine::Input,
    fixtures,
    framework::Permit,
    model::Pod,
    plugin::Verdict,
};

/// Holds a pod named `held` until its node has three workloads, and denies one named `denied`.
struct TestPermit;

impl Permit for TestPermit {
    fn permit(&mut self, pod: &Pod, node: NodeId, cache: &Cache) -> Verdict {
        match &*pod.name {
            "held" if cache.nodes()[node].workloads < 3 => Verdict::Wait(Duration::from_secs(30)),
            "denied" => Verdict::Deny("not on the list".into()),
            _ => Verdict::Allow,
        }
    }
}

/// `held` has the only CPU, and `rival` wants it.
fn holding() -> Rig {
    let mut config = fixtures::config(&built_in());
    config.profiles[0].permits.push(Box::new(TestPermit));
    let mut rig = Rig::with(config);
    rig.create(node("a").cpu(1));
    rig.create_all([pod("held").cpu(1), pod("rival").cpu(1)]);
    rig.assert_waits("held", "WaitingForPermit", "\"a\"");
    rig.assert_waits("rival", "Unschedulable", "Insufficient cpu");
    rig
}

#[test]
fn a_change_can_grant_the_permit() {
    let mut rig = holding();
    rig.create_all([pod("x"), pod("y")]);
    assert_eq!(rig.node_of("held"), "a");
}

#[test]
fn the_deadline_frees_the_room_however_often_the_permit_is_asked_for() {
    let mut rig = holding();
    rig.wait(20.0);
    rig.create(pod("x"));
    rig.wait(9.9);
    assert_eq!(rig.binds(), ["x a"]);
    rig.wait(0.2);
    assert_eq!(rig.node_of("rival"), "a");
    rig.assert_waits("held", "PermitDenied", "timed out");
}

#[test]
fn a_denial_says_why() {
    let mut rig = holding();
    rig.create(pod("denied"));
    rig.assert_waits("denied", "PermitDenied", "not on the list");
}

#[test]
fn deleting_the_pod_frees_the_room() {
    let mut rig = holding();
    rig.delete(pod("held"));
    assert_eq!(rig.node_of("rival"), "a");
}

#[test]
fn a_reload_tries_the_pod_under_the_new_profile() {
    let mut rig = holding();
    rig.send(Input::Configure(Box::new(fixtures::config(&built_in()))));
    assert_eq!(rig.node_of("held"), "a");
}
