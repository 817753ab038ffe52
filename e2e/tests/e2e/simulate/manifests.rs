//! What the API server and the controllers would make of manifests.

use berth_e2e::storage::{NO_PROVISIONER, claim, class, volume, with};
use berth_e2e::{node, object, pod};
use serde_json::{Value, json};

use super::{documents, objects, on_file, pending, placements, simulate};

fn names(result: &Value) -> Vec<&str> {
    placements(result).into_keys().collect()
}

fn job(name: &str, spec: &Value) -> Value {
    let template = pod(name).replicated("Job", 0)["spec"]["template"].take();
    with(
        with(object("batch/v1", "Job", "default", name), json!({"spec": {"template": template}})),
        json!({"spec": spec}),
    )
}

#[test]
fn each_workload_makes_its_pods() {
    let result = simulate(
        &objects![
            node("a"),
            node("cordoned").cordoned(),
            node("fenced").taint("x", "NoSchedule"),
            pod("web").replicated("Deployment", 2),
            with(pod("db").replicated("StatefulSet", 2), json!({"spec": {"ordinals": {"start": 5}}})),
            pod("rs").replicated("ReplicaSet", 1),
            pod("off").replicated("Deployment", 0),
            pod("agent").replicated("DaemonSet", 0),
            job("batch", &json!({"parallelism": 5, "completions": 2})),
            job("paused", &json!({"suspend": true})),
            object("v1", "Secret", "default", "key"),
        ],
        &[],
    );
    assert_eq!(
        names(&result),
        ["agent-a", "agent-cordoned", "batch-0", "batch-1", "db-5", "db-6", "rs-0", "web-0", "web-1"]
    );
    assert_eq!(placements(&result)["agent-cordoned"], "cordoned");
    assert!(result["notes"].to_string().contains("1 Secret"));
}

#[test]
fn a_workload_makes_only_the_pods_that_the_dump_lacks() {
    let owner = |kind, name| json!({"metadata": {"uid": name, "ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true}]}});
    let result = simulate(
        &objects![
            node("a"),
            node("b"),
            pod("web").replicated("Deployment", 2),
            with(pod("web-5d4").replicated("ReplicaSet", 2), owner("Deployment", "web")),
            pod("web-5d4-x").on("a").with(owner("ReplicaSet", "web-5d4")),
            pod("db").replicated("StatefulSet", 2),
            pod("db-0").on("a").with(owner("StatefulSet", "db")),
            pod("agent").replicated("DaemonSet", 0),
            pod("agent-x").on("a").with(owner("DaemonSet", "agent")),
        ],
        &[],
    );
    assert_eq!(names(&result), ["agent-b", "db-1", "web-0"]);
}

#[test]
fn a_manifest_on_top_of_a_dump_replaces_the_pods_that_it_changes_and_drops_the_surplus() {
    let owner = |kind, name| json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true}]}});
    let dump = objects![
        node("a").cpu(8),
        pod("web-5d4-x").cpu(1).on("a").with(owner("ReplicaSet", "web-5d4")),
        pod("web-5d4-y").cpu(1).on("a").with(owner("ReplicaSet", "web-5d4")),
        pod("db-0").cpu(1).on("a").with(owner("StatefulSet", "db")),
        pod("db-1").cpu(1).on("a").with(owner("StatefulSet", "db")),
    ];
    let dumped = json!({"metadata": {"uid": "1"}});
    for (workload, made, waiting, requested) in [
        (pod("web").cpu(1).replicated("Deployment", 2), &[][..], 0, 4000),
        (pod("web").cpu(1).replicated("Deployment", 1), &[], 0, 3000),
        (pod("web").cpu(4).replicated("Deployment", 2), &["web-0"], 1, 6000),
        (pod("db").cpu(2).replicated("StatefulSet", 1), &["db-0"], 0, 4000),
        // Its pods may have been given sidecars.
        (with(pod("web").replicated("Deployment", 2), dumped), &[], 0, 4000),
    ] {
        let result = simulate(&[&dump[..], &[workload]].concat(), &[]);
        assert_eq!((&names(&result)[..], pending(&result).len()), (made, waiting));
        assert_eq!(result["summary"]["resources"][0]["requested"], requested);
    }
}

#[test]
fn a_misplaced_field_of_a_workload_gets_a_note() {
    let typos = json!({"spec": {"replica": 2, "template": {"nodeSelector": {"a": "b"}}}});
    let result = simulate(&objects![with(pod("web").replicated("Deployment", 1), typos)], &[]);
    for path in ["spec.replica:", "spec.template.nodeSelector:"] {
        assert!(result["notes"].to_string().contains(&format!("{path} unknown field")), "{}", result["notes"]);
    }
}

#[test]
fn pods_that_share_a_uid_and_claims_past_the_limit_are_refused() {
    let copy = |name| pod(name).with(json!({"metadata": {"uid": "1"}}));
    let claims = Vec::from_iter((0..30).map(|index| claim(&format!("data{index}"), "disk", 1)));
    let greedy = with(pod("db").replicated("StatefulSet", 200_000), json!({"spec": {"volumeClaimTemplates": claims}}));
    for (objects, cause) in [
        (&objects![copy("a"), copy("b")][..], "default/a and default/b have the same metadata.uid"),
        (&[greedy], "more objects in all than the limit"),
    ] {
        let said = on_file(&["simulate"], "in.yaml", documents(objects)).stderr;
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_running_pods_claim_exists_though_the_input_has_only_others() {
    let objects = objects![node("a"), node("b"), pod("db").claim("data").on("a"), claim("other", "disk", 1)];
    assert_eq!(placements(&simulate(&objects, &["--drain", "a"])), [("db", "b")].into());
}

#[test]
fn the_api_servers_defaults_apply() {
    let limited = json!({"containers": [{"name": "c", "resources": {"limits": {"cpu": 9}}}]});
    let on_host = json!({"hostNetwork": true, "containers": [{"name": "c", "ports": [{"containerPort": 80}]}]});
    let defaults = json!({"spec": {"limits": [{"type": "Container", "default": {"memory": "99Gi"}}]}});
    let overhead = json!({"handler": "vm", "overhead": {"podFixed": {"cpu": "8"}}});
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, "matchLabelKeys": ["team"]});
    let shy = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let mut capacity_only: Value = node("a").taint("node.kubernetes.io/not-ready", "NoExecute").into();
    capacity_only["status"]["allocatable"].take();
    let result = simulate(
        &objects![
            capacity_only,
            pod("limited").spec(limited),
            pod("pod-level").spec(json!({"resources": {"limits": {"cpu": 9}}})),
            pod("host").spec(on_host).replicated("Deployment", 2),
            pod("ranged").namespace("capped"),
            with(object("v1", "LimitRange", "capped", "range"), defaults),
            pod("vm").cpu(1).spec(json!({"runtimeClassName": "vm"})),
            with(object("node.k8s.io/v1", "RuntimeClass", "", "vm"), overhead),
            pod("red").label("team", "red").spec(shy.clone()),
            pod("red-too").label("team", "red").spec(shy),
        ],
        &[],
    );
    assert_eq!(names(&result), ["host-0", "red"]);
    for (name, why) in [
        ("limited", "cpu"),
        ("pod-level", "cpu"),
        ("host-1", "ports"),
        ("capped/ranged", "memory"),
        ("vm", "cpu"),
        ("red-too", "anti-affinity"),
    ] {
        assert!(pending(&result)[name].contains(why), "{name}: {}", pending(&result)[name]);
    }
}

#[test]
fn a_priority_class_preempts_and_a_controller_replaces_the_victim() {
    let owner = json!({"metadata": {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": true}]}});
    let result = simulate(
        &objects![
            node("big").cpu(8),
            node("small").cpu(2),
            pod("web").cpu(2).on("big").with(owner),
            pod("bare").cpu(2).on("big"),
            pod("boss").cpu(8).spec(json!({"priorityClassName": "high"})),
            with(object("scheduling.k8s.io/v1", "PriorityClass", "", "high"), json!({"value": 9})),
        ],
        &[],
    );
    assert_eq!(placements(&result), [("boss", "big"), ("web", "small")].into());
    assert_eq!((result["evictions"].as_array().unwrap().len(), pending(&result).len()), (2, 0));
}

#[test]
fn claims_get_volumes() {
    let set = |name: &str, class: &str| {
        with(
            pod(name).replicated("StatefulSet", 2),
            json!({"spec": {"volumeClaimTemplates": [claim("data", class, 1)]}}),
        )
    };
    let result = simulate(
        &objects![
            node("a"),
            node("b"),
            class("local", NO_PROVISIONER),
            class("dynamic", "csi.example"),
            volume("only", "local", 1, "b"),
            set("local", "local"),
            set("dynamic", "dynamic"),
            set("unknown", "not-in-the-input"),
            pod("lost").claim("absent"),
        ],
        &[],
    );
    assert_eq!(names(&result), ["dynamic-0", "dynamic-1", "local-0", "unknown-0", "unknown-1"]);
    assert_eq!(placements(&result)["local-0"], "b");
    assert!(
        pending(&result)["local-1"].contains("didn't find available") && pending(&result)["lost"].contains("not found")
    );
}

#[test]
fn every_pod_that_is_not_placed_has_a_reason() {
    let objects = objects![
        node("a"),
        pod("plain").spec(json!({"schedulerName": null})),
        pod("theirs").scheduler("volcano"),
        pod("real").scheduler("default-scheduler").with(json!({"metadata": {"uid": "1"}})),
        pod("gated").spec(json!({"schedulingGates": [{"name": "x"}]})),
        pod("device").spec(json!({"resourceClaims": [{"name": "gpu"}]})),
        pod("done").with(json!({"status": {"phase": "Succeeded"}})),
    ];
    let result = simulate(&objects, &[]);
    assert_eq!((names(&result), pending(&result).len()), (vec!["plain"], 4));
    for (name, why) in
        [("theirs", "volcano"), ("real", "--profile"), ("gated", "gates"), ("device", "resourceclaimtemplate")]
    {
        assert!(pending(&result)[name].contains(why), "{name}");
    }
    assert_eq!(names(&simulate(&objects, &["--profile", "berth-pack"])), ["plain", "real", "theirs"]);
}
