//! What `berth explain` says first, and which pod it takes for a workload.

use berth_e2e::config::{SPREAD, spreading, with_profiles};
use berth_e2e::proxy::{Fault, Proxy};
use berth_e2e::storage::with;
use berth_e2e::{Cluster, Output, Pod, berth, node, object, pod};
use serde_json::{Value, json};

use crate::offline;
use crate::simulate::{objects, parsed};

fn first_line(output: Output) -> String {
    output.success().lines().next().unwrap().into()
}

#[test]
fn the_true_cause_comes_first() {
    let nodes = objects![node("wide").cpu(8).memory("4Gi"), node("deep").cpu(2).memory("16Gi").cordoned()];
    let daemon = pod("agent").cpu(1).daemon("agent", "wide").on("wide");
    let refused = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    let it = || pod("it");
    for (subject, expected) in [
        (it().scheduler("berth-pak").cpu(9), r#"waits: its schedulerName "berth-pak" is no profile of berth's"#),
        (it().scheduler("berth-pak"), r#"did you mean "berth-pack"?"#),
        (it().scheduler("gone"), r#"waits: its schedulerName "gone" is no profile of berth's"#),
        (it().scheduler("volcano").cpu(8).with(json!({"status": {"conditions": [refused]}})), "waits: it is larger"),
        (it().claim("data").cpu(9), r#"waits: persistentvolumeclaim "data" not found."#),
        (it().cpu(9), "waits: it is larger than any node: it asks for 9 cpu, and no node has more than 8."),
        (it().gpus(1), "it asks for 1 nvidia.com/gpu, and no node has any."),
        (it().cpu(4).memory("8Gi"), "larger than any node: no node has 4 cpu and 8Gi memory together."),
        (it().cpu(8), "static pods leave of any node: it asks for 8 cpu, and no node has more than 7."),
        (it().memory("8Gi"), "default/it fits nowhere"),
        (it(), "default/it is not placed, but fits"),
    ] {
        let said = first_line(offline(&["explain", "it"], &[&nodes[..], &objects![daemon.clone(), subject]].concat()));
        assert!(said.contains(expected), "{expected}:\n{said}");
    }

    let objects = objects![node("a"), it().scheduler("berth-pak").claim("data").cpu(99)];
    let result = parsed(offline(&["explain", "it", "-o", "json"], &objects));
    assert_eq!([0, 1, 2].map(|index| &result["causes"][index]["kind"]), ["mistypedScheduler", "refused", "tooLarge"]);
    assert_eq!(result["profile"], "berth-pack");
}

#[test]
fn a_resource_that_the_profile_ignores_makes_no_pod_too_large() {
    let ignoring = json!({"name": "NodeResourcesFit", "args": {"ignoredResources": ["nvidia.com/gpu"]}});
    let config = with_profiles(&[json!({"schedulerName": SPREAD, "pluginConfig": [ignoring]})]);
    let objects = objects![node("a").cordoned(), installed(&config), pod("it").gpus(1)];
    assert!(first_line(offline(&["explain", "it"], &objects)).starts_with("default/it fits nowhere"));
}

fn installed(config: &Value) -> Value {
    with(object("v1", "ConfigMap", "default", "berth"), json!({"data": {"config.yaml": config.to_string()}}))
}

#[test]
fn a_berth_that_is_uninstalled_or_has_no_leader_is_the_first_cause() {
    let cluster = Cluster::start();
    cluster.create(node("a"));
    cluster.create(pod("web"));
    let proxy = Proxy::start(&cluster);
    let explain = || Output::of(berth(["explain", "web", "--kubeconfig"]).arg(proxy.kubeconfig()));
    let assert_says = |expected: &str| {
        let said = first_line(explain());
        assert!(said.contains(expected), "{expected}:\n{said}");
    };
    assert_says("default/web waits: berth has no leader, and seems not to be installed: there is no lease");

    let mut config = with_profiles(&[spreading(SPREAD)]);
    config["leaderElection"] = json!({"resourceName": "ours", "resourceNamespace": "default", "retryPeriod": "500ms"});
    cluster.create(installed(&config));
    assert_says(r#"waits: berth has no leader: there is no lease named "ours""#);

    let lease = || object("coordination.k8s.io/v1", "Lease", "default", "ours");
    let renewal = |time: &str| json!({"spec": {"holderIdentity": "x", "leaseDurationSeconds": 15, "renewTime": time}});
    cluster.create(with(lease(), json!({"spec": {"holderIdentity": ""}})));
    assert_says("waits: berth has no leader: nobody holds the lease default/ours.");
    cluster.patch(lease(), &renewal("2020-01-01T00:00:00.000000Z"));
    assert_says("waits: berth has no leader: the lease default/ours was last renewed at 2020-01-01T00:00:00Z.");

    // A leader whose clock is far behind.
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| assert_says("is not placed, but fits"));
        for tick in (1..).take_while(|_| !reader.is_finished()) {
            cluster.patch(lease(), &renewal(&format!("2020-01-01T00:00:00.{tick:06}Z")));
        }
    });
    cluster.patch(lease(), &renewal("2999-01-01T00:00:00.000000Z"));
    assert_says("is not placed, but fits");

    proxy.always(|call| call.is_list("leases"), Fault::Refuse(403));
    let output = explain();
    assert!(output.stderr.contains("cannot tell whether berth has a leader"), "{}", output.stderr);
    assert!(first_line(output).contains("is not placed, but fits"));
}

fn owned(name: &str, kind: &str, controller: &str) -> Pod {
    let owner = json!({"apiVersion": "apps/v1", "kind": kind, "name": controller, "controller": true});
    pod(name).with(json!({"metadata": {"uid": name, "ownerReferences": [owner]}}))
}

#[test]
fn a_workload_is_named_as_for_kubectl_and_a_pending_pod_stands_for_it() {
    let objects = objects![
        node("a").cpu(2),
        owned("web-api-7c-a", "ReplicaSet", "web-api-7c"),
        owned("web-5d-a", "ReplicaSet", "web-5d").on("a"),
        owned("web-6f-b", "ReplicaSet", "web-6f"),
        owned("db-0", "StatefulSet", "db").on("a"),
        owned("agent-a", "DaemonSet", "agent"),
        owned("old-a", "ReplicationController", "old"),
        owned("report-2900-a", "Job", "report-2900"),
        owned("cart-1-a", "ReplicaSet", "cart-1").namespace("shop"),
        pod("nightly").namespace("jobs"),
        pod("new").cpu(1).replicated("Deployment", 3),
    ];
    for (argument, expected) in [
        ("deploy/web", "default/web-6f-b"),
        ("Deployment/web-api", "default/web-api-7c-a"),
        ("deployments.v1.apps/web", "default/web-6f-b"),
        ("rs/web-5d", "default/web-5d-a"),
        ("statefulset.apps/db", "default/db-0"),
        ("ds/agent", "default/agent-a"),
        ("rc/old", "default/old-a"),
        ("jobs/report-2900", "default/report-2900-a"),
        ("cj/report", "default/report-2900-a"),
        ("jobs/nightly", "jobs/nightly"),
        ("deploy/new", "default/new-2"),
    ] {
        assert_eq!(parsed(offline(&["explain", argument, "-o", "json"], &objects))["pod"], expected, "{argument}");
    }
    for (argument, code, said) in [
        ("deploy/web", 0, "the Deployment default/web has 2 pods, 1 of them pending"),
        ("deploy/cart", 1, "did you mean -n shop?"),
        ("sts/web", 1, r#"there is no pod of a StatefulSet "web" in the namespace "default""#),
    ] {
        let output = offline(&["explain", argument], &objects);
        assert!(output.code == Some(code) && output.stderr.contains(said), "{argument}: {}", output.stderr);
    }
}
