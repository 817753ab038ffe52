//! What Kubernetes 1.34 has on by default.

use std::collections::BTreeSet;

use berth_e2e::config::PACK;
use berth_e2e::devices::{
    CLAIM_CONTROLLER, CLASS, DRIVER, FINALIZER, asking, claim_named, claim_template, devices_of, gpu, gpu_class, gpus,
    holding, resource_claim, results, selectors, slice, whole,
};
use berth_e2e::proxy::{Call, Fault, Proxy};
use berth_e2e::storage::with;
use berth_e2e::{Cluster, Outcome, eventually, items, pod, text, upstream};
use serde_json::{Value, json};

use super::{furnish, with_claim};

fn config(requests: &[&str], origin: &str) -> Value {
    json!({"requests": requests, "opaque": {"driver": DRIVER, "parameters": {"origin": origin}}})
}

fn add_class_config(cluster: &Cluster) {
    cluster.patch(gpu_class(), &json!({"spec": {"config": [{"opaque": config(&[], "class")["opaque"]}]}}));
}

/// Each as `SOURCE ORIGIN`.
fn configs(claim: &Value) -> Vec<String> {
    let all = items(&claim["status"]["allocation"]["devices"]["config"]).iter();
    all.map(|it| format!("{} {}", text(&it["source"]), text(&it["opaque"]["parameters"]["origin"]))).collect()
}

#[test]
fn a_template_selects_by_attributes_in_the_newest_slice() {
    let device = |name, gibibytes, version, product| {
        with(
            gpu(name, gibibytes),
            json!({"attributes": {"driverVersion": {"version": version}, "productName": {"string": product}}}),
        )
    };
    let good = |name| device(name, 80, "550.54.15", "NVIDIA H100");
    let current = [
        device("small", 24, "550.54.15", "NVIDIA H100"),
        device("old-driver", 80, "535.1.0", "NVIDIA H100"),
        device("other-product", 80, "550.54.15", "NVIDIA A100"),
        with(good("broken"), json!({"attributes": {"broken": {"bool": true}}})),
        good("good"),
    ];
    let of_generation = |number: u32, devices: &[Value]| {
        with(
            slice("a", devices.to_vec()),
            json!({"metadata": {"name": format!("a-{number}")}, "spec": {"pool": {"generation": number}}}),
        )
    };
    let cluster = Cluster::start();
    if !furnish(&cluster, [of_generation(2, &current)]) {
        return;
    }
    cluster.create(of_generation(1, &[good("outdated")]));
    add_class_config(&cluster);
    let expressions = [
        format!("device.capacity[{DRIVER:?}].memory.compareTo(quantity('40Gi')) >= 0"),
        format!(
            "cel.bind(gpu, device.attributes[{DRIVER:?}], gpu.driverVersion.isGreaterThan(semver('550.0.0')) && gpu.productName.lowerAscii().matches('h100$') && !has(gpu.broken))"
        ),
    ];
    let asked = asking(json!({"selectors": selectors(&expressions.each_ref().map(String::as_str))}));
    cluster.create(claim_template("gpu", &with(asked, json!({"config": [config(&[], "claim")]}))));
    let _berth = cluster.berth().start();
    let waiting = cluster.park(pod("first").claim_template("gpu"), "resourceclaimtemplate");
    assert_eq!(waiting.reason, "WaitingForClaim");

    let _controller = upstream::controllers(&cluster, CLAIM_CONTROLLER);
    let claim = cluster.await_claim_of("first");
    assert_eq!(
        (devices_of(&claim), configs(&claim)),
        (vec!["a/good".into()], vec!["FromClass class".into(), "FromClaim claim".into()])
    );
    cluster.park(pod("second").claim_template("gpu"), "1 in use, 4 not matching the selectors");
    cluster.create(of_generation(3, &[good("good"), good("new")]));
    assert_eq!(devices_of(&cluster.await_claim_of("second")), ["a/new"]);
    cluster.assert_sound_allocations();
}

#[test]
fn first_available_takes_one_big_gpu_or_else_two_small() {
    let cluster = Cluster::start();
    if !furnish(&cluster, [slice("a", [gpu("s0", 24), gpu("big", 80), gpu("s1", 24), gpu("s2", 24)])]) {
        return;
    }
    add_class_config(&cluster);
    let choice = |name, count: usize, test| {
        let expression = format!("device.capacity[{DRIVER:?}].memory.{test}(quantity('40Gi'))");
        json!({"name": name, "deviceClassName": CLASS, "count": count, "selectors": selectors(&[&expression])})
    };
    let request =
        json!({"name": "gpu", "firstAvailable": [choice("big", 1, "isGreaterThan"), choice("small", 2, "isLessThan")]});
    let asked =
        json!({"requests": [request], "config": [config(&["gpu/big"], "big"), config(&["gpu/small"], "small")]});
    let _berth = cluster.berth().start();
    for (name, count) in [("big", 1), ("small", 2)] {
        cluster.create(with_claim(&cluster, pod(name), &asked));
        let claim = cluster.await_claim_of(name);
        let requests = Vec::from_iter(results(&claim).iter().map(|result| text(&result["request"])));
        assert_eq!(requests, vec![format!("gpu/{name}"); count]);
        assert_eq!(configs(&claim), ["FromClass class".into(), format!("FromClaim {name}")]);
    }
    cluster.park(with_claim(&cluster, pod("third"), &asked), r#"no devices for request "gpu""#);
    cluster.assert_sound_allocations();
}

#[test]
fn pods_that_share_a_claim_share_its_node() {
    let cluster = Cluster::start();
    if !furnish(&cluster, ["a", "b", "c"].map(|node| gpus(node, 2))) {
        return;
    }
    cluster.create(resource_claim("shared", &whole(1)));
    let _berth = cluster.berth().start();
    cluster.create_all(6, |index| pod(&format!("p{index}")).cpu(1).resource_claim("shared"));
    assert_eq!(cluster.await_bound_count(6).len(), 1);
    let claim = cluster.get(claim_named("shared"));
    assert_eq!((results(&claim).len(), items(&claim["status"]["reservedFor"]).len()), (1, 6));
    cluster.assert_sound_allocations();
}

#[test]
fn every_claim_gets_its_own_gpu_though_berth_is_killed_three_times() {
    let cluster = Cluster::start();
    if !furnish(&cluster, (0..30).map(|index| gpus(&format!("n{index}"), 8))) {
        return;
    }
    cluster.create_all(240, |index| with_claim(&cluster, pod(&format!("p{index}")), &whole(1)));
    for name in ["p0", "p239"] {
        cluster.patch(claim_named(name), &json!({"metadata": {"finalizers": [FINALIZER]}}));
    }
    cluster.patch_status(claim_named("p239"), &holding("n7", &["gpu-3"], &[&cluster.get(pod("p239"))]));
    let is_allocated = |claim: &&Value| !results(claim).is_empty();
    let _controller = upstream::controllers(&cluster, CLAIM_CONTROLLER);
    for allocated in [10, 60, 120] {
        let _berth = cluster.berth().spawn();
        eventually("more claims", || {
            Some(cluster.resource_claims().iter().filter(is_allocated).count()).filter(|it| *it >= allocated).ok_or(())
        });
    }
    let _berth = cluster.berth().start();
    cluster.await_bound_count(240);
    assert_eq!(BTreeSet::from_iter(cluster.resource_claims().iter().flat_map(devices_of)).len(), 240);
    assert_eq!(devices_of(&cluster.get(claim_named("p239"))), ["n7/gpu-3"]);
    cluster.assert_sound_allocations();
}

#[test]
fn small_claims_fill_the_node_whose_gpus_are_in_use() {
    let cluster = Cluster::start();
    if !furnish(&cluster, [gpus("a", 8), gpus("b", 8)]) {
        return;
    }
    let holder = cluster.create(with_claim(&cluster, pod("holder").cpu(4).memory("4Gi").on("a"), &whole(4)));
    cluster.patch(claim_named("holder"), &json!({"metadata": {"finalizers": [FINALIZER]}}));
    cluster.patch_status(claim_named("holder"), &holding("a", &["gpu-0", "gpu-1", "gpu-2", "gpu-3"], &[&holder]));
    cluster.create(pod("busy").cpu(5).memory("5Gi").on("b"));
    let _berth = cluster.berth().start();
    let place =
        |name: &str, count| cluster.place(with_claim(&cluster, pod(name).cpu(1).scheduler(PACK), &whole(count)));
    assert_eq!(["p0", "p1", "p2", "p3"].map(|name| place(name, 1)), ["a"; 4]);
    assert_eq!(place("large", 8), "b");
    cluster.assert_sound_allocations();
}

#[test]
fn only_the_lowest_holder_is_evicted_and_its_gpu_comes_when_the_controller_frees_it() {
    let cluster = Cluster::start();
    if !furnish(&cluster, [gpus("a", 2)]) {
        return;
    }
    cluster.create_priorities(&[500, 1000]);
    let _berth = cluster.berth().start();
    cluster.place(with_claim(&cluster, pod("middle").priority(500), &whole(1)));
    cluster.place(with_claim(&cluster, pod("low"), &whole(1)));
    cluster.place(pod("idle"));
    let freed = devices_of(&cluster.get(claim_named("low")));
    cluster.create(with_claim(&cluster, pod("high").priority(1000), &whole(1)));
    eventually("the eviction", || Some(cluster.pod_names()).filter(|names| names.len() == 3).ok_or(()));
    cluster.place(pod("later"));
    assert!(!matches!(cluster.outcome("high"), Outcome::Bound(_)));

    let _controller = upstream::controllers(&cluster, CLAIM_CONTROLLER);
    assert_eq!(devices_of(&cluster.await_claim_of("high")), freed);
    assert_eq!(cluster.pod_names(), ["high", "idle", "later", "middle"]);
    cluster.assert_sound_allocations();
}

#[test]
fn an_allocation_that_lands_late_finds_its_version_gone() {
    let cluster = Cluster::start();
    if !furnish(&cluster, [gpus("a", 1)]) {
        return;
    }
    let proxy = Proxy::start(&cluster);
    let _berth = cluster.berth().kubeconfig(proxy.kubeconfig()).start();
    let is_allocation = |call: &Call| call.path.ends_with("/resourceclaims/first/status");
    let held = proxy.always(is_allocation, Fault::HoldRequest);
    cluster.create(with_claim(&cluster, pod("first"), &whole(1)));
    held.await_hits(1);
    cluster.delete(pod("first"));
    cluster.create(with_claim(&cluster, pod("second"), &whole(1)));
    cluster.await_claim_of("second");
    held.lift();
    cluster.place(pod("later"));
    assert_eq!(devices_of(&cluster.get(claim_named("first"))), [""; 0]);
}
