use std::fmt::Display;

use serde_json::{Value, json};

use super::{merge, object, push};

#[derive(Clone, Debug)]
#[must_use]
pub struct Node(Value);

/// A node with 8 CPUs, 32 GiB, room for 110 pods, and its name as its hostname label.
pub fn node(name: &str) -> Node {
    Node(object("v1", "Node", "", name))
        .label("kubernetes.io/hostname", name)
        .cpu(8)
        .memory("32Gi")
        .resource("pods", 110)
}

impl Node {
    pub fn with(mut self, patch: Value) -> Self {
        merge(&mut self.0, patch);
        self
    }

    pub fn resource(self, name: &str, quantity: impl Display) -> Self {
        let resources = json!({name: quantity.to_string()});
        self.with(json!({"status": {"capacity": resources, "allocatable": resources}}))
    }

    pub fn cpu(self, quantity: impl Display) -> Self {
        self.resource("cpu", quantity)
    }

    pub fn memory(self, quantity: impl Display) -> Self {
        self.resource("memory", quantity)
    }

    pub fn gpus(self, count: u64) -> Self {
        self.resource("nvidia.com/gpu", count)
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }

    pub fn taint(mut self, key: &str, effect: &str) -> Self {
        push(&mut self.0["spec"]["taints"], json!({"key": key, "effect": effect}));
        self
    }

    pub fn cordoned(self) -> Self {
        self.with(json!({"spec": {"unschedulable": true}}))
    }
}

impl From<Node> for Value {
    fn from(node: Node) -> Self {
        node.0
    }
}
