//! Room that is reserved for pods that have waited long: who gets it, who has to respect it, and when it ends.

use berth_e2e::{Pod, node, pod, tenancy::queue};
use serde_json::json;

use super::{
    guarantees::{GPU, gang, gpu_cluster},
    rig::{Rig, copies},
};

fn of_a_deployment(pod: Pod) -> Pod {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "controller": true});
    pod.with(json!({"metadata": {"ownerReferences": [owner]}}))
}

#[test]
fn a_reservation_never_counts_on_a_services_pod_ending() {
    let mut rig = gpu_cluster(4, [queue("web").guaranteed(GPU, 1), queue("big"), queue("other").weight(10)]);
    rig.create(of_a_deployment(pod("web").queue("web").gpus(1)));
    rig.create_all(gang("g", 4, "big"));
    rig.wait(400.0);
    rig.create_all([pod("other").queue("other").gpus(8), pod("own").queue("big").gpus(8)]);
    assert_eq!([rig.bound("other"), rig.bound("own")], [1, 1]);
}

#[test]
fn a_reservation_holds_no_room_against_a_queue_below_its_entitlement() {
    let mut rig = gpu_cluster(4, [queue("job").guaranteed(GPU, 1), queue("big"), queue("other")]);
    rig.create(pod("job").queue("job").gpus(1));
    rig.create_all(gang("g", 4, "big"));
    rig.wait(400.0);
    rig.create_all(copies(3, "other", |pod| pod.queue("other").gpus(8)));
    rig.create(pod("own").queue("big").gpus(8));
    assert_eq!([rig.bound("other"), rig.bound("own"), rig.victims().len()], [1, 0, 0]);
}

#[test]
fn a_gang_in_another_pool_gets_its_own_reservation() {
    let mut rig = Rig::unthrottled();
    for pool in ["x", "y"] {
        let in_pool = |pod: Pod| pod.node_selector("berth.dev/pool", pool);
        rig.create_all((0..2).map(|index| node(&format!("{pool}{index}")).gpus(8).label("berth.dev/pool", pool)));
        rig.create(in_pool(pod(&format!("job-{pool}")).gpus(1)));
        rig.create_all(gang(&format!("gang-{pool}"), 2, "default").into_iter().map(in_pool));
    }
    rig.wait(310.0);
    rig.create_all(copies(2, "late", |pod| pod.gpus(1)));
    assert_eq!(rig.bound("late"), 0);
    ["job-y", "job-x"].into_iter().for_each(|name| rig.delete(pod(name)));
    assert_eq!(rig.bound("gang"), 4);
}

#[test]
fn a_pod_that_a_reservation_keeps_out_names_its_owner() {
    let mut rig = gpu_cluster(2, []);
    rig.create(pod("job").gpus(1));
    rig.create_all(gang("training", 2, "default"));
    rig.wait(310.0);
    rig.create(pod("late").gpus(8));
    rig.assert_waits("late", "Unschedulable", "reserved for the gang default/training");
}

#[test]
fn a_lone_large_pod_is_not_starved_by_a_stream_of_small_ones() {
    let mut rig = gpu_cluster(1, []);
    rig.create_all(copies(40, "small", |pod| pod.gpus(1)));
    rig.create(pod("large").gpus(8));
    let mut minutes = 0;
    while rig.bound("large") == 0 {
        rig.wait(60.0);
        let oldest = rig.binds()[minutes].clone();
        rig.delete(pod(oldest.trim_end_matches(" n0")));
        rig.create(pod(&format!("small-late{minutes}")).gpus(1));
        minutes += 1;
        assert!(minutes < 60, "it starves");
    }
    assert!(rig.victims().is_empty());
}

#[test]
fn a_reservation_ends_and_the_next_one_lasts_longer() {
    let mut rig = gpu_cluster(2, []);
    rig.create(pod("endless").gpus(1));
    rig.create_all(gang("g", 2, "default"));
    rig.wait(310.0);
    for (name, hours) in [("first", 1.0), ("second", 2.0)] {
        rig.create(pod(name).gpus(1));
        rig.wait(hours * 3600.0 - 30.0);
        assert_eq!(rig.bound(name), 0);
        rig.wait(40.0);
        assert_eq!(rig.bound(name), 1);
        rig.wait(300.0);
    }
}

#[test]
fn nobody_is_evicted_to_make_room_for_a_starving_pod_beside_the_claimant() {
    let mut rig = gpu_cluster(1, [queue("a"), queue("b")]);
    rig.create_all(copies(8, "a", |pod| pod.queue("a").gpus(1)));
    rig.create(pod("large").queue("b").gpus(5));
    rig.wait(310.0);
    rig.assert_waits("large", "Unschedulable", "is being kept for the pod");
    rig.create(pod("small").queue("b").gpus(1));
    assert_eq!((rig.bound("small"), rig.victims().len()), (1, 1));
}
