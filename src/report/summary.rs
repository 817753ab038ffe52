//! A cluster in a few numbers.

use std::collections::BTreeSet;

use foldhash::HashMap;
use serde::Serialize;

use crate::{
    cache::{Cache, NodeSet, NodeState},
    model::{Demand, ResourceName, Sym, ZONE},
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
    /// Sorted by name.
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
    #[serde(skip)]
    pub stranded_on: NodeSet,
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
    /// Those on one node, or in one zone of several.
    pub exposed: Vec<ExposedWorkload>,
}

#[derive(Serialize)]
pub(crate) struct ExposedWorkload {
    /// As `NAMESPACE/KIND/NAME`.
    pub workload: String,
    node: Option<Sym>,
    zone: Option<Sym>,
}

fn clamp(amount: i128) -> i64 {
    amount.min(i64::MAX.into()) as i64
}

impl Summary {
    pub(super) fn position_of(&self, name: &ResourceName) -> Option<usize> {
        self.resources.binary_search_by(|usage| usage.name.cmp(name)).ok()
    }

    pub fn of(cache: &Cache) -> Self {
        let nodes = cache.nodes();
        let all = || nodes.existing().iter().map(|id| &nodes[id]);
        let mut demands: Vec<_> = cache.demands().iter().collect();
        demands.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.requests.cmp(&b.0.requests)));
        let mut names = BTreeSet::from([&ResourceName::Cpu, &ResourceName::Memory]);
        names.extend(demands.iter().flat_map(|(demand, _)| demand.requests.iter().map(|(name, _)| name)));
        names.extend(
            all().flat_map(|state| state.node.allocatable.iter().map(|(name, _)| name)).filter(|name| name.is_device()),
        );

        // There can be as many resources as nodes, so each is looked for only where it is.
        let (mut askers, mut holders) = (HashMap::<_, Vec<&Demand>>::default(), HashMap::<_, Vec<_>>::default());
        for (demand, _) in &demands {
            demand.requests.iter().for_each(|(name, _)| askers.entry(name).or_default().push(demand));
        }
        for id in nodes.existing().iter() {
            nodes[id].room.levels().for_each(|(name, level)| holders.entry(name).or_default().push((id, level)));
        }
        let usage = |name: &ResourceName| {
            let asking = askers.get(name).map_or(&[][..], |all| &all[..all.len().min(DEMANDS_TRIED)]);
            let [mut allocatable, mut requested, mut in_use, mut used, mut stranded] = [0_i128; 5];
            let mut stranded_on = NodeSet::default();
            for (id, level) in holders.get(name).into_iter().flatten() {
                let state = &nodes[*id];
                allocatable += i128::from(level.allocatable);
                requested += level.requested;
                if state.workloads > 0 {
                    in_use += i128::from(level.allocatable);
                    used += level.requested;
                    if level.free() > 0 && !asking.is_empty() && !asking.iter().any(|demand| fits(demand, state)) {
                        stranded += i128::from(level.free());
                        stranded_on.set(*id, true);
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
                stranded_on,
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
        && demand.requests.iter().all(|(name, amount)| {
            let parts = node.device_room.iter().find(|(class, _)| class == name);
            let has_device =
                parts.is_none_or(|(_, parts)| parts.iter().any(|part| i64::from(*part) >= amount.min(1000)));
            has_device && node.room.level(name).has(amount)
        })
}

impl ExposedWorkload {
    pub(super) fn place(&self) -> String {
        match (&self.node, &self.zone) {
            (Some(node), _) => format!("the node {node}"),
            (None, zone) => format!("the zone {}", zone.as_deref().unwrap_or_default()),
        }
    }
}

impl Spread {
    fn of(cache: &Cache) -> Self {
        let (zone_label, mut spread) = (Sym::from(ZONE), Self::default());
        let has_zones = cache.nodes().domains(&zone_label).domains_of(cache.nodes().existing()).nth(1).is_some();
        for (name, workload) in cache.workloads().iter() {
            let is_replicated =
                ["ReplicaSet/", "StatefulSet/", "ReplicationController/"].iter().any(|kind| name.1.starts_with(kind));
            let placed = Vec::from_iter(
                workload.placed.iter().filter_map(|(id, count)| Some((&cache.nodes().get(*id)?.node, *count))),
            );
            if !is_replicated || placed.iter().map(|(_, count)| count).sum::<i32>() < 2 {
                continue;
            }
            let (first, zone) = (placed[0].0, placed[0].0.labels.get(&zone_label));
            let (is_on_one_node, is_in_one_zone) =
                (placed.len() == 1, placed.iter().all(|(node, _)| node.labels.get(&zone_label) == zone));
            spread.workloads += 1;
            spread.on_one_node += usize::from(is_on_one_node);
            spread.in_one_zone += usize::from(is_in_one_zone);
            if is_on_one_node || (is_in_one_zone && has_zones && zone.is_some()) {
                let (workload, node) = (format!("{}/{}", name.0, name.1), is_on_one_node.then(|| first.name.clone()));
                spread.exposed.push(ExposedWorkload { workload, node, zone: zone.cloned() });
            }
        }
        spread.exposed.sort_unstable_by(|a, b| a.workload.cmp(&b.workload));
        spread
    }
}
