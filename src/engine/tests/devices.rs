//! Which devices a claim gets, and what a pod is told when it gets none.

use berth_e2e::{
    Pod,
    config::{SPREAD, spreading, unthrottled},
    devices::{
        API, CLASS, DRIVER, allocation_faults, asking, claim_named, claim_names, claim_template, devices_of, gpu,
        gpu_class, gpus, resource_claim, results, selectors, share, shareable_gpu, slice, whole,
    },
    node, object, pod,
    storage::with,
};
use serde_json::{Value, json};

use super::rig::Rig;
use crate::{
    engine::{FeedEvent, Input},
    fixtures,
    model::Kind,
};

/// It has the class, the controllers, and a node for each slice that names one.
pub fn cluster(slices: impl IntoIterator<Item = Value>) -> Rig {
    let mut rig = Rig::unthrottled();
    rig.has_controllers = true;
    rig.create(gpu_class());
    for slice in slices {
        slice["spec"]["nodeName"].as_str().into_iter().for_each(|name| rig.create(node(name)));
        rig.create(slice);
    }
    rig
}

impl Rig {
    /// Creates a pod, and a claim of the same name for it.
    pub fn claim(&mut self, pod: Pod, devices: &Value) {
        let pod = Value::from(pod);
        let name = pod["metadata"]["name"].as_str().unwrap();
        let entry = json!({"spec": {"resourceClaims": [{"name": "devices", "resourceClaimName": name}]}});
        self.create_all([resource_claim(name, devices), with(pod.clone(), entry)]);
    }

    pub fn claim_of(&self, name: &str) -> &Value {
        self.store.get(claim_named(claim_names(self.store.get(pod(name)).unwrap()).next().unwrap())).unwrap()
    }

    /// Those of a pod that is bound.
    #[track_caller]
    pub fn devices(&self, name: &str) -> Vec<String> {
        self.node_of(name);
        devices_of(self.claim_of(name))
    }

    pub fn allocation_faults(&self) -> Vec<String> {
        allocation_faults(&Vec::from_iter(self.store.of(Kind::ResourceClaim)), self.store.of(Kind::Pod))
    }
}

fn on_numa(name: &str, numa: usize) -> Value {
    with(gpu(name, 80), json!({"attributes": {"numa": {"int": numa}}}))
}

fn constrained(devices: Value, kind: &str) -> Value {
    with(devices, json!({"constraints": [{kind: format!("{DRIVER}/numa")}]}))
}

#[test]
fn the_reason_names_the_request_and_the_nearest_miss() {
    let mut rig =
        cluster([gpus("a", 2), slice("b", [gpu("gpu-0", 80), gpu("gpu-1", 80), gpu("gpu-2", 80), gpu("small", 24)])]);
    rig.create(node("plain"));
    rig.claim(pod("first").node_selector("kubernetes.io/hostname", "b"), &whole(1));
    let large = format!("device.capacity[{DRIVER:?}].memory.isGreaterThan(quantity('40Gi'))");
    rig.claim(pod("p"), &asking(json!({"count": 3, "selectors": selectors(&[&large])})));
    let message = "0/3 nodes are available: 3 cannot allocate all claims (no devices for request \"gpu\" of claim \"devices\"). \
        Nearest miss: node b has 4 devices of class \"gpu\" for a request of 3: 2 free, 1 in use, 1 not matching the selectors.";
    rig.assert_waits("p", "Unschedulable", message);
    rig.delete(pod("first"));
    assert_eq!(rig.devices("p"), ["b/gpu-0", "b/gpu-1", "b/gpu-2"]);
}

#[test]
fn a_pod_says_what_it_waits_for_unless_that_comes_at_once() {
    let mut rig = cluster([gpus("a", 4)]);
    rig.create_all([pod("named").resource_claim("late"), pod("templated").claim_template("late")]);
    rig.claim(pod("classless"), &asking(json!({"deviceClassName": "late"})));
    rig.create_all([claim_template("one", &whole(1)), pod("prompt").claim_template("one").into()]);
    assert_eq!((rig.bound("prompt"), rig.events("prompt").len(), rig.events("named").len()), (1, 1, 0));
    rig.wait(5.0);
    rig.assert_waits("named", "WaitingForClaim", "resourceclaim \"late\" not found");
    rig.assert_waits("templated", "WaitingForClaim", "from resourceclaimtemplate \"late\"");
    rig.assert_waits(
        "classless",
        "WaitingForClaim",
        "request \"gpu\" of claim \"devices\": deviceclass \"late\" not found",
    );
    rig.create_all([
        resource_claim("late", &whole(1)),
        claim_template("late", &whole(1)),
        object(API, "DeviceClass", "", "late"),
    ]);
    assert_eq!(["named", "templated", "classless"].map(|name| rig.devices(name).len()), [1; 3]);
    assert_eq!(rig.allocation_faults(), [""; 0]);
}

#[test]
fn only_pods_that_need_devices_wait_while_those_cannot_be_read() {
    let mut rig = cluster([gpus("a", 1)]);
    rig.send(Input::Feed(Kind::ResourceSlice, FeedEvent::Interrupted));
    rig.claim(pod("p"), &whole(1));
    rig.create(pod("plain"));
    rig.wait(5.0);
    rig.assert_waits("p", "WaitingForClaim", "cannot read the objects of resource.k8s.io");
    assert_eq!(rig.bound("plain"), 1);
    rig.send(Input::Feed(Kind::ResourceSlice, FeedEvent::Watching));
    assert_eq!(rig.devices("p"), ["a/gpu-0"]);
}

#[test]
fn a_bad_selector_fails_only_its_own_pods() {
    let mut rig = cluster([gpus("a", 2)]);
    rig.claim(pod("bad"), &asking(json!({"selectors": selectors(&["device.attributes['x.com'].missing"])})));
    rig.claim(pod("good"), &whole(1));
    rig.assert_waits(
        "bad",
        "SchedulerError",
        "a/gpu-0, the selector `device.attributes['x.com'].missing` fails: No such key: missing",
    );
    assert_eq!(rig.devices("good"), ["a/gpu-0"]);
}

#[test]
fn constraints_are_met_by_backtracking() {
    let mut rig =
        cluster([slice("a", [on_numa("w", 0), on_numa("x", 1), on_numa("y", 1), on_numa("z", 2), gpu("none", 80)])]);
    rig.claim(pod("three-apart"), &constrained(whole(4), "distinctAttribute"));
    rig.assert_waits("three-apart", "Unschedulable", "5 free; but no choice of them meets the constraints");
    rig.claim(pod("together"), &constrained(whole(2), "matchAttribute"));
    rig.claim(pod("apart"), &constrained(whole(2), "distinctAttribute"));
    assert_eq!([rig.devices("together"), rig.devices("apart")], [["a/x", "a/y"], ["a/w", "a/z"]]);
}

#[test]
fn a_search_that_is_too_long_says_that_it_gave_up() {
    // Every device is unlike the others, and each of the 14 requests needs another of 13 values.
    let device = |index: usize| {
        with(on_numa(&format!("gpu-{index}"), index % 13), json!({"attributes": {"id": {"int": index}}}))
    };
    let mut rig = cluster([slice("a", (0..52).map(device))]);
    let requests = Value::from_iter(
        (0..14).map(|index| json!({"name": format!("r{index}"), "exactly": {"deviceClassName": CLASS}})),
    );
    rig.claim(pod("p"), &constrained(json!({"requests": requests}), "distinctAttribute"));
    rig.assert_waits("p", "Unschedulable", "the search gave up at request");
}

#[test]
fn all_needs_every_device_and_admin_access_takes_none() {
    let mut rig = cluster([gpus("a", 2)]);
    rig.claim(pod("one"), &whole(1));
    rig.claim(pod("all"), &asking(json!({"allocationMode": "All"})));
    rig.claim(pod("admin"), &asking(json!({"allocationMode": "All", "adminAccess": true})));
    rig.assert_waits("all", "Unschedulable", "for a request of all: 1 free, 1 in use");
    rig.delete(pod("one"));
    assert_eq!([rig.devices("all"), rig.devices("admin")], [["a/gpu-0", "a/gpu-1"]; 2]);
}

#[test]
fn the_first_choice_is_preferred_on_any_node() {
    let mut rig =
        cluster([slice("a", [gpu("small", 24)]), slice("b", [gpu("big", 80)]), slice("c", [gpu("small", 24)])]);
    rig.create(pod("busy").cpu(6).on("b"));
    let choice =
        |name, memory| json!({"name": name, "deviceClassName": CLASS, "capacity": {"requests": {"memory": memory}}});
    rig.claim(
        pod("p"),
        &json!({"requests": [{"name": "gpu", "firstAvailable": [choice("big", "80Gi"), choice("any", "1Gi")]}]}),
    );
    assert_eq!(
        (rig.devices("p"), &results(rig.claim_of("p"))[0]["request"]),
        (vec!["b/big".into()], &json!("gpu/big"))
    );
}

#[test]
fn nothing_comes_from_an_incomplete_or_invalid_pool() {
    let half = |name: &str, device| {
        with(
            slice("a", [gpu(device, 80)]),
            json!({"metadata": {"name": name}, "spec": {"pool": {"resourceSliceCount": 2}}}),
        )
    };
    let mut rig = cluster([half("first", "gpu-0")]);
    rig.claim(pod("p"), &whole(1));
    rig.assert_waits("p", "Unschedulable", "1 in a pool that has 1 of its 2 ResourceSlices");
    rig.create(half("second", "gpu-0"));
    assert_eq!(rig.bound("p"), 0);
    rig.create(half("second", "gpu-1"));
    assert_eq!(rig.devices("p"), ["a/gpu-0"]);
}

#[test]
fn taints_of_slices_and_of_rules_need_tolerations() {
    let tainted = |name, effect| with(gpu(name, 80), json!({"taints": [{"key": "hot", "effect": effect}]}));
    let mut rig = cluster([slice("a", [tainted("hot", "NoSchedule"), gpu("ruled", 80), tainted("noted", "None")])]);
    let rule = |name, selector: Value| {
        let spec = json!({"deviceSelector": selector, "taint": {"key": "broken", "effect": "NoExecute"}});
        with(object("resource.k8s.io/v1alpha3", "DeviceTaintRule", "", name), json!({"spec": spec}))
    };
    rig.create_all([rule("one", json!({"device": "ruled"})), rule("none", Value::Null)]);
    rig.claim(pod("first"), &whole(1));
    rig.claim(pod("second"), &whole(1));
    rig.assert_waits("second", "Unschedulable", "1 in use, 2 with an untolerated taint");
    let tolerations = json!([{"key": "hot", "operator": "Exists"}]);
    rig.claim(pod("tolerant"), &asking(json!({"tolerations": tolerations})));
    rig.delete(rule("one", Value::Null));
    assert_eq!(
        ["first", "second", "tolerant"].map(|name| rig.devices(name).remove(0)),
        ["a/noted", "a/ruled", "a/hot"]
    );
    assert_eq!(results(rig.claim_of("tolerant"))[0]["tolerations"], tolerations);
}

#[test]
fn partitions_draw_on_counters_in_another_slice_and_fill_one_gpu_first() {
    let counters = |memory: usize| json!({"memory": {"value": format!("{memory}Gi")}});
    let part = |set, name: &str, memory| {
        with(
            gpu(&format!("{set}-{name}"), memory),
            json!({"consumesCounters": [{"counterSet": set, "counters": counters(memory)}]}),
        )
    };
    let devices = [("all", 80), ("low", 40), ("high", 40)]
        .into_iter()
        .flat_map(|(name, memory)| ["x", "y"].map(|set| part(set, name, memory)));
    let pool = json!({"spec": {"pool": {"resourceSliceCount": 2}}});
    let sets = json!({"metadata": {"name": "sets"}, "spec": {"sharedCounters": (["x", "y"].map(|set| json!({"name": set, "counters": counters(80)})))}});
    let mut rig = cluster([with(slice("a", devices), pool.clone()), with(with(slice("a", []), pool), sets)]);
    for (name, memory) in [("p", "1Gi"), ("q", "1Gi"), ("r", "80Gi"), ("s", "1Gi")] {
        rig.claim(pod(name), &share(memory));
    }
    assert_eq!(["p", "q", "r"].map(|name| rig.devices(name).remove(0)), ["a/x-low", "a/x-high", "a/y-all"]);
    rig.assert_waits("s", "Unschedulable", "6 in use");
}

#[test]
fn shares_go_to_the_fullest_device_that_has_room() {
    let mut rig = cluster([slice("a", ["x", "y"].map(shareable_gpu))]);
    for (name, memory) in [("p", "30Gi"), ("q", "55Gi"), ("r", "11Gi"), ("s", "50Gi")] {
        rig.claim(pod(name), &share(memory));
    }
    assert_eq!(["p", "q", "r", "s"].map(|name| rig.devices(name).remove(0)), ["a/x", "a/y", "a/y", "a/x"]);
    assert_eq!(rig.allocation_faults(), [""; 0]);
}

#[test]
fn a_device_that_many_nodes_reach_is_given_once_and_names_those_nodes() {
    let selector =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["1"]}]}]});
    let mut rig = cluster([with(gpus("fabric", 1), json!({"spec": {"nodeName": null, "nodeSelector": selector}}))]);
    rig.create_all([node("a").label("rack", "1"), node("b").label("rack", "1"), node("c").cpu(64)]);
    ["p", "q"].into_iter().for_each(|name| rig.claim(pod(name).cpu(5), &whole(1)));
    rig.create(pod("sharer").cpu(5).resource_claim("p"));
    assert_eq!(rig.claim_of("p")["status"]["allocation"]["nodeSelector"], selector);
    assert_eq!(
        (rig.bound("q"), [rig.node_of("p"), rig.node_of("sharer")].iter().filter(|it| *it != "c").count()),
        (0, 2)
    );
    ["p", "sharer"].into_iter().for_each(|name| rig.delete(pod(name)));
    assert_eq!(rig.devices("q"), ["fabric/gpu-0"]);
}

pub fn backing_class() -> Value {
    with(gpu_class(), json!({"spec": {"extendedResourceName": "nvidia.com/gpu"}}))
}

#[test]
fn an_extended_resource_comes_from_a_device_plugin_or_else_from_devices() {
    let mut rig = cluster([gpus("dra", 2)]);
    rig.create(node("plugin").gpus(1));
    rig.create_all([pod("one").gpus(1), pod("two").cpu(1).gpus(2), pod("three").gpus(1)]);
    rig.assert_waits("two", "Unschedulable", "2 Insufficient nvidia.com/gpu");
    rig.create(backing_class());
    assert_eq!(
        (rig.node_of("one"), rig.devices("two")),
        ("plugin".into(), vec!["dra/gpu-0".into(), "dra/gpu-1".into()])
    );
    let mapping =
        json!([{"containerName": "main", "resourceName": "nvidia.com/gpu", "requestName": "container-0-request-1"}]);
    assert_eq!(rig.store.get(pod("two")).unwrap()["status"]["extendedResourceClaimStatus"]["requestMappings"], mapping);
    rig.assert_waits("three", "Unschedulable", "2 Insufficient nvidia.com/gpu");
    assert_eq!((rig.store.of(Kind::ResourceClaim).count(), rig.allocation_faults()), (1, vec![]));
}

#[test]
fn a_profile_without_the_plugin_binds_no_pod_that_needs_a_claim() {
    let profile =
        with(spreading(SPREAD), json!({"plugins": {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}}));
    let mut rig = Rig::with(fixtures::config(&unthrottled(&[profile])));
    rig.create_all([backing_class(), node("dra").into(), gpus("dra", 2), node("plugin").gpus(1).into()]);
    rig.claim(pod("p"), &whole(1));
    rig.create_all([pod("one").gpus(1), pod("two").gpus(1)]);
    rig.assert_waits("p", "Unsupported", "does not enable DynamicResources");
    rig.assert_waits("two", "Unschedulable", "2 Insufficient nvidia.com/gpu");
    assert_eq!(rig.node_of("one"), "plugin");
}
