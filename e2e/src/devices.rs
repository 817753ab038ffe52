//! The objects of dynamic resource allocation, and what must hold of every allocation.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::storage::with;
use crate::{Api, Pod, items, object, text};

pub const API: &str = "resource.k8s.io/v1";
pub const DRIVER: &str = "gpu.example.com";
pub const CLASS: &str = "gpu";
/// The name under which queues count the class.
pub const CLASS_RESOURCE: &str = "deviceclass.resource.kubernetes.io/gpu";
pub const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
pub const CLAIM_CONTROLLER: &str = "resourceclaim-controller";

/// What Kubernetes 1.34 has off by default.
pub const FEATURE_GATES: &str = "--feature-gates=DRADeviceTaints=true,DRAPartitionableDevices=true,\
    DRAConsumableCapacity=true,DRADeviceBindingConditions=true,DRAExtendedResource=true";

pub fn selectors(expressions: &[&str]) -> Value {
    expressions.iter().map(|expression| json!({"cel": {"expression": expression}})).collect()
}

/// The class of all the driver's devices.
pub fn gpu_class() -> Value {
    let selectors = selectors(&[&format!("device.driver == {DRIVER:?}")]);
    with(object(API, "DeviceClass", "", CLASS), json!({"spec": {"selectors": selectors}}))
}

pub fn gpu(name: &str, gibibytes: usize) -> Value {
    json!({"name": name, "capacity": {"memory": {"value": format!("{gibibytes}Gi")}}})
}

/// It has 80Gi, which are given out in steps of 10Gi.
pub fn shareable_gpu(name: &str) -> Value {
    let policy = json!({"default": "80Gi", "validRange": {"min": "10Gi", "step": "10Gi"}});
    with(gpu(name, 80), json!({"allowMultipleAllocations": true, "capacity": {"memory": {"requestPolicy": policy}}}))
}

/// The one slice of a pool, both named after their node.
pub fn slice(node: &str, devices: impl IntoIterator<Item = Value>) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": DRIVER, "nodeName": node, "pool": pool, "devices": Value::from_iter(devices)});
    with(object(API, "ResourceSlice", "", node), json!({"spec": spec}))
}

/// `gpu-0` and on, of 80Gi each.
pub fn gpus(node: &str, count: usize) -> Value {
    slice(node, (0..count).map(|index| gpu(&format!("gpu-{index}"), 80)))
}

/// A claim's `spec.devices` with one request, `gpu`, for the class.
pub fn asking(exactly: Value) -> Value {
    json!({"requests": [{"name": "gpu", "exactly": with(json!({"deviceClassName": CLASS}), exactly)}]})
}

pub fn whole(count: usize) -> Value {
    asking(json!({"count": count}))
}

pub fn share(memory: &str) -> Value {
    asking(json!({"capacity": {"requests": {"memory": memory}}}))
}

pub fn resource_claim(name: &str, devices: &Value) -> Value {
    with(object(API, "ResourceClaim", "default", name), json!({"spec": {"devices": devices}}))
}

pub fn claim_named(name: &str) -> Value {
    object(API, "ResourceClaim", "default", name)
}

pub fn claim_template(name: &str, devices: &Value) -> Value {
    with(object(API, "ResourceClaimTemplate", "default", name), json!({"spec": {"spec": {"devices": devices}}}))
}

/// The status of a claim whose request `gpu` has these devices of a node, reserved for these stored pods.
pub fn holding(node: &str, devices: &[&str], pods: &[&Value]) -> Value {
    let results =
        devices.iter().map(|device| json!({"request": "gpu", "driver": DRIVER, "pool": node, "device": device}));
    let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    let consumers = pods
        .iter()
        .map(|pod| json!({"resource": "pods", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}));
    let allocation =
        json!({"devices": {"results": Value::from_iter(results)}, "nodeSelector": {"nodeSelectorTerms": [term]}});
    json!({"allocation": allocation, "reservedFor": Value::from_iter(consumers)})
}

impl Pod {
    pub fn resource_claim(self, name: &str) -> Self {
        self.spec(json!({"resourceClaims": [{"name": "devices", "resourceClaimName": name}]}))
    }

    pub fn claim_template(self, name: &str) -> Self {
        self.spec(json!({"resourceClaims": [{"name": "devices", "resourceClaimTemplateName": name}]}))
    }
}

pub fn results(claim: &Value) -> &[Value] {
    items(&claim["status"]["allocation"]["devices"]["results"])
}

/// The claim's devices, as `POOL/DEVICE`.
pub fn devices_of(claim: &Value) -> Vec<String> {
    results(claim).iter().map(|it| format!("{}/{}", text(&it["pool"]), text(&it["device"]))).collect()
}

/// The names of the claims that a pod uses.
pub fn claim_names(pod: &Value) -> impl Iterator<Item = &str> {
    let (named, made) = (items(&pod["spec"]["resourceClaims"]), items(&pod["status"]["resourceClaimStatuses"]));
    let all = named.iter().chain(made).chain([&pod["status"]["extendedResourceClaimStatus"]]);
    all.filter_map(|entry| entry["resourceClaimName"].as_str())
}

/// What is wrong with the claims of bound pods, and which devices are given twice. It takes each pool to be named after
/// its node, and each shareable device to have 80Gi.
pub fn allocation_faults<'a>(claims: &[&Value], pods: impl Iterator<Item = &'a Value>) -> Vec<String> {
    let (mut faults, mut taken) = (Vec::new(), BTreeMap::<String, u64>::new());
    for claim in claims {
        for (result, device) in results(claim).iter().zip(devices_of(claim)).filter(|(it, _)| it["adminAccess"] != true)
        {
            let share = result["consumedCapacity"]["memory"].as_str();
            *taken.entry(device).or_default() +=
                share.map_or(80, |it| it.trim_end_matches("Gi").parse().expect("whole Gi"));
        }
    }
    faults.extend(taken.iter().filter(|(_, sum)| **sum > 80).map(|(device, _)| format!("{device} is given twice")));
    let by_name = BTreeMap::from_iter(claims.iter().map(|claim| (text(&claim["metadata"]["name"]), claim)));
    for pod in pods.filter(|pod| pod["spec"]["nodeName"].is_string()) {
        let (node, uid) = (&pod["spec"]["nodeName"], &pod["metadata"]["uid"]);
        let is_sound = |claim: &Value| {
            let term = &claim["status"]["allocation"]["nodeSelector"]["nodeSelectorTerms"][0];
            items(&claim["metadata"]["finalizers"]).contains(&FINALIZER.into())
                && items(&claim["status"]["reservedFor"]).iter().any(|consumer| consumer["uid"] == *uid)
                && results(claim).iter().all(|result| result["pool"] == *node)
                && term["matchFields"][0]["values"] == json!([node])
        };
        for name in claim_names(pod).filter(|name| !by_name.get(name).is_some_and(|claim| is_sound(claim))) {
            faults.push(format!("{} is on {node} with the claim {:?}", pod["metadata"]["name"], by_name.get(name)));
        }
    }
    faults
}

impl Api {
    pub fn resource_claims(&self) -> Vec<Value> {
        self.list("/apis/resource.k8s.io/v1/resourceclaims")
    }

    /// The first claim of a pod, once the pod is bound.
    #[track_caller]
    pub fn await_claim_of(&self, name: &str) -> Value {
        self.await_bound(name);
        self.get(claim_named(claim_names(&self.get(crate::pod(name))).next().expect("a claim")))
    }

    #[track_caller]
    pub fn assert_sound_allocations(&self) {
        // A claim is written before its pod is bound, so the pods are read first.
        let (pods, claims) = (self.pods(), self.resource_claims());
        assert_eq!(allocation_faults(&Vec::from_iter(&claims), pods.iter()), [""; 0]);
    }
}
