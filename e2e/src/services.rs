//! A cluster of Deployments that uses 40% of its nodes, to try packing and moves on.

use serde_json::{Value, json};

use crate::random::Dice;
use crate::storage::with;
use crate::{Node, Pod, node, object, pod};

pub const ZONE: &str = "topology.kubernetes.io/zone";
/// Each type's name, CPUs, GiB and price for an hour. The first is that of a cluster with one type.
pub const NODE_TYPES: [(&str, usize, usize, f64); 5] = [
    ("general-16", 16, 64, 0.768),
    ("general-8", 8, 32, 0.384),
    ("compute-16", 16, 32, 0.68),
    ("memory-8", 8, 64, 0.504),
    ("general-32", 32, 128, 1.536),
];

/// The table for TightPack's `prices`.
pub fn prices() -> Value {
    json!({"nodes": NODE_TYPES.map(|(name, .., price)| json!({"type": name, "price": price}))})
}

/// Nodes take the zones in turn, and then the first `types` types.
pub fn typed_node(index: usize, types: usize) -> Node {
    let (name, cpus, gibibytes, _) = NODE_TYPES[index / 3 % types];
    let it = node(&format!("n{index:02}")).cpu(cpus).memory(format!("{gibibytes}Gi"));
    it.label(ZONE, ["a", "b", "c"][index % 3]).label("node.kubernetes.io/instance-type", name)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlacementRule {
    None,
    SpreadByZone,
    OnePerNode,
}

#[derive(Clone)]
pub struct Service {
    pub name: String,
    pub replicas: usize,
    pub millicores: usize,
    pub mebibytes: usize,
    pub rule: PlacementRule,
}

impl Service {
    /// It has 1 to 12 replicas of 0.1 to 4 CPUs. A quarter spread by zone, and a quarter repel their own kind.
    pub fn random(index: usize, dice: &Dice) -> Self {
        let millicores = dice.pick(&[100, 250, 500, 1000, 2000, 4000]);
        Self {
            name: format!("s{index}"),
            replicas: dice.int(1..=12),
            millicores,
            mebibytes: millicores * dice.pick(&[1, 2, 4, 4, 6]),
            rule: [PlacementRule::SpreadByZone, PlacementRule::OnePerNode, PlacementRule::None, PlacementRule::None]
                [index % 4],
        }
    }

    /// As many as come to this many CPUs.
    pub fn fill(cpus: usize, dice: &Dice) -> Vec<Self> {
        let (mut services, mut left) = (Vec::new(), 1000 * cpus);
        while left >= 1000 {
            let mut service = Self::random(services.len(), dice);
            service.replicas = service.replicas.min(left / service.millicores);
            left -= service.replicas * service.millicores;
            services.extend((service.replicas > 0).then_some(service));
        }
        services
    }

    pub fn pod(&self, name: &str, scheduler: &str) -> Pod {
        let it = pod(name)
            .scheduler(scheduler)
            .label("app", &self.name)
            .cpu(format!("{}m", self.millicores))
            .memory(format!("{}Mi", self.mebibytes));
        match self.rule {
            PlacementRule::None => it,
            PlacementRule::SpreadByZone => it.spread(&self.name, ZONE),
            PlacementRule::OnePerNode => it.repels(&self.name),
        }
    }

    pub fn deployment(&self, scheduler: &str) -> Value {
        self.pod(&self.name, scheduler).replicated("Deployment", self.replicas)
    }

    /// `maxUnavailable: 1`, if it has several replicas.
    pub fn budget(&self) -> Option<Value> {
        let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": self.name}}});
        (self.replicas > 1)
            .then(|| with(object("policy/v1", "PodDisruptionBudget", "default", &self.name), json!({"spec": spec})))
    }
}
