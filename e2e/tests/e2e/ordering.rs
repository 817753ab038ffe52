//! Gates and priorities. The same scenario must hold for berth and for kube-scheduler.

use berth_e2e::config::{SPREAD, spreading, with_profiles};
use berth_e2e::{Cluster, Outcome, Pod, Process, merge, node, object, pod, upstream};
use serde_json::{Value, json};

fn ranked(name: &str, rank: i32) -> Pod {
    pod(name).cpu(1).spec(json!({"priorityClassName": format!("rank{rank}")}))
}

fn gates_hold_and_priority_decides(start: fn(&Cluster) -> Process) {
    let cluster = Cluster::start();
    cluster.create(node("a").cpu(3));
    for rank in [-5, 1, 2, 3, 4] {
        let mut class = object("scheduling.k8s.io/v1", "PriorityClass", "", &format!("rank{rank}"));
        merge(&mut class, json!({"value": rank, "preemptionPolicy": "Never"}));
        cluster.create(class);
    }
    let gates = json!({"schedulingGates": [{"name": "example.com/one"}, {"name": "example.com/two"}]});
    cluster.create(ranked("gated", 4).spec(gates));
    // Neither the order of creation nor that of the names is the order of priority.
    cluster.create(pod("plain").cpu(1));
    for (name, rank) in [("bottom", -5), ("third", 1), ("first", 3), ("second", 2)] {
        cluster.create(ranked(name, rank));
    }

    let _scheduler = start(&cluster);
    for name in ["first", "second", "third"] {
        cluster.await_bound(name);
    }
    cluster.await_waiting("plain", "Insufficient cpu");
    cluster.await_waiting("bottom", "Insufficient cpu");

    cluster.patch(pod("gated"), &json!({"spec": {"schedulingGates": [{"name": "example.com/two"}]}}));
    cluster.delete(pod("bottom"));
    cluster.delete(pod("first"));
    cluster.await_bound("plain");
    assert!(matches!(cluster.outcome("gated"), Outcome::Waiting(why) if why.reason == "SchedulingGated"));
    assert_eq!(cluster.events("gated"), Vec::<Value>::new());

    cluster.delete(pod("second"));
    cluster.patch(pod("gated"), &json!({"spec": {"schedulingGates": null}}));
    cluster.await_bound("gated");
    cluster.assert_no_overcommit();
}

#[test]
fn berth_holds_gated_pods_and_takes_the_rest_by_priority() {
    gates_hold_and_priority_decides(|cluster| cluster.berth().start().into());
}

#[test]
fn kube_scheduler_does_the_same() {
    gates_hold_and_priority_decides(|cluster| {
        upstream::scheduler(cluster, &cluster.kubeconfig(), &with_profiles(&[spreading(SPREAD)]), &[])
    });
}
