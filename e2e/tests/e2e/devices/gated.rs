//! What Kubernetes 1.34 has behind feature gates. One control plane serves all of it, each part on nodes of its own.

use std::collections::BTreeSet;

use berth_e2e::devices::{
    DRIVER, asking, claim_named, devices_of, gpu, gpu_class, gpus, results, share, shareable_gpu, slice, whole,
};
use berth_e2e::storage::with;
use berth_e2e::{Cluster, Pod, node, object, pod, text};
use serde_json::{Value, json};

use super::{furnish, with_claim};

/// Creates the slice and its node, and returns a maker of pods for that node.
fn on_node(cluster: &Cluster, slice: Value) -> impl Fn(&str, &Value) -> Pod {
    let name = text(&slice["spec"]["nodeName"]).to_owned();
    cluster.create(node(&name));
    cluster.create(slice);
    move |own, devices| {
        with_claim(cluster, pod(&format!("{name}-{own}")).node_selector("kubernetes.io/hostname", &name), devices)
    }
}

fn shares_are_rounded_by_the_policy(cluster: &Cluster) {
    let (asker, mut share_ids) = (on_node(cluster, slice("one", [shareable_gpu("gpu")])), BTreeSet::new());
    let steps = [
        ("25Gi", Some("30Gi")),
        ("", None),
        ("1Gi", Some("10Gi")),
        ("41Gi", None),
        ("40Gi", Some("40Gi")),
        ("1Gi", None),
    ];
    for (index, (asked, charged)) in steps.into_iter().enumerate() {
        let pod = asker(&index.to_string(), &if asked.is_empty() { whole(1) } else { share(asked) });
        let Some(charged) = charged else {
            cluster.park(pod, "1 in use");
            continue;
        };
        cluster.create(pod);
        let claim = cluster.await_claim_of(&format!("one-{index}"));
        assert_eq!(results(&claim)[0]["consumedCapacity"], json!({"memory": charged}));
        assert!(share_ids.insert(results(&claim)[0]["shareID"].to_string()));
    }
}

fn a_full_gpu_does_not_hide_the_next(cluster: &Cluster) {
    let asker = on_node(cluster, slice("two", ["x", "y"].map(shareable_gpu)));
    for device in ["x", "y"] {
        cluster.create(asker(device, &share("50Gi")));
        assert_eq!(devices_of(&cluster.await_claim_of(&format!("two-{device}"))), [format!("two/{device}")]);
    }
    cluster.park(asker("third", &share("50Gi")), "2 in use");
}

fn a_rule_taints_a_device(cluster: &Cluster) {
    let spec = json!({"deviceSelector": {"pool": "ruled"}, "taint": {"key": "repair", "effect": "NoSchedule"}});
    let rule = cluster
        .create(with(object("resource.k8s.io/v1alpha3", "DeviceTaintRule", "", "repair"), json!({"spec": spec})));
    let asker = on_node(cluster, gpus("ruled", 2));
    cluster.place(asker("tolerant", &asking(json!({"tolerations": [{"key": "repair", "operator": "Exists"}]}))));
    cluster.park(asker("p", &whole(1)), "2 with an untolerated taint");
    cluster.delete(rule);
    cluster.await_bound("ruled-p");
}

fn a_partition_takes_the_counters_of_the_whole(cluster: &Cluster) {
    let counters = |gibibytes: usize| json!({"memory": {"value": format!("{gibibytes}Gi")}});
    let part = |(name, gibibytes)| {
        with(
            gpu(name, gibibytes),
            json!({"consumesCounters": [{"counterSet": "gpu", "counters": counters(gibibytes)}]}),
        )
    };
    let sets = json!({"spec": {"sharedCounters": [{"name": "gpu", "counters": counters(80)}]}});
    let asker = on_node(cluster, with(slice("parts", [("all", 80), ("low", 40), ("high", 40)].map(part)), sets));
    cluster.place(asker("half", &share("40Gi")));
    cluster.park(asker("all", &share("80Gi")), "1 in use, 2 too small");
}

fn the_bind_waits_for_binding_conditions(cluster: &Cluster) {
    let fields =
        json!({"bindsToNode": true, "bindingConditions": ["Attached"], "bindingFailureConditions": ["Failed"]});
    cluster.create(on_node(cluster, slice("remote", [with(gpu("gpu", 80), fields)]))("p", &whole(1)));
    let report = |name: &str| {
        cluster.await_object(claim_named("remote-p"), |claim| {
            claim["status"]["allocation"]["allocationTimestamp"].is_string() && claim["status"]["devices"].is_null()
        });
        assert!(cluster.get(pod("remote-p"))["spec"]["nodeName"].is_null());
        let condition = json!({"type": name, "status": "True", "reason": name, "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"});
        let entry = json!({"driver": DRIVER, "pool": "remote", "device": "gpu", "conditions": [condition]});
        cluster.patch_status(claim_named("remote-p"), &json!({"devices": [entry]}));
    };
    report("Failed");
    report("Attached");
    cluster.await_bound("remote-p");
}

fn an_extended_resource_gets_a_claim(cluster: &Cluster) {
    cluster.patch(gpu_class(), &json!({"spec": {"extendedResourceName": "nvidia.com/gpu"}}));
    drop(on_node(cluster, gpus("extended", 3)));
    let asker = |name, count| pod(name).cpu(1).gpus(count).node_selector("kubernetes.io/hostname", "extended");
    let stored = cluster.create(asker("classic", 2));
    let claim = cluster.await_claim_of("classic");
    assert_eq!((results(&claim).len(), &claim["metadata"]["generateName"]), (2, &json!("classic-extended-resources-")));
    assert_eq!(claim["metadata"]["ownerReferences"][0]["uid"], stored["metadata"]["uid"]);
    assert_eq!(
        cluster.get(stored)["status"]["extendedResourceClaimStatus"]["requestMappings"][0]["requestName"],
        "container-0-request-1"
    );
    cluster.park(asker("too-many", 2), "Insufficient nvidia.com/gpu");
}

#[test]
fn shares_taints_partitions_binding_conditions_and_extended_resources() {
    let cluster = Cluster::start().is_at_least(34).then(Cluster::with_all_device_features);
    let Some(cluster) = cluster.filter(|cluster| furnish(cluster, [])) else { return };
    let _berth = cluster.berth().start();
    shares_are_rounded_by_the_policy(&cluster);
    a_full_gpu_does_not_hide_the_next(&cluster);
    a_rule_taints_a_device(&cluster);
    a_partition_takes_the_counters_of_the_whole(&cluster);
    the_bind_waits_for_binding_conditions(&cluster);
    an_extended_resource_gets_a_claim(&cluster);
    cluster.assert_sound_allocations();
}
