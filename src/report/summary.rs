//! A cluster in a few numbers.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::Serialize;

use crate::{
    cache::{Cache, NodeId, NodeState},
    model::{Demand, OwnerKind, ResourceName, ZONE},
};

/// Free capacity is tested against this many of the most common pod requests.
const DEMANDS_TRIED: usize = 200;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Summary {
    pub nodes: usize,
    /// The nodes that run a pod other than a daemon pod.
    pub nodes_used: usize,
    pub pods: usize,
    pub resources: Vec<ResourceUsage>,
    pub spread: Spread,
}

/// cpu is in millicores, and all else in bytes or units.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ResourceUsage {
    #[serde(serialize_with = "as_text")]
    pub name: ResourceName,
    pub allocatable: i64,
    pub requested: i64,
    /// On the nodes in use, as a fraction of what they have.
    pub utilization: f64,
    /// Free on a node in use, where no pod that asks for this resource would fit.
    pub stranded: i64,
}

fn as_text<S: serde::Serializer>(name: &ResourceName, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(name.as_str())
}

/// Of the ReplicaSets, StatefulSets and ReplicationControllers with two or more placed pods.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Spread {
    pub workloads: usize,
    pub on_one_node: usize,
    pub in_one_zone: usize,
}

fn clamp(amount: i128) -> i64 {
    amount.min(i64::MAX.into()) as i64
}

impl Summary {
    pub fn of(cache: &Cache) -> Self {
        let nodes = cache.nodes();
        let all = || nodes.existing().iter().map(|id| &nodes[id]);
        let mut demands: Vec<_> = cache.demands().iter().collect();
        demands.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.requests.cmp(&b.0.requests)));
        let mut names = BTreeSet::from([&ResourceName::Cpu, &ResourceName::Memory]);
        names.extend(demands.iter().flat_map(|(demand, _)| demand.requests.iter().map(|(name, _)| name)));
        names.extend(
            all()
                .flat_map(|state| state.node.allocatable.iter().map(|(name, _)| name))
                .filter(|name| name.is_extended()),
        );

        let usage = |name: &ResourceName| {
            let asking = demands.iter().map(|(demand, _)| *demand).filter(|demand| demand.requests.get(name) > 0);
            let asking: Vec<_> = asking.take(DEMANDS_TRIED).collect();
            let [mut allocatable, mut requested, mut in_use, mut used, mut stranded] = [0_i128; 5];
            for state in all() {
                let level = state.room.level(name);
                allocatable += i128::from(level.allocatable);
                requested += level.requested;
                if state.workloads > 0 {
                    in_use += i128::from(level.allocatable);
                    used += level.requested;
                    if level.free() > 0 && !asking.is_empty() && !asking.iter().any(|demand| fits(demand, state)) {
                        stranded += i128::from(level.free());
                    }
                }
            }
            let utilization = (used as f64 / in_use.max(1) as f64 * 1e4).round() / 1e4;
            ResourceUsage {
                name: name.clone(),
                allocatable: clamp(allocatable),
                requested: clamp(requested),
                utilization,
                stranded: clamp(stranded),
            }
        };
        Self {
            nodes: nodes.existing().len(),
            nodes_used: nodes.in_use(),
            pods: all().map(|state| state.pods.len()).sum(),
            resources: names.into_iter().map(usage).collect(),
            spread: Spread::of(cache),
        }
    }
}

fn fits(demand: &Demand, node: &NodeState) -> bool {
    node.room.level(&ResourceName::Pods).has(1)
        && demand.requests.iter().all(|(name, amount)| node.room.level(name).has(amount))
}

impl Spread {
    fn of(cache: &Cache) -> Self {
        let mut homes = HashMap::<_, Vec<NodeId>>::default();
        for node in cache.nodes().existing().iter() {
            for shape in cache.pods_on(node).map(|pod| &*pod.shape) {
                if let Some(owner) = shape.owner.as_ref().filter(|owner| matches!(owner.kind, OwnerKind::Group(_))) {
                    homes.entry((&shape.namespace, owner)).or_default().push(node);
                }
            }
        }
        let (zones, mut spread) = (cache.nodes().domains(&ZONE.into()), Self::default());
        for nodes in homes.values().filter(|nodes| nodes.len() > 1) {
            spread.workloads += 1;
            spread.on_one_node += usize::from(nodes.iter().all(|node| *node == nodes[0]));
            spread.in_one_zone +=
                usize::from(nodes.iter().all(|node| zones.domain_of(*node) == zones.domain_of(nodes[0])));
        }
        spread
    }
}
