//! Placements that other schedulers have been reported to get wrong.

use berth_e2e::config::PACK;
use berth_e2e::{Cluster, Outcome, eventually, node, pod, upstream};
use serde_json::{Value, json};

#[test]
fn a_sidecar_counts_towards_its_pods_request() {
    let cluster = Cluster::start();
    cluster.create(node("a").cpu("4100m"));
    let _berth = cluster.berth().start();

    cluster.park(pod("too-big").cpu(4).sidecar("250m"), "1 Insufficient cpu");
    assert_eq!(cluster.place(pod("just-fits").cpu(4).sidecar("100m")), "a");
}

/// Stands in for the kubelets until `replicas` pods exist, all bound and all with `image`.
fn await_rollout(cluster: &Cluster, image: &str, replicas: usize) {
    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    let is_current = |pod: &&Value| pod["spec"]["containers"][0]["image"] == image;
    let is_bound = |pod: &&Value| matches!(Outcome::of(pod), Outcome::Bound(_));
    eventually(&format!("the rollout of {image}"), || {
        let pods = cluster.pods();
        let placed: Vec<_> = pods.iter().filter(is_current).filter(is_bound).collect();
        for &pod in placed.iter().filter(|pod| pod["status"]["phase"] != "Running") {
            cluster.patch_status(pod.clone(), &ready);
        }
        let counts = (placed.len(), pods.len());
        if counts == (replicas, replicas) { Ok(()) } else { Err(counts) }
    });
}

#[test]
fn a_rolling_update_ends_evenly_spread() {
    let cluster = Cluster::start();
    // The scores alone would send every pod to the large node.
    cluster.create(node("a").cpu(64));
    cluster.create(node("b").cpu(4));
    cluster.create(node("c").cpu(4));
    let _controllers = upstream::controllers(&cluster, "deployment,replicaset");
    let _berth = cluster.berth().start();

    let mut web = pod("web").cpu(1).spread("web", "kubernetes.io/hostname").replicated("Deployment", 5);
    web["spec"]["template"]["spec"]["topologySpreadConstraints"][0]["matchLabelKeys"] = json!(["pod-template-hash"]);
    cluster.create(web.clone());
    await_rollout(&cluster, "app", 5);

    for image in ["app:v2", "app:v3", "app:v4"] {
        web["spec"]["template"]["spec"]["containers"][0]["image"] = image.into();
        cluster.patch(web.clone(), &web);
        await_rollout(&cluster, image, 5);
        let mut counts: Vec<_> = cluster.pods_per_node().into_values().collect();
        counts.sort_unstable();
        assert_eq!(counts, [1, 2, 2], "after the rollout of {image}");
    }
}

#[test]
fn the_packing_profile_does_not_spread_a_replica_set() {
    let cluster = Cluster::start();
    for index in 0..300 {
        let zone = format!("z{}", index % 3);
        cluster.create(node(&format!("n{index}")).cpu(8).label("topology.kubernetes.io/zone", &zone));
    }
    let _controllers = upstream::controllers(&cluster, "replicaset");
    let _berth = cluster.berth().start();

    cluster.create(pod("web").scheduler(PACK).cpu(1).replicated("ReplicaSet", 80));
    assert_eq!(cluster.await_bound_count(80).len(), 10);
    cluster.assert_no_overcommit();
}

#[test]
fn packing_keeps_cpu_pods_off_a_node_whose_gpus_need_the_cpu() {
    let cluster = Cluster::start();
    cluster.create(node("gpu").cpu(16).memory("64Gi").gpus(2));
    cluster.create(node("cpu").cpu(16).memory("64Gi"));
    let trainer = |name| pod(name).scheduler(PACK).cpu(8).memory("32Gi").gpus(1);
    cluster.create(trainer("running").on("gpu"));
    let _berth = cluster.berth().start();

    for name in ["web1", "web2", "web3", "web4"] {
        assert_eq!(cluster.place(pod(name).scheduler(PACK).cpu(2).memory("4Gi")), "cpu");
    }
    assert_eq!(cluster.place(trainer("late")), "gpu");
}
