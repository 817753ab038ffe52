//! Surge moves of a Deployment with one replica, and the other writes that moves make.

use berth_e2e::config::PACK;
use berth_e2e::kubelets::{Kubelets, app, is_ready};
use berth_e2e::proxy::{Call, Fault, Proxy};
use berth_e2e::storage::with;
use berth_e2e::{Cluster, Pod, Process, Signal, budget, eventually, node, object, pod, text, upstream};
use serde_json::{Value, json};

use super::{CONTROLLERS, moving};
use crate::allow_time_to_err;

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// The pods of the Deployment `web` are on the node `old`, and would fit on the node `kept`.
struct Scene {
    kubelets: Kubelets,
    _controllers: Process,
    cluster: Cluster,
}

fn web() -> Pod {
    pod("web").scheduler(PACK).cpu(1).annotation("berth.dev/move", "surge")
}

fn is_detached(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["berth.dev/surged-from"].is_string()
}

impl Scene {
    fn new(replicas: usize, budget_spec: &Value) -> Self {
        let cluster = Cluster::start();
        let (kubelets, controllers) = (Kubelets::start(&cluster), upstream::controllers(&cluster, CONTROLLERS));
        cluster.create_all(2, |index| node(["old", "kept"][index]));
        cluster.create(pod("bare").cpu(1).on("kept"));
        cluster.create(web().replicated("Deployment", replicas));
        cluster.create(berth_e2e::random::pruned(with(budget("web", 1), json!({"spec": budget_spec}))));
        let scene = Self { kubelets, _controllers: controllers, cluster };
        for pod in scene.await_web(|pods| pods.len() == replicas) {
            scene.cluster.bind(text(&pod["metadata"]["name"]), "old");
        }
        scene.await_web(|pods| pods.iter().all(is_ready));
        scene.kubelets.start_over();
        scene
    }

    #[track_caller]
    fn await_web(&self, check: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        eventually("the pods of web", || {
            let pods = Vec::from_iter(self.kubelets.history().pods.values().filter(|pod| app(pod) == "web").cloned());
            if check(&pods) { Ok(pods) } else { Err(json!(pods).to_string()) }
        })
    }

    /// Waits until the Deployment has one pod, which it owns, and gives that pod's node.
    #[track_caller]
    fn await_end(&self, node: &str) {
        let is_owned = |pod: &Value| !is_detached(pod) && pod["metadata"]["ownerReferences"][0]["kind"] == "ReplicaSet";
        self.await_web(
            |pods| matches!(pods, [only] if is_ready(only) && is_owned(only) && only["spec"]["nodeName"] == node),
        );
        assert_eq!(self.kubelets.history().fewest_ready["web"], 1);
        assert_eq!(self.cluster.get(web().replicated("Deployment", 1))["metadata"]["generation"], 1);
    }
}

fn budgets() -> [Value; 2] {
    [json!({"minAvailable": 1}), json!({"minAvailable": null, "maxUnavailable": 0})]
}

#[test]
fn a_lone_replica_is_moved_with_no_downtime_under_either_kind_of_budget() {
    for spec in budgets() {
        let scene = Scene::new(1, &spec);
        let berth = scene.cluster.berth().config(&moving(json!({}))).start();
        scene.await_end("kept");
        berth.await_metric(r#"berth_moves_total{method="surge"}"#, 1);
        let log = scene.cluster.get(object("v1", "ConfigMap", "default", "berth-moves"));
        assert!(text(&log["data"]["moves.json"]).ends_with(":1}}"), "{log}");
    }
}

#[test]
fn a_leader_that_is_killed_at_any_step_leaves_a_move_that_the_next_one_finishes() {
    let is_detach: fn(&Call) -> bool = |call| String::from_utf8_lossy(&call.body).contains("surged-from");
    let is_eviction: fn(&Call) -> bool = |call| call.path.ends_with("/eviction");
    let steps =
        [is_detach, Call::is_bind, is_eviction].map(|step| [(step, Fault::HoldRequest), (step, Fault::HoldReply)]);
    for ((step, fault), spec) in steps.concat().into_iter().zip(budgets().into_iter().cycle()) {
        let scene = Scene::new(1, &spec);
        let (proxy, config) = (Proxy::start(&scene.cluster), moving(json!({})));
        let held = proxy.once(step, fault);
        let first = scene.cluster.berth().kubeconfig(proxy.kubeconfig()).config(&config).start();
        held.await_hits(1);
        first.signal(Signal::KILL);
        let _second = scene.cluster.berth().config(&config).start();
        scene.await_end("kept");
        // The request of the dead leader arrives after all.
        held.lift();
        scene.await_end("kept");
    }
}

#[test]
fn a_move_whose_replacement_is_not_ready_is_undone_by_the_next_leader_and_at_a_shutdown() {
    for signal in [Signal::KILL, Signal::TERM] {
        let scene = Scene::new(1, &json!({}));
        scene.kubelets.pause(true);
        let mut first = scene.cluster.berth().config(&moving(json!({}))).start();
        scene.await_web(|pods| pods.len() == 2 && pods.iter().all(|pod| pod["spec"]["nodeName"].is_string()));
        first.signal(signal);
        first.await_exit();
        let config = moving(json!({"dryRun": true, "moveTimeout": "1s"}));
        let _second = (signal == Signal::KILL).then(|| scene.cluster.berth().config(&config).start());
        scene.await_end("old");
    }
}

#[test]
fn the_old_pod_does_not_outlive_a_deployment_that_is_deleted_in_mid_move() {
    let scene = Scene::new(1, &json!({}));
    scene.kubelets.pause(true);
    let _berth = scene.cluster.berth().config(&moving(json!({}))).start();
    let pods = scene.await_web(|pods| pods.len() == 2 && pods.iter().any(is_detached));
    let set = pods.iter().find_map(|pod| pod["metadata"]["annotations"]["berth.dev/surged-from"].as_str()).unwrap();
    // No garbage collector runs here.
    scene.cluster.delete(web().replicated("Deployment", 1));
    scene.cluster.delete(object("apps/v1", "ReplicaSet", "default", set));
    scene.await_web(|pods| !pods.iter().any(is_detached));
}

#[test]
fn deletion_costs_follow_the_surplus_nodes_and_leave_a_users_value_alone() {
    let scene = Scene::new(2, &json!({}));
    let own = pod(text(&scene.await_web(|_| true)[0]["metadata"]["name"]));
    scene.cluster.patch(own.clone(), &json!({"metadata": {"annotations": {DELETION_COST: "7"}}}));
    let costs_are = |expected: [&'static str; 2]| {
        move |pods: &[Value]| {
            let mut costs = Vec::from_iter(pods.iter().map(|pod| text(&pod["metadata"]["annotations"][DELETION_COST])));
            costs.sort_unstable();
            costs == expected
        }
    };
    let _berth = scene.cluster.berth().config(&moving(json!({"dryRun": true, "deletionCost": true}))).start();
    scene.await_web(costs_are(["-1", "7"]));
    scene.cluster.await_event("old", "WouldEmpty");

    scene.cluster.create(pod("pins-the-node").on("old"));
    scene.await_web(costs_are(["", "7"]));
    allow_time_to_err();
    assert!(scene.kubelets.history().gone.is_empty());
}
