//! Queues, Bids and PodGroups, and the CRDs that they need.

use http::Method;
use serde_json::{Value, json};

use crate::api::condition;
use crate::storage::with;
use crate::{Cluster, Pod, eventually, merge, object, repository, text};

pub const PLUGINS: &str = "scheduling.x-k8s.io/v1alpha1";
pub const VOLCANO: &str = "scheduling.volcano.sh/v1beta1";
pub const NATIVE: &str = "scheduling.k8s.io/v1beta1";

#[derive(Clone)]
#[must_use]
pub struct Queue(Value);

/// A queue that lists the namespace `default`.
pub fn queue(name: &str) -> Queue {
    Queue(object("berth.dev/v1alpha1", "Queue", "", name)).spec(json!({"namespaces": ["default"]}))
}

impl Queue {
    pub fn spec(mut self, patch: Value) -> Self {
        merge(&mut self.0["spec"], patch);
        self
    }

    pub fn parent(self, name: &str) -> Self {
        self.spec(json!({"parent": name}))
    }

    pub fn weight(self, weight: u32) -> Self {
        self.spec(json!({"weight": weight}))
    }

    pub fn namespaces(self, names: &[&str]) -> Self {
        self.spec(json!({"namespaces": names}))
    }

    /// In the pool `default`.
    pub fn guaranteed(self, resource: &str, amount: u64) -> Self {
        self.spec(json!({"pools": {"default": {"guaranteed": {resource: amount.to_string()}}}}))
    }

    /// In the pool `default`.
    pub fn max(self, resource: &str, amount: u64) -> Self {
        self.spec(json!({"pools": {"default": {"max": {resource: amount.to_string()}}}}))
    }
}

/// A seller of slots of one CPU.
pub fn market(name: &str, interval: &str, grace: &str) -> Queue {
    queue(name).namespaces(&[]).spec(json!({"market": {"interval": interval, "grace": grace, "slot": {"cpu": "1"}}}))
}

/// A buyer in the queue `market`.
pub fn buyer(name: &str, budget: &str) -> Queue {
    queue(name).parent("market").spec(json!({"budget": budget}))
}

/// It has the name of its queue.
pub fn bid(namespace: &str, queue: &str, rate: &str) -> Value {
    with(object("berth.dev/v1alpha1", "Bid", namespace, queue), json!({"spec": {"queue": queue, "rate": rate}}))
}

impl From<Queue> for Value {
    fn from(queue: Queue) -> Self {
        queue.0
    }
}

impl Pod {
    pub fn queue(self, name: &str) -> Self {
        self.label("berth.dev/queue", name)
    }

    /// A member of a gang that has no PodGroup.
    pub fn gang(self, name: &str, min_members: usize) -> Self {
        let annotations = json!({"berth.dev/min-members": min_members.to_string()});
        self.group(PLUGINS, name).with(json!({"metadata": {"annotations": annotations}}))
    }

    /// A member of a PodGroup of one of the three APIs.
    pub fn group(self, api_version: &str, name: &str) -> Self {
        match api_version {
            PLUGINS => self.label("scheduling.x-k8s.io/pod-group", name),
            VOLCANO => self.with(json!({"metadata": {"annotations": {"scheduling.k8s.io/group-name": name}}})),
            _ => self.spec(json!({"schedulingGroup": {"podGroupName": name}})),
        }
    }
}

/// In the namespace `default`.
pub fn pod_group(api_version: &str, name: &str, min_members: usize) -> Value {
    let spec = match api_version {
        PLUGINS | VOLCANO => json!({"minMember": min_members}),
        _ => json!({"schedulingPolicy": {"gang": {"minCount": min_members}}}),
    };
    with(object(api_version, "PodGroup", "default", name), json!({"spec": spec}))
}

/// The chart's, for `queues` or `bids`.
pub fn crd(plural: &str) -> Value {
    let yaml = std::fs::read_to_string(repository().join(format!("charts/berth/crds/{plural}.yaml")));
    serde_saphyr::from_str(&yaml.expect("reading the CRD")).expect("YAML")
}

/// A stand-in that takes any fields. As with the real ones, only Volcano's has no status subresource.
pub fn pod_group_crd(api_version: &str) -> Value {
    let (group, version) = api_version.split_once('/').expect("a group");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let subresources = if api_version == VOLCANO { json!({}) } else { json!({"status": {}}) };
    let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("podgroups.{group}"));
    with(
        crd,
        json!({
            "metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, for tests"}},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": "PodGroup", "plural": "podgroups"},
                "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": subresources}],
            },
        }),
    )
}

impl Cluster {
    /// Creates a CRD, and waits until it is served.
    #[track_caller]
    pub fn install(&self, crd: Value) {
        let crd = self.await_object(self.create(crd), |crd| {
            condition(crd, "Established").is_some_and(|it| it["status"] == "True")
        });
        let path = format!("/apis/{}/{}", text(&crd["spec"]["group"]), text(&crd["spec"]["versions"][0]["name"]));
        eventually(&path, || self.call(&Method::GET, &path, &Value::Null));
    }
}
