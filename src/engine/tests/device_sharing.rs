//! Devices in packing, preemption, gangs, queues, the market and moves.

use berth_e2e::{
    Pod,
    config::{PACK, consolidating, unthrottled},
    devices::{CLASS_RESOURCE, claim_template, gpu_class, gpus, resource_claim, share, shareable_gpu, slice, whole},
    node, pod,
    tenancy::{bid, buyer, market, queue},
};
use serde_json::json;

use super::{
    controllers::replica_set,
    devices::{backing_class, cluster},
    moves::pods_per_node,
    rig::{Rig, built_in, copies},
};
use crate::fixtures;

fn with_template(mut rig: Rig) -> Rig {
    rig.create(claim_template("one", &whole(1)));
    rig
}

fn one_gpu(pod: Pod) -> Pod {
    pod.claim_template("one")
}

#[test]
fn tight_pack_fills_shared_devices_before_it_opens_others() {
    let mut rig = cluster(["a", "b"].map(|node| slice(node, ["x", "y"].map(shareable_gpu))));
    for (index, memory) in ["50Gi", "50Gi", "60Gi", "30Gi", "20Gi", "30Gi", "80Gi"].into_iter().enumerate() {
        rig.claim(pod(&format!("p{index}")).cpu("100m").scheduler(PACK), &share(memory));
    }
    assert_eq!((rig.bound("p"), rig.allocation_faults()), (7, vec![]));
}

#[test]
fn tight_pack_leaves_idle_gpus_the_cpu_that_their_pods_need() {
    let mut rig = Rig::unthrottled();
    rig.create_all([node("a").cpu(16).gpus(4), node("b").cpu(32).gpus(4)]);
    rig.create_all(["a", "b"].map(|node| pod(node).cpu(4).gpus(1).on(node)));
    rig.create(pod("hungry").cpu(12).gpus(1).scheduler(PACK));
    rig.create_all(copies(5, "usual", |pod| pod.cpu(4).gpus(1).scheduler(PACK)));
    assert_eq!((rig.node_of("hungry"), rig.bound("usual")), ("b".into(), 5));
}

#[test]
fn a_preemptor_evicts_one_holder_and_waits_for_its_claim_even_across_a_failover() {
    let mut rig = with_template(cluster([gpus("a", 2), gpus("b", 1)]));
    rig.create_all(copies(3, "low", one_gpu));
    rig.create(pod("idle").on("a"));
    rig.has_controllers = false;
    rig.claim(pod("high").priority(10), &whole(1));
    let nominated = rig.nomination("high").unwrap().to_owned();
    rig.claim(pod("late"), &whole(1));
    rig.wait(30.0);
    rig.fail_over(fixtures::config(&built_in()));
    rig.wait(60.0);
    assert!(matches!(rig.victims()[..], [only] if only.starts_with("low")), "{:?}", rig.victims());
    assert_eq!(rig.bound("high"), 0);

    rig.has_controllers = true;
    rig.wait(0.0);
    assert_eq!((rig.node_of("high"), rig.bound("late"), rig.victims().len()), (nominated, 0, 1));
}

#[test]
fn a_shared_claim_is_freed_only_with_all_its_pods() {
    let mut rig = cluster([gpus("a", 1)]);
    rig.create(resource_claim("shared", &whole(1)));
    rig.create_all(
        [("low", 0), ("middle", 20)].map(|(name, priority)| pod(name).priority(priority).resource_claim("shared")),
    );
    rig.claim(pod("ten").priority(10), &whole(1));
    assert_eq!(rig.victims(), [""; 0]);
    rig.claim(pod("thirty").priority(30), &whole(1));
    assert_eq!((rig.victims(), rig.bound("thirty")), (vec!["low", "middle"], 1));
}

#[test]
fn only_as_many_shares_are_evicted_as_are_needed() {
    let mut rig = cluster([slice("a", ["x", "y"].map(shareable_gpu))]);
    (0..8).for_each(|index| rig.claim(pod(&format!("low{index}")), &share("20Gi")));
    rig.claim(pod("high").priority(10), &share("40Gi"));
    assert_eq!((rig.victims().len(), rig.bound("high"), rig.allocation_faults()), (2, 1, vec![]));
}

#[test]
fn a_gang_gets_all_its_devices_or_writes_no_claim() {
    let mut rig = with_template(cluster([gpus("a", 2), gpus("b", 2)]));
    rig.create(one_gpu(pod("low")));
    rig.create_all(copies(4, "equal", |pod| one_gpu(pod).gang("equal", 4)));
    rig.assert_waits("equal0", "Unschedulable", "needs room for 4 more members at once, and there is room for 3");
    assert!((0..4).all(|index| rig.claim_of(&format!("equal{index}"))["status"].is_null()));
    rig.create_all(copies(4, "high", |pod| one_gpu(pod).gang("high", 4).priority(10)));
    assert_eq!((rig.victims(), rig.bound("high"), rig.allocation_faults()), (vec!["low"], 4, vec![]));
}

#[test]
fn a_queue_limits_a_class_however_its_devices_are_asked_for() {
    let mut rig = cluster([slice("a", ["w", "x", "y", "z"].map(shareable_gpu))]);
    rig.create_all([backing_class(), queue("team").max(CLASS_RESOURCE, 2).into()]);
    rig.create(pod("extended").queue("team").gpus(1));
    ["half", "other-half", "more"].into_iter().for_each(|name| rig.claim(pod(name).queue("team"), &share("40Gi")));
    rig.assert_waits("more", "QueueLimit", CLASS_RESOURCE);
    assert_eq!(rig.report("team")["pools"]["default"]["used"][CLASS_RESOURCE], "2");
    rig.delete(pod("half"));
    assert_eq!(rig.bound("more"), 1);
}

#[test]
fn a_gang_that_shares_a_claim_is_charged_for_it_once() {
    let mut rig = cluster([gpus("a", 4)]);
    rig.create_all([queue("team").max(CLASS_RESOURCE, 2).into(), resource_claim("shared", &whole(2))]);
    rig.create_all(copies(3, "p", |pod| pod.queue("team").gang("g", 3).resource_claim("shared")));
    assert_eq!((rig.bound("p"), &rig.report("team")["pools"]["default"]["used"][CLASS_RESOURCE]), (3, &json!("2")));
}

#[test]
fn a_queue_takes_back_the_devices_that_it_is_guaranteed() {
    let mut rig = with_template(cluster([gpus("a", 4)]));
    rig.create_all([queue("owner").guaranteed(CLASS_RESOURCE, 3), queue("borrower")]);
    rig.create_all(copies(4, "borrowed", |pod| one_gpu(pod).queue("borrower")));
    rig.create_all(copies(4, "own", |pod| one_gpu(pod).queue("owner")));
    rig.wait(60.0);
    assert_eq!((rig.bound("own"), rig.bound("borrowed"), rig.victims().len()), (3, 1, 3));
}

#[test]
fn a_market_sells_the_devices_of_a_class() {
    let mut rig = with_template(cluster([gpus("a", 4)]));
    rig.create(market("market", "1h", "0s").spec(json!({"market": {"slot": {"cpu": null, CLASS_RESOURCE: "1"}}})));
    for (name, rate) in [("poor", "1"), ("rich", "3")] {
        rig.create_all([buyer(name, "1000").into(), bid("default", name, rate)]);
        rig.create_all(copies(4, name, |pod| one_gpu(pod).queue(name)));
    }
    rig.wait(60.0);
    assert_eq!((rig.bound("poor"), rig.bound("rich")), (1, 3));
}

#[test]
fn a_pod_is_moved_only_to_a_node_that_has_a_device_for_it() {
    let mut rig = with_template(cluster([gpus("a", 1), gpus("b", 1), gpus("c", 2)]));
    let on_own_node = |pod: Pod| one_gpu(pod.cpu(1)).scheduler(berth_e2e::config::SPREAD);
    rig.create(replica_set("web", 3, on_own_node));
    rig.create_all([gpu_class(), node("plain").into(), pod("bare").cpu(1).on("plain").into()]);
    assert_eq!(pods_per_node(&rig, "web").len(), 3);
    let profile = consolidating(berth_e2e::config::SPREAD, &json!({"dryRun": false, "settleSeconds": 1}));
    rig.fail_over(fixtures::config(&unthrottled(&[profile])));
    rig.wait(600.0);
    assert_eq!(
        (pods_per_node(&rig, "web").get("c"), rig.victims().len(), rig.allocation_faults()),
        (Some(&2), 1, vec![])
    );
}
