//! Any change that could make a waiting pod fit wakes it.

use berth_e2e::config::{SPREAD, with_profiles};
use berth_e2e::{Cluster, Node, Pod, namespace, node, object, pod, promptly};
use serde_json::{Value, json};

const ZONE: &str = "topology.kubernetes.io/zone";

/// A pod that can only use the nodes of one scenario.
fn waiter(scenario: &str) -> Pod {
    pod(scenario).node_selector("scenario", scenario)
}

fn stage(scenario: &str) -> Node {
    node(scenario).label("scenario", scenario)
}

/// Parks `pod` for the reason `why`, then makes `change`, after which it must be bound at once.
#[track_caller]
fn assert_woken<T>(cluster: &Cluster, pod: Pod, why: &str, change: impl FnOnce() -> T) {
    let pod = cluster.create(pod);
    let name = berth_e2e::text(&pod["metadata"]["name"]);
    cluster.await_waiting(name, why);
    change();
    promptly(&format!("waking {name}"), || cluster.await_bound(name));
    cluster.delete(pod);
}

fn labels(labels: &Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

#[test]
fn deleting_a_pod_wakes_the_one_that_it_repelled() {
    let cluster = Cluster::start();
    cluster.create(node("only"));
    cluster.create(pod("hermit").repels("x").on("only"));
    let _berth = cluster.berth().start();

    let why = "1 node(s) didn't satisfy existing pods anti-affinity rules";
    assert_woken(&cluster, pod("repelled").label("app", "x"), why, || cluster.delete(pod("hermit")));
}

#[test]
fn changes_to_nodes_wake_pods() {
    let cluster = &Cluster::start();
    cluster.create(stage("uncordon").cordoned());
    cluster.create(stage("untaint").taint("dedicated", "NoSchedule"));
    cluster.create(stage("grow").cpu(1));
    cluster.create(node("label"));
    // The second zone is empty and unusable, so it keeps the minimum at zero until its node goes.
    cluster.create(stage("shrink").label(ZONE, "z1"));
    cluster.create(node("unusable").label("scenario", "shrink").label(ZONE, "z2").cordoned());
    cluster.create(pod("peer").label("app", "s").on("shrink"));
    let _berth = cluster.berth().start();

    assert_woken(cluster, waiter("join"), "node affinity/selector", || cluster.create(stage("join")));
    assert_woken(cluster, waiter("uncordon"), "were unschedulable", || {
        cluster.patch(node("uncordon"), &json!({"spec": {"unschedulable": false}}))
    });
    assert_woken(cluster, waiter("untaint"), "untolerated taint", || {
        cluster.patch(node("untaint"), &json!({"spec": {"taints": null}}))
    });
    assert_woken(cluster, waiter("grow").cpu(2), "Insufficient cpu", || {
        cluster.patch_status(node("grow"), &json!({"allocatable": {"cpu": "2"}}))
    });
    assert_woken(cluster, waiter("label"), "node affinity/selector", || {
        cluster.patch(node("label"), &labels(&json!({"scenario": "label"})))
    });
    assert_woken(cluster, waiter("shrink").spread("s", ZONE), "topology spread", || cluster.delete(node("unusable")));
}

#[test]
fn freed_room_wakes_pods() {
    let cluster = &Cluster::start();
    for scenario in ["delete", "finish", "resize", "port"] {
        cluster.create(stage(scenario).cpu(4));
        cluster.create(pod(&format!("{scenario}-hog")).cpu(4).host_port(80).on(scenario));
    }
    let _berth = cluster.berth().start();

    assert_woken(cluster, waiter("delete").cpu(1), "Insufficient cpu", || cluster.delete(pod("delete-hog")));
    assert_woken(cluster, waiter("finish").cpu(1), "Insufficient cpu", || {
        cluster.patch_status(pod("finish-hog"), &json!({"phase": "Succeeded"}))
    });
    if cluster.is_at_least(33) {
        assert_woken(cluster, waiter("resize").cpu(1), "Insufficient cpu", || {
            cluster.resize(pod("resize-hog"), &json!({"cpu": "3"}))
        });
    }
    assert_woken(cluster, waiter("port").host_port(80), "free ports", || cluster.delete(pod("port-hog")));
}

#[test]
fn changes_to_other_pods_and_their_namespaces_wake_pods() {
    let cluster = &Cluster::start();
    for scenario in ["arrive", "placed", "relabel", "namespace"] {
        cluster.create(stage(scenario));
    }
    cluster.create(pod("rival").label("app", "rival").on("relabel"));
    cluster.create(namespace("other", &json!({})));
    cluster.create(pod("db").namespace("other").label("app", "db").on("namespace"));
    cluster.create(stage("terminate").label(ZONE, "z1"));
    cluster.create(node("unusable").label("scenario", "terminate").label(ZONE, "z2").cordoned());
    cluster.create(pod("peer").label("app", "s").on("terminate"));
    let _berth = cluster.berth().start();

    assert_woken(cluster, waiter("arrive").beside("cache", &json!({})), "pod affinity rules", || {
        cluster.create(pod("cache").label("app", "cache").on("arrive"))
    });
    assert_woken(cluster, waiter("placed").beside("queue", &json!({})), "pod affinity rules", || {
        cluster.create(pod("queue").label("app", "queue").node_selector("scenario", "placed"))
    });
    assert_woken(cluster, waiter("relabel").repels("rival"), "pod anti-affinity rules", || {
        cluster.patch(pod("rival"), &labels(&json!({"app": "friend"})))
    });
    let team = json!({"team": "ads"});
    assert_woken(cluster, waiter("namespace").beside("db", &team), "pod affinity rules", || {
        cluster.patch(namespace("other", &team), &labels(&team))
    });
    assert_woken(cluster, waiter("terminate").spread("s", ZONE), "topology spread", || cluster.terminate(pod("peer")));
}

#[test]
fn changes_to_the_waiting_pod_wake_it() {
    let cluster = &Cluster::start();
    cluster.create(stage("tolerate").taint("dedicated", "NoSchedule"));
    cluster.create(stage("relabel"));
    cluster.create(stage("resize").cpu(4));
    cluster.create(pod("hermit").repels("x").on("relabel"));
    let _berth = cluster.berth().start();

    assert_woken(cluster, waiter("tolerate"), "untolerated taint", || {
        let mut pod = cluster.get(pod("tolerate"));
        let tolerations = pod["spec"]["tolerations"].as_array_mut().expect("the default tolerations");
        tolerations.push(json!({"key": "dedicated", "operator": "Exists"}));
        cluster.patch(pod.clone(), &json!({"spec": {"tolerations": pod["spec"]["tolerations"]}}))
    });
    assert_woken(cluster, waiter("relabel").label("app", "x"), "existing pods anti-affinity", || {
        cluster.patch(pod("relabel"), &labels(&json!({"app": "y"})))
    });
    if cluster.is_at_least(33) {
        assert_woken(cluster, waiter("resize").cpu(5), "Insufficient cpu", || {
            cluster.resize(pod("resize"), &json!({"cpu": "4"}))
        });
    }
}

#[test]
fn deleting_a_service_wakes_the_pods_that_it_put_under_default_spreading() {
    let cluster = Cluster::start();
    cluster.create(node("zoneless"));
    let mut service = object("v1", "Service", "default", "web");
    service["spec"] = json!({"clusterIP": "None", "selector": {"app": "web"}});
    cluster.create(service.clone());
    let by_zone = json!({"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
    let args = json!({"defaultingType": "List", "defaultConstraints": [by_zone]});
    let profile = json!({"schedulerName": SPREAD, "pluginConfig": [{"name": "PodTopologySpread", "args": args}]});
    let _berth = cluster.berth().config(&with_profiles(&[profile])).start();

    assert_woken(&cluster, pod("web").label("app", "web"), "missing required label", || cluster.delete(service));
}
