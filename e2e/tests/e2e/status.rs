//! What berth tells users and autoscalers about a pod, and which pods it leaves alone.

use berth_e2e::config::{PACK, SPREAD};
use berth_e2e::proxy::Proxy;
use berth_e2e::{Cluster, Outcome, Output, items, node, pod, text};
use serde_json::{Value, json};

use crate::allow_time_to_err;

fn condition(cluster: &Cluster, name: &str, kind: &str) -> Value {
    let pod = cluster.get(pod(name));
    let mut conditions = items(&pod["status"]["conditions"]).iter();
    conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
}

#[test]
fn a_placed_pod_gets_an_event_from_its_profile() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let _berth = cluster.berth().start();

    for (name, profile) in [("web", SPREAD), ("job", PACK)] {
        let pod = cluster.create(pod(name).scheduler(profile));
        let event = cluster.await_event(name, "Scheduled");
        assert_eq!(event["type"], "Normal");
        assert_eq!(event["action"], "Binding");
        assert_eq!(event["note"], format!("Successfully assigned default/{name} to a"));
        assert_eq!(event["reportingController"], profile);
        assert_eq!(event["regarding"]["uid"], pod["metadata"]["uid"]);
        assert_eq!(condition(&cluster, name, "PodScheduled")["status"], "True");
    }
}

#[test]
fn a_pod_that_fits_nowhere_says_why_in_kubectl_describe() {
    let cluster = Cluster::start();
    cluster.create(node("small").cpu(1));
    cluster.create(node("closed").cordoned());
    let _berth = cluster.berth().start();

    let message = "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) were unschedulable.";
    assert_eq!(cluster.park(pod("web").cpu(2), message).reason, "Unschedulable");
    if cluster.is_at_least(34) {
        assert_eq!(condition(&cluster, "web", "PodScheduled")["observedGeneration"], 1);
    }
    let event = cluster.await_event("web", "FailedScheduling");
    assert_eq!((text(&event["type"]), text(&event["action"])), ("Warning", "Scheduling"));

    let mut kubectl = cluster.tool("kubectl");
    kubectl.arg("--kubeconfig").arg(cluster.kubeconfig());
    let description = Output::of(kubectl.args(["describe", "pod", "web"])).success();
    let shown = |line: &str| ["FailedScheduling", SPREAD, message].iter().all(|part| line.contains(part));
    assert!(description.lines().any(shown), "{description}");
}

#[test]
fn the_condition_follows_the_cause_and_is_written_only_when_it_changes() {
    let cluster = Cluster::start();
    cluster.create(pod("web").cpu(2));
    let foreign = json!({"type": "example.com/Approved", "status": "True"});
    cluster.patch_status(pod("web"), &json!({"conditions": [foreign]}));
    let proxy = Proxy::start(&cluster);
    let start = || cluster.berth().kubeconfig(proxy.kubeconfig()).start();
    let berth = start();

    let waiting = cluster.await_waiting("web", "no nodes available to schedule pods");
    assert_eq!(waiting.reason, "Unschedulable");
    let since = condition(&cluster, "web", "PodScheduled")["lastTransitionTime"].take();
    assert!(since.is_string());

    // Timestamps are whole seconds, so a wrongly renewed one shows only after a pause.
    allow_time_to_err();
    cluster.create(node("a").cpu(2).taint("dedicated", "NoSchedule"));
    cluster.await_waiting("web", "0/1 nodes are available: 1 node(s) had untolerated taint");
    assert_eq!(condition(&cluster, "web", "PodScheduled")["lastTransitionTime"], since);
    assert_eq!(condition(&cluster, "web", "example.com/Approved")["status"], "True");

    drop(berth);
    let berth = start();
    berth.await_metric(r#"scheduler_pending_pods{queue="unschedulable"}"#, 1);
    allow_time_to_err();
    assert_eq!(proxy.calls(|call| call.is_write() && call.is_for("web")).len(), 2);
}

#[test]
fn other_schedulers_pods_are_counted_and_never_touched() {
    let cluster = Cluster::start();
    cluster.create(node("a").cpu(4));
    let theirs = |name| pod(name).scheduler("default-scheduler");
    let untouched = [
        cluster.create(theirs("running").cpu(1).on("a")),
        cluster.create(theirs("fits").cpu(1)),
        cluster.create(theirs("too-big").cpu(9)),
    ];
    cluster.create(theirs("bound-later").cpu(1));
    let _berth = cluster.berth().start();
    cluster.bind("bound-later", "a");
    cluster.terminate(pod("bound-later"));

    cluster.place(pod("ours").cpu(2));
    cluster.park(pod("one-too-many").cpu("1m"), "Insufficient cpu");
    cluster.await_event("one-too-many", "FailedScheduling");

    for before in untouched {
        assert_eq!(cluster.events(text(&before["metadata"]["name"])), Vec::<Value>::new());
        assert_eq!(cluster.get(before.clone()), before);
    }
}

#[test]
fn a_pod_that_is_being_deleted_is_not_placed() {
    let cluster = Cluster::start();
    cluster.create(node("a").cpu(1));
    cluster.create(pod("doomed").cpu(1).with(json!({"metadata": {"finalizers": ["example.com/hold"]}})));
    cluster.delete(pod("doomed"));
    let _berth = cluster.berth().start();

    cluster.place(pod("next").cpu(1));
    assert_eq!(cluster.outcome("doomed"), Outcome::Undecided);
}

#[test]
fn a_pod_whose_resource_claim_is_missing_waits_with_a_reason_that_buys_no_nodes() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    let _berth = cluster.berth().start();

    // An older server drops the field.
    if cluster.is_at_least(34) {
        let device = pod("device").spec(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}));
        let waiting = cluster.park(device, r#"resourceclaim "gpu" not found"#);
        assert_eq!(waiting.reason, "WaitingForClaim");
        assert_eq!(cluster.await_event("device", "FailedScheduling")["note"], waiting.message);
    }

    cluster.place(pod("plain-volumes").spec(json!({"volumes": [
        {"name": "a", "emptyDir": {}},
        {"name": "b", "configMap": {"name": "settings"}},
        {"name": "c", "secret": {"secretName": "keys"}},
        {"name": "d", "hostPath": {"path": "/data"}},
        {"name": "e", "projected": {"sources": [{"downwardAPI": {}}]}},
    ]})));
}
