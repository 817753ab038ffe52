use std::fmt::Display;

use serde_json::{Value, json};

use super::{merge, object, push};
use crate::config::SPREAD;

#[derive(Clone, Debug)]
#[must_use]
pub struct Pod(Value);

/// A pod for `berth-spread` in the namespace `default`, with one container that requests nothing.
pub fn pod(name: &str) -> Pod {
    Pod(object("v1", "Pod", "default", name)).spec(json!({
        "schedulerName": SPREAD,
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "main", "image": "app"}],
    }))
}

impl Pod {
    pub fn with(mut self, patch: Value) -> Self {
        merge(&mut self.0, patch);
        self
    }

    pub fn spec(mut self, patch: Value) -> Self {
        merge(&mut self.0["spec"], patch);
        self
    }

    fn container(mut self, patch: Value) -> Self {
        merge(&mut self.0["spec"]["containers"][0], patch);
        self
    }

    pub fn namespace(self, namespace: &str) -> Self {
        self.with(json!({"metadata": {"namespace": namespace}}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    pub fn annotation(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    /// Owned by a controller of this kind, such as `ReplicaSet` or `Job`.
    pub fn owner(self, kind: &str, name: &str) -> Self {
        let api_version = if kind == "Job" { "batch/v1" } else { "apps/v1" };
        let owner = json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": name, "controller": true});
        self.with(json!({"metadata": {"ownerReferences": [owner]}}))
    }

    pub fn scheduler(self, name: &str) -> Self {
        self.spec(json!({"schedulerName": name}))
    }

    /// Bound from the start.
    pub fn on(self, node: &str) -> Self {
        self.spec(json!({"nodeName": node}))
    }

    pub fn cpu(self, quantity: impl Display) -> Self {
        self.container(json!({"resources": {"requests": {"cpu": quantity.to_string()}}}))
    }

    pub fn memory(self, quantity: impl Display) -> Self {
        self.container(json!({"resources": {"requests": {"memory": quantity.to_string()}}}))
    }

    pub fn gpus(self, count: u64) -> Self {
        self.container(json!({"resources": {"limits": {"nvidia.com/gpu": count.to_string()}}}))
    }

    pub fn env_kilobytes(self, count: usize) -> Self {
        let variable = |index| json!({"name": format!("SETTING_{index}"), "value": "x".repeat(1000)});
        self.container(json!({"env": Value::from_iter((0..count).map(variable))}))
    }

    pub fn host_port(self, port: u16) -> Self {
        self.container(json!({"ports": [{"containerPort": port, "hostPort": port}]}))
    }

    pub fn sidecar(mut self, cpu: impl Display) -> Self {
        let sidecar = json!({
            "name": "sidecar",
            "image": "sidecar",
            "restartPolicy": "Always",
            "resources": {"requests": {"cpu": cpu.to_string()}},
        });
        push(&mut self.0["spec"]["initContainers"], sidecar);
        self
    }

    /// The cluster needs the class, which [`Api::create_priorities`](crate::Api::create_priorities) makes.
    pub fn priority(self, value: i32) -> Self {
        self.spec(json!({"priority": value, "priorityClassName": format!("p{value}")}))
    }

    pub fn claim(mut self, name: &str) -> Self {
        push(&mut self.0["spec"]["volumes"], json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
        self
    }

    /// A pod of this DaemonSet, made for this node.
    pub fn daemon(self, set: &str, node: &str) -> Self {
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": set, "uid": "1", "controller": true});
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let affinity = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
        self.with(json!({"metadata": {"ownerReferences": [owner]}, "spec": {"affinity": {"nodeAffinity": affinity}}}))
    }

    pub fn node_selector(self, key: &str, value: &str) -> Self {
        self.spec(json!({"nodeSelector": {key: value}}))
    }

    /// Must share a node with a pod, of any namespace labelled as `namespaces` says, whose label `app` is this.
    pub fn beside(self, app: &str, namespaces: &Value) -> Self {
        let mut term = host_term(app);
        term["namespaceSelector"] = json!({"matchLabels": namespaces});
        self.required("podAffinity", &term)
    }

    /// Must not share a node with a pod whose label `app` is this.
    pub fn repels(self, app: &str) -> Self {
        self.required("podAntiAffinity", &host_term(app))
    }

    fn required(self, kind: &str, term: &Value) -> Self {
        self.spec(json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}))
    }

    /// Labelled with `app`, and spread strictly with the other such pods over the values of the node label `key`.
    pub fn spread(self, app: &str, key: &str) -> Self {
        self.label("app", app).spec(json!({"topologySpreadConstraints": [{
            "maxSkew": 1,
            "topologyKey": key,
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": {"matchLabels": {"app": app}},
        }]}))
    }

    /// A ReplicaSet, Deployment, StatefulSet or DaemonSet of this pod, under its name.
    pub fn replicated(self, kind: &str, replicas: usize) -> Value {
        let name = self.0["metadata"]["name"].clone();
        crate::random::pruned(json!({
            "apiVersion": "apps/v1",
            "kind": kind,
            "metadata": {"namespace": self.0["metadata"]["namespace"], "name": name},
            "spec": {
                "replicas": (kind != "DaemonSet").then_some(replicas),
                "selector": {"matchLabels": {"app": name}},
                "template": {"metadata": {"labels": {"app": name}, "annotations": self.0["metadata"]["annotations"]}, "spec": self.0["spec"]},
            },
        }))
    }
}

fn host_term(app: &str) -> Value {
    json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}})
}

impl From<Pod> for Value {
    fn from(pod: Pod) -> Self {
        pod.0
    }
}
