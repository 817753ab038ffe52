//! Room that other schedulers and DaemonSets have a claim to.

use berth_e2e::{Pod, node, pod};
use serde_json::json;

use super::rig::{Rig, is_bind};
use crate::engine::Note;

fn nominee(priority: i32) -> Pod {
    pod("nominee").cpu(3).priority(priority).scheduler("other").with(json!({"status": {"nominatedNodeName": "a"}}))
}

#[test]
fn a_nomination_holds_against_pods_of_no_higher_priority_until_the_pod_binds_or_goes() {
    let endings: [fn(&mut Rig); 3] = [
        |rig| rig.delete(pod("nominee")),
        |rig| rig.patch(pod("nominee"), json!({"spec": {"nodeName": "b"}})),
        |rig| rig.patch(pod("nominee"), json!({"status": {"nominatedNodeName": null}})),
    ];
    for end in endings {
        let mut rig = Rig::new();
        rig.create(node("a").cpu(4));
        rig.create_all([nominee(5), pod("equal").cpu(2).priority(5), pod("higher").cpu(2).priority(6)]);
        rig.assert_waits("equal", "Unschedulable", "1 Insufficient cpu.");
        end(&mut rig);
        assert_eq!(rig.binds(), ["higher a", "equal a"]);
    }
}

#[test]
fn a_nominees_anti_affinity_counts_but_its_company_is_not_counted_on() {
    let mut rig = Rig::new();
    rig.create(node("a"));
    rig.create(nominee(5).label("app", "db").repels("web"));
    rig.create_all([pod("web").label("app", "web"), pod("fan").beside("db", &json!({}))]);
    rig.assert_waits("web", "Unschedulable", "existing pods anti-affinity");
    rig.assert_waits("fan", "Unschedulable", "pod affinity rules");
}

/// Four 1-CPU pods wait, a 500m DaemonSet exists, and a 4-CPU node joins.
fn new_node() -> Rig {
    let mut rig = Rig::new();
    let limits = json!({"containers": [{"resources": {"limits": {"cpu": "500m"}}}]});
    rig.create(pod("agent").spec(limits).replicated("DaemonSet", 0));
    rig.create(pod("elsewhere").cpu(1).node_selector("pool", "gpu").replicated("DaemonSet", 0));
    rig.create(pod("huge").cpu(5).replicated("DaemonSet", 0));
    rig.create_all((0..4).map(|index| pod(&format!("p{index}")).cpu(1)));
    rig.wait(100.0);
    rig.create(node("a").cpu(4));
    assert_eq!(rig.binds().len(), 3);
    rig.assert_waits("p3", "Unschedulable", "keeping room for DaemonSet pods");
    rig
}

#[test]
fn room_for_a_daemon_that_never_comes_is_kept_for_a_minute() {
    let mut rig = new_node();
    rig.wait(100.0);
    assert_eq!(rig.times(is_bind), [100.0, 100.0, 100.0, 160.0]);
}

#[test]
fn room_for_a_daemon_that_exists_is_kept_until_it_binds() {
    let mut rig = new_node();
    rig.create(pod("agent-a").cpu("500m").daemon("agent", "a").scheduler("other"));
    rig.wait(150.0);
    rig.patch(pod("agent-a"), json!({"spec": {"nodeName": "a"}}));
    rig.assert_waits("p3", "Unschedulable", "Insufficient cpu");
    rig.create(pod("small").cpu("500m"));
    assert_eq!(rig.node_of("small"), "a");
}

#[test]
fn a_daemon_takes_its_own_room_and_gets_it_back_when_it_is_replaced() {
    let mut rig = new_node();
    rig.create(pod("agent-a").cpu("500m").daemon("agent", "a"));
    assert_eq!(rig.node_of("agent-a"), "a");
    rig.wait(3600.0);
    rig.delete(pod("agent-a"));
    assert_eq!(rig.binds().len(), 4);
}

#[test]
fn deleting_the_daemon_set_ends_the_hold() {
    let mut rig = new_node();
    rig.delete(pod("agent").replicated("DaemonSet", 0));
    assert_eq!(rig.node_of("p3"), "a");
}

#[test]
fn nobody_is_evicted_for_room_that_may_yet_come_free() {
    let mut rig = new_node();
    rig.create(pod("boss").cpu(1).priority(9));
    rig.wait(100.0);
    assert_eq!((rig.node_of("boss"), rig.victims()), ("a".into(), vec![]));
}

#[test]
fn a_pod_that_overfills_a_node_just_after_a_bind_is_a_collision() {
    let mut rig = Rig::new();
    rig.create_all([node("a").cpu(4), node("unused").cpu(1)]);
    rig.create(pod("ours").cpu(3));
    let theirs = |name, cpu, node| pod(name).cpu(cpu).on(node).scheduler("other");
    rig.create_all([theirs("fits", 1, "a"), theirs("alone", 2, "unused"), theirs("collides", 3, "a")]);
    rig.wait(120.0);
    rig.create(theirs("late", 1, "a"));
    let collisions = rig
        .notes
        .iter()
        .filter_map(|note| if let Note::Collision { pod, .. } = note { Some(&*pod.name) } else { None });
    assert_eq!(Vec::from_iter(collisions), ["collides"]);
}
