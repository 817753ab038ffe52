//! Preemption. With no kubelet, a victim that has a grace period stays until a test removes it.

use berth_e2e::proxy::{Call, Fault, Proxy};
use berth_e2e::{Cluster, Pod, budget, eventually, items, node, pod, text, upstream};
use http::Method;
use serde_json::{Value, json};

use crate::allow_time_to_err;

fn cluster() -> Cluster {
    let cluster = Cluster::start();
    cluster.create_priorities(&[1, 9]);
    cluster
}

fn started(cluster: &Cluster, pod: Pod, day: u32) {
    let status = json!({
        "phase": "Running",
        "startTime": format!("2020-01-{day:02}T00:00:00Z"),
        "conditions": [{"type": "Ready", "status": "True"}],
    });
    cluster.patch_status(cluster.create(pod), &status);
}

#[test]
fn a_victim_is_marked_deleted_and_told_and_its_room_goes_to_the_preemptor() {
    let cluster = cluster();
    cluster.create(node("a").cpu(4));
    cluster.create(pod("victim").cpu(3).on("a").scheduler("other").spec(json!({"terminationGracePeriodSeconds": 600})));
    let berth = cluster.berth().start();

    let boss = cluster.create(pod("boss").cpu(4).priority(9));
    let victim = cluster.await_object(pod("victim"), |pod| pod["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(victim["metadata"]["deletionGracePeriodSeconds"], 600);
    let mark = items(&victim["status"]["conditions"]).iter().find(|c| c["type"] == "DisruptionTarget").unwrap();
    assert_eq!((&mark["status"], &mark["reason"]), (&json!("True"), &json!("PreemptionByScheduler")));
    let event = cluster.await_event("victim", "Preempted");
    assert_eq!(
        event["note"],
        format!(
            "Preempted by pod {} on node a. That is the pod default/boss, whose priority is {}; this pod's is 0.",
            text(&boss["metadata"]["uid"]),
            boss["spec"]["priority"]
        )
    );
    assert_eq!(event["related"]["name"], "boss");
    assert_eq!(cluster.get(boss)["status"]["nominatedNodeName"], "a");

    cluster.park(pod("opportunist").cpu(1).priority(1), "Insufficient cpu");
    cluster.delete(pod("victim"));
    assert_eq!(cluster.await_bound("boss"), "a");
    berth.await_metric("scheduler_preemption_victims_sum", 1);
}

#[test]
fn a_stale_nomination_is_cleared() {
    let cluster = cluster();
    cluster.create(node("a").cpu(1));
    cluster.create(pod("victim").cpu(1).on("a").spec(json!({"terminationGracePeriodSeconds": 600})));
    let _berth = cluster.berth().start();
    cluster.create(pod("boss").cpu(1).priority(9));
    cluster.await_event("victim", "Preempted");

    cluster.patch(node("a"), &json!({"spec": {"unschedulable": true}}));
    cluster.await_object(pod("boss"), |pod| pod["status"]["nominatedNodeName"].is_null());
}

#[test]
fn a_pod_made_again_under_a_victims_name_is_not_touched() {
    let steps: [fn(&Call) -> bool; 2] = [|call| call.method == Method::PATCH, |call| call.method == Method::DELETE];
    let cluster = cluster();
    cluster.create(node("a").cpu(1));
    let proxy = Proxy::start(&cluster);
    let _berth = cluster.berth().kubeconfig(proxy.kubeconfig()).start();
    for step in steps {
        cluster.create(pod("victim").cpu(1).on("a"));
        let held = proxy.always(move |call| call.is_for("victim") && step(call), Fault::HoldRequest);
        cluster.create(pod("boss").cpu(1).priority(9));
        held.await_hits(1);
        cluster.delete(pod("victim"));
        let namesake = cluster.create(pod("victim").on("a"));
        held.lift();
        cluster.await_bound("boss");
        eventually("the held call's answer", || {
            proxy.calls(|call| step(call) && call.status.is_none()).is_empty().then_some(()).ok_or(())
        });
        assert_eq!(cluster.get(pod("victim")), namesake);
        cluster.delete(pod("victim"));
        cluster.delete(pod("boss"));
    }
}

#[test]
fn a_disruption_budget_kept_by_the_real_controller_is_respected() {
    let cluster = cluster();
    let _controllers = upstream::controllers(&cluster, "disruption");
    // But for the budget, the db pods would go first: they started last.
    for (index, name) in ["web", "db0", "db1"].into_iter().enumerate() {
        cluster.create(node(name).cpu(1));
        started(&cluster, pod(name).cpu(1).on(name).label("app", &name[..2]), index as u32 + 1);
    }
    cluster.create(budget("db", 1));
    cluster.await_object(budget("db", 1), |budget| budget["status"]["disruptionsAllowed"] == 1);
    let _berth = cluster.berth().start();

    assert_eq!(cluster.place(pod("boss0").cpu(1).priority(9)), "db1");
    assert_eq!(cluster.place(pod("boss1").cpu(1).priority(9)), "web");
    assert_eq!(cluster.pod_names(), ["boss0", "boss1", "db0"]);
}

#[test]
fn a_deployments_pod_goes_before_a_daemon_whichever_started_first() {
    let cluster = cluster();
    let _berth = cluster.berth().start();
    for (name, daemon_day) in [("a", 1), ("b", 3)] {
        cluster.create(node(name).cpu(2));
        started(&cluster, pod(&format!("agent-{name}")).cpu(1).daemon("agent", name).on(name), daemon_day);
        started(&cluster, pod(&format!("web-{name}")).cpu(1).on(name), 2);
        cluster.place(pod(&format!("boss-{name}")).cpu(1).priority(9).node_selector("kubernetes.io/hostname", name));
    }
    assert_eq!(cluster.pod_names(), ["agent-a", "agent-b", "boss-a", "boss-b"]);
}

#[test]
fn a_pod_that_no_evictions_would_let_in_evicts_nothing_and_blocks_nobody() {
    let cluster = cluster();
    for name in ["a", "b", "c", "d"] {
        cluster.create(node(name).gpus(8));
        for index in 0..8 {
            cluster.create(pod(&format!("{name}{index}")).gpus(1).on(name).priority(if index < 6 { 9 } else { 1 }));
        }
    }
    let _berth = cluster.berth().start();

    cluster
        .park(pod("whale").gpus(8).priority(9), "preemption: 0/4 nodes are available: 4 Insufficient nvidia.com/gpu.");
    allow_time_to_err();
    assert_eq!(cluster.pods().len(), 33);
    cluster.place(pod("minnow").gpus(1).priority(9));
    let low = |pod: &&Value| pod["spec"]["priority"] == 1;
    assert_eq!((cluster.pods().len(), cluster.pods().iter().filter(low).count()), (33, 7));
}
