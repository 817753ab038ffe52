//! A running cluster with one of each thing that the page has to show.

use berth_e2e::devices::{gpu_class, gpus, resource_claim, whole};
use berth_e2e::tenancy::{crd, queue};
use berth_e2e::training::{self, BLOCK, RACK};
use berth_e2e::{Berth, Cluster, Node, node, pod};
use serde_json::json;

use crate::{Report, UI};

fn racked(name: &str, rack: &str) -> Node {
    node(name).gpus(8).label(BLOCK, "east").label(RACK, rack)
}

pub fn start() -> (Cluster, Berth) {
    let cluster = Cluster::start();
    cluster.install(crd("queues"));
    cluster.create_priorities(&[100]);
    let queues = [
        queue("research").namespaces(&[]),
        queue("speech").parent("research").guaranteed("nvidia.com/gpu", 4).max("nvidia.com/gpu", 12),
        queue("vision").parent("research"),
    ];
    let nodes = [
        node("node-10"),
        node("node-2"),
        node("down").cpu(1).with(json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}})),
        node("fenced").taint("dedicated", "NoSchedule"),
        node("shrunk").cpu(1),
        node("crowded").resource("pods", 1),
        node("dra"),
        racked("gpu-1", "r1"),
        racked("gpu-2", "r2"),
    ];
    queues.into_iter().for_each(|it| drop(cluster.create(it)));
    nodes.into_iter().for_each(|it| drop(cluster.create(it)));
    let lingering = json!({"terminationGracePeriodSeconds": 3600});
    let running = [
        pod("web-10").cpu(1).on("node-2"),
        pod("web-2").cpu(2).on("node-2"),
        pod("hog").cpu(2).on("shrunk"),
        pod("only").on("crowded"),
        pod("loader").cpu(8).gpus(1).queue("vision").on("gpu-1"),
        pod("low").cpu(1).gpus(8).queue("speech").on("gpu-2").spec(lingering),
        pod("guest").cpu(1).on("fenced").spec(json!({"tolerations": [{"key": "dedicated", "operator": "Exists"}]})),
    ];
    running.into_iter().for_each(|it| drop(cluster.create(it)));
    [gpu_class(), gpus("dra", 2), resource_claim("one", &whole(1))].into_iter().for_each(|it| drop(cluster.create(it)));

    let berth = cluster.berth().config(&training::config(json!({}))).args(UI).start();
    cluster.place(pod("notebook").resource_claim("one"));
    cluster.create(pod("typo").scheduler("berth-pak"));
    cluster.park(pod("giant").cpu(96), "Insufficient cpu");
    cluster.create_all(3, |index| pod(&format!("train-{index}")).cpu(1).gang("train", 4).queue("vision"));
    cluster.await_waiting("train-2", "3 of");
    cluster.create(pod("urgent").cpu(1).gpus(8).priority(100).queue("speech"));
    cluster.await_event("low", "Preempted");
    cluster.await_object(pod("urgent"), |pod| pod["status"]["nominatedNodeName"] == "gpu-2");
    (cluster, berth)
}

/// Its first panel is the cluster as it stands.
pub fn report(cluster: &Cluster) -> Report {
    let (kubeconfig, config) = (cluster.kubeconfig(), cluster.dir().join("berth.json"));
    Report::of(&["--from-cluster", "--kubeconfig", kubeconfig.to_str().unwrap(), "--config", config.to_str().unwrap()])
}
