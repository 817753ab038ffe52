use berth_e2e::pod;
use serde_json::{Value, json};

use crate::{
    fixtures::record,
    model::{Kind, ResourceName},
};

#[test]
fn what_berth_lacks_is_named() {
    for (spec, named) in [
        (json!({"resourceClaims": vec![json!({"name": "gpu"}); 65]}), "65 resource claims"),
        (json!({"schedulingGroup": {"other": "g"}}), "spec.schedulingGroup"),
        (
            json!({"nodeSelector": Value::from_iter((0..513).map(|key| (key.to_string(), "v")))}),
            "513 terms and requirements",
        ),
        (
            json!({"containers": [{"ports": Value::from_iter((1..=4097).map(|port| json!({"hostPort": port})))}]}),
            "4097 host ports",
        ),
        (
            json!({"containers": [{"resources": {"requests": Value::from_iter((0..257).map(|key| (format!("a.b/{key}"), "1")))}}]}),
            "over 256 kinds",
        ),
        (json!({"tolerations": [{"key": "sla", "operator": "SemverGt", "value": "9"}]}), "\"SemverGt\""),
    ] {
        let why = record(pod("p").spec(spec)).shape.unsupported.clone();
        assert!(why.as_ref().is_some_and(|why| why.contains(named)), "{named}: {why:?}");
    }
    assert_eq!(record(pod("p").spec(json!({"volumes": [{"name": "v", "emptyDir": {}}]}))).shape.unsupported, None);
}

fn container(name: &str, cpu: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
}

fn sidecar(cpu: &str) -> Value {
    json!({"name": "sidecar", "restartPolicy": "Always", "resources": {"requests": {"cpu": cpu}}})
}

#[test]
fn requests_add_up_as_the_kubelet_counts_them() {
    for (what, spec, millicores) in [
        ("containers add", json!({"containers": [container("a", "1"), container("b", "250m")]}), 1250),
        ("rounded once", json!({"containers": [container("a", "500u"), container("b", "500u")]}), 1),
        ("a small init container", json!({"initContainers": [container("i", "500m")]}), 1000),
        ("a large init container", json!({"initContainers": [container("i", "3")]}), 3000),
        ("a sidecar adds", json!({"initContainers": [sidecar("250m")]}), 1250),
        ("init after a sidecar", json!({"initContainers": [sidecar("250m"), container("i", "3")]}), 3250),
        ("init before a sidecar", json!({"initContainers": [container("i", "3"), sidecar("250m")]}), 3000),
        ("pod level replaces", json!({"resources": {"requests": {"cpu": "2"}}}), 2000),
        ("pod level of another resource", json!({"resources": {"requests": {"memory": "1Gi"}}}), 1000),
        ("overhead is last", json!({"resources": {"requests": {"cpu": "2"}}, "overhead": {"cpu": "100m"}}), 2100),
    ] {
        assert_eq!(
            record(pod("p").cpu(1).spec(spec)).shape.demand.requests.get(&ResourceName::Cpu),
            millicores,
            "{what}"
        );
    }
}

#[test]
fn a_pod_being_resized_counts_the_most_that_it_may_use() {
    for (wanted, actual, granted, pending, millicores) in [
        ("3", "1", "2", "Deferred", 3000),
        ("1", "3", "2", "", 3000),
        ("1", "2", "3", "", 3000),
        ("9", "1", "2", "Infeasible", 2000),
    ] {
        let mut status = container("main", actual);
        status["allocatedResources"] = json!({"cpu": granted});
        let conditions = json!([{"type": "PodResizePending", "status": "True", "reason": pending}]);
        let pod = pod("p").cpu(wanted).on("a");
        let pod = record(pod.with(json!({"status": {"containerStatuses": [status], "conditions": conditions}})));
        assert_eq!(pod.shape.demand.requests.get(&ResourceName::Cpu), millicores, "{wanted} {actual} {granted}");
    }
}

#[test]
fn only_a_missing_request_gets_a_stand_in() {
    let demand = record(pod("p").cpu(0)).shape.demand.clone();
    assert_eq!((demand.padded.get(&ResourceName::Cpu), demand.padded.get(&ResourceName::Memory)), (0, 200 << 20));
    assert_eq!(demand.requests.iter().count(), 0);
}

#[test]
fn pods_of_one_template_share_a_shape_whatever_their_labels() {
    let [a, b] = ["0", "1"].map(|index| record(pod(index).cpu(1).spread("web", "zone").label("index", index)));
    assert!(std::ptr::eq(&raw const *a.shape, &raw const *b.shape));
}

#[test]
fn the_word_about_an_undecodable_pod_quotes_no_secret() {
    let env = json!([{"name": "TOKEN", "value": "hunter2"}]);
    let pod: Value = pod("p").spec(json!({"containers": [{"env": env}], "priority": "high"})).into();
    let defect = super::decode(Kind::Pod, &pod.to_string()).unwrap().defect.unwrap();
    assert!(defect.starts_with("default/p: ") && !defect.contains("hunter2"), "{defect}");
}

#[test]
fn drivers_and_applications_are_known_by_the_labels_of_their_operators() {
    let owner = json!({"metadata": {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "j", "controller": true}]}});
    for (labels, application, is_driver) in [
        (&[("spark-app-selector", "s"), ("spark-role", "driver")][..], "Spark/s", true),
        (&[("spark-app-selector", "s"), ("spark-role", "executor")], "Spark/s", false),
        (&[("ray.io/cluster", "r"), ("ray.io/node-type", "head")], "Ray/r", true),
        (
            &[("training.kubeflow.org/job-name", "k"), ("training.kubeflow.org/job-role", "launcher")],
            "Kubeflow/k",
            true,
        ),
        (
            &[
                ("ray.io/cluster", "r"),
                ("scheduling.x-k8s.io/pod-group", "g"),
                ("training.kubeflow.org/job-role", "master"),
            ],
            "Gang/g",
            true,
        ),
        (&[("berth.dev/driver", "true")], "Job/j", true),
    ] {
        let membership =
            record(labels.iter().fold(pod("p").with(owner.clone()), |pod, (key, value)| pod.label(key, value)))
                .shape
                .membership
                .clone();
        assert_eq!((membership.application.as_deref(), membership.is_driver), (Some(application), is_driver));
    }
}
