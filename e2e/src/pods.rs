//! What became of a pod.

use std::collections::BTreeMap;

use http::Method;
use serde_json::{Value, json};

use crate::api::condition;
use crate::storage::with;
use crate::{Api, Pod, eventually, object, pod, text};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Undecided,
    Bound(String),
    Waiting(Waiting),
}

/// A `PodScheduled=False` condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Waiting {
    pub reason: String,
    pub message: String,
}

impl Outcome {
    pub fn of(pod: &Value) -> Self {
        match (pod["spec"]["nodeName"].as_str(), condition(pod, "PodScheduled")) {
            (Some(node), _) => Self::Bound(node.into()),
            (None, Some(condition)) if condition["status"] == "False" => Self::Waiting(Waiting {
                reason: text(&condition["reason"]).into(),
                message: text(&condition["message"]).into(),
            }),
            _ => Self::Undecided,
        }
    }
}

/// A pod given by its name alone is in the namespace `default`.
impl Api {
    #[track_caller]
    pub fn outcome(&self, name: &str) -> Outcome {
        Outcome::of(&self.get(pod(name)))
    }

    /// The node that the pod gets bound to.
    #[track_caller]
    pub fn await_bound(&self, name: &str) -> String {
        eventually(&format!("{name} to be bound"), || match self.outcome(name) {
            Outcome::Bound(node) => Ok(node),
            other => Err(other),
        })
    }

    /// Waits for the pod to be turned down with `why` in the message. Fails at once if it gets bound.
    #[track_caller]
    pub fn await_waiting(&self, name: &str, why: &str) -> Waiting {
        eventually(&format!("{name} to wait with {why:?}"), || match self.outcome(name) {
            Outcome::Waiting(waiting) if waiting.message.contains(why) => Ok(waiting),
            Outcome::Bound(node) => {
                panic!("{name} should wait with {why:?}, but was bound to {node}")
            }
            other => Err(other),
        })
    }

    /// Creates the pod, and gives the node that it gets bound to.
    #[track_caller]
    pub fn place(&self, pod: Pod) -> String {
        self.await_bound(text(&self.create(pod)["metadata"]["name"]))
    }

    /// Creates a pod that must be turned down with `why` in the message.
    #[track_caller]
    pub fn park(&self, pod: Pod, why: &str) -> Waiting {
        self.await_waiting(text(&self.create(pod)["metadata"]["name"]), why)
    }

    /// Binds a pod as another scheduler would.
    #[track_caller]
    pub fn bind(&self, name: &str, node: &str) {
        let binding = json!({"metadata": {"name": name}, "target": {"kind": "Node", "name": node}});
        self.post(pod(name), "binding", &binding);
    }

    pub fn create_priorities(&self, values: &[i32]) {
        for value in values {
            let class = object("scheduling.k8s.io/v1", "PriorityClass", "", &format!("p{value}"));
            self.create(with(class, json!({"value": value})));
        }
        // Admission reads the classes through a watch.
        let probe: Value = pod("probe").priority(*values.last().expect("a priority")).into();
        eventually("the priority classes", || {
            self.call(&Method::POST, "/api/v1/namespaces/default/pods?dryRun=All", &probe)
        });
    }

    /// The names of all pods, in order.
    pub fn pod_names(&self) -> Vec<String> {
        self.pods().iter().map(|pod| text(&pod["metadata"]["name"]).into()).collect()
    }

    pub fn pods(&self) -> Vec<Value> {
        self.list("/api/v1/pods")
    }

    /// How many pods each node in use has.
    pub fn pods_per_node(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for pod in self.pods() {
            if let Outcome::Bound(node) = Outcome::of(&pod) {
                *counts.entry(node).or_default() += 1;
            }
        }
        counts
    }

    /// Waits until exactly `count` pods are bound, and gives [`Self::pods_per_node`].
    #[track_caller]
    pub fn await_bound_count(&self, count: usize) -> BTreeMap<String, usize> {
        eventually(&format!("{count} pods to be bound"), || {
            let counts = self.pods_per_node();
            let bound: usize = counts.values().sum();
            if bound == count { Ok(counts) } else { Err(bound) }
        })
    }
}
