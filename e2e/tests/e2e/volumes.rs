//! Volumes, with the real volume, StatefulSet and ephemeral controllers. The tests stand in for provisioners.

use berth_e2e::storage::{NO_PROVISIONER, SELECTED_NODE, claim, class, volume, with};
use berth_e2e::{Cluster, Outcome, Process, eventually, node, pod, promptly, text, upstream};
use serde_json::{Value, json};

const DRIVER: &str = "csi.example";

fn start(nodes: &[&str]) -> (Cluster, Process) {
    let cluster = Cluster::start();
    nodes.iter().for_each(|name| drop(cluster.create(node(name))));
    let controllers = upstream::controllers(&cluster, "persistentvolume-binder,statefulset,ephemeral-volume");
    (cluster, controllers)
}

/// The node that berth selects for a claim, once it is another than `other_than`.
fn await_selected(cluster: &Cluster, name: &str, other_than: &str) -> String {
    let selected = |claim: &Value| text(&claim["metadata"]["annotations"][SELECTED_NODE]).to_owned();
    selected(&cluster.await_object(claim(name, "", 0), |claim| !["", other_than].contains(&&*selected(claim))))
}

fn provision(cluster: &Cluster, name: &str, node: &str) {
    let uid = &cluster.get(claim(name, "", 0))["metadata"]["uid"];
    let owner = json!({"spec": {"claimRef": {"namespace": "default", "name": name, "uid": uid}}});
    cluster.create(with(volume(&format!("pv-{name}"), "dynamic", 1, node), owner));
}

/// Stands in for the kubelets until three pods run `image`. Gives their nodes.
fn await_set(cluster: &Cluster, image: &str) -> Vec<String> {
    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    eventually(&format!("three pods of {image}"), || {
        let mut nodes = Vec::new();
        for pod in cluster.pods().into_iter().filter(|pod| pod["spec"]["containers"][0]["image"] == image) {
            if let Outcome::Bound(node) = Outcome::of(&pod) {
                cluster.patch_status(pod, &ready);
                nodes.push(node);
            }
        }
        if nodes.len() == 3 { Ok(nodes) } else { Err(nodes) }
    })
}

#[test]
fn a_stateful_set_gets_local_volumes_and_keeps_them_through_a_rolling_update() {
    let (cluster, _controllers) = start(&["a", "b", "c", "diskless"]);
    cluster.create(class("local", NO_PROVISIONER));
    for (name, gib, node) in
        [("a-tiny", 1, "a"), ("a-fit", 5, "a"), ("a-huge", 50, "a"), ("b-fit", 5, "b"), ("c-fit", 5, "c")]
    {
        cluster.create(volume(name, "local", gib, node));
    }
    let _berth = cluster.berth().start();
    let mut set = pod("db").cpu(1).repels("db").replicated("StatefulSet", 3);
    set["spec"]["volumeClaimTemplates"] = json!([claim("data", "local", 2)]);
    cluster.create(set.clone());

    let homes = await_set(&cluster, "app");
    for (index, node) in homes.iter().enumerate() {
        let bound = cluster.get(claim(&format!("data-db-{index}"), "", 0));
        assert_eq!(bound["spec"]["volumeName"], format!("{node}-fit"));
    }
    assert_eq!(
        cluster.get(volume("a-fit", "", 0, ""))["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"],
        "yes"
    );

    set["spec"]["template"]["spec"]["containers"][0]["image"] = "app:2".into();
    cluster.patch(set.clone(), &json!({"spec": {"template": set["spec"]["template"]}}));
    assert_eq!(await_set(&cluster, "app:2"), homes);
}

#[test]
fn a_provisioners_refusal_sends_the_pod_elsewhere_and_others_go_ahead_meanwhile() {
    let (cluster, _controllers) = start(&["a", "b"]);
    cluster.create(class("dynamic", DRIVER));
    cluster.create(claim("data", "dynamic", 1));
    let _berth = cluster.berth().start();

    cluster.create(pod("db").cpu(8).claim("data"));
    let first = await_selected(&cluster, "data", "");
    assert_ne!(promptly("a pod with no volume", || cluster.place(pod("web").cpu(1))), first);
    cluster.delete(pod("web"));
    cluster.patch(claim("data", "", 0), &json!({"metadata": {"annotations": {SELECTED_NODE: null}}}));

    let second = await_selected(&cluster, "data", &first);
    cluster.await_waiting("db", "waiting for a volume");
    assert_eq!(cluster.place(pod("heir").cpu(8)), first);
    provision(&cluster, "data", &second);
    assert_eq!(cluster.await_bound("db"), second);
}

#[test]
fn a_timeout_sends_the_pod_elsewhere() {
    let (cluster, _controllers) = start(&["a", "b"]);
    cluster.create(class("dynamic", DRIVER));
    cluster.create(claim("data", "dynamic", 1));
    let args = json!([{"name": "VolumeBinding", "args": {"bindTimeoutSeconds": 3}}]);
    let profile = json!({"schedulerName": "berth-spread", "pluginConfig": args});
    let _berth = cluster.berth().config(&berth_e2e::config::with_profiles(&[profile])).start();

    cluster.create(pod("db").claim("data"));
    let second = await_selected(&cluster, "data", &await_selected(&cluster, "data", ""));
    provision(&cluster, "data", &second);
    assert_eq!(cluster.await_bound("db"), second);
}

#[test]
fn a_generic_ephemeral_volume_is_provisioned_and_a_namesakes_claim_is_not_used() {
    let (cluster, _controllers) = start(&["a"]);
    cluster.create(class("dynamic", DRIVER));
    cluster.create(claim("squatted-scratch", "dynamic", 1));
    let _berth = cluster.berth().start();
    let template = json!({"volumeClaimTemplate": {"spec": claim("", "dynamic", 1)["spec"]}});
    let scratch = json!({"volumes": [{"name": "scratch", "ephemeral": template}]});

    cluster.create(pod("job").spec(scratch.clone()));
    provision(&cluster, "job-scratch", &await_selected(&cluster, "job-scratch", ""));
    assert_eq!(cluster.await_bound("job"), "a");
    cluster.park(pod("squatted").spec(scratch), "was not created for pod default/squatted");
}

#[test]
fn each_thing_that_a_pod_lacks_wakes_it_when_it_comes() {
    let (cluster, _controllers) = start(&["a"]);
    let _berth = cluster.berth().start();
    cluster.park(pod("db").claim("data"), r#"persistentvolumeclaim "data" not found"#);
    promptly("the whole chain", || {
        cluster.create(claim("data", "local", 1));
        cluster.await_waiting("db", "unbound immediate");
        cluster.create(class("local", NO_PROVISIONER));
        cluster.await_waiting("db", "didn't find available persistent volumes");
    });
    cluster.create(volume("disk", "local", 1, "a"));
    assert_eq!(cluster.await_bound("db"), "a");
}

#[test]
fn the_attach_limit_holds_while_the_driver_restarts_and_a_waiting_pod_shows_its_node() {
    let (cluster, _controllers) = start(&["a"]);
    let csi_node =
        |drivers: Value| berth_e2e::storage::other("CSINode", "", "a", json!({"spec": {"drivers": drivers}}));
    let installed = csi_node(json!([{"name": DRIVER, "nodeID": "a", "allocatable": {"count": 1}}]));
    for object in
        [installed.clone(), class("dynamic", DRIVER), claim("first", "dynamic", 1), claim("second", "dynamic", 1)]
    {
        cluster.create(object);
    }
    let _berth = cluster.berth().start();
    cluster.create(pod("first").claim("first"));
    cluster.await_object(pod("first"), |pod| pod["status"]["nominatedNodeName"] == "a");
    cluster.park(pod("second").claim("second"), "exceed max volume count");

    cluster.patch(installed.clone(), &csi_node(json!([])));
    crate::allow_time_to_err();
    cluster.patch(installed.clone(), &installed);
    assert_eq!(cluster.get(claim("second", "", 0))["metadata"]["annotations"][SELECTED_NODE], Value::Null);
    cluster.delete(pod("first"));
    assert_eq!(await_selected(&cluster, "second", ""), "a");
}
