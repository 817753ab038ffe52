//! How near each node comes to taking a pod.

use super::Profile;
use crate::{
    cache::{NodeId, NodeSet},
    framework::{ClusterState, FilterContext, Findings},
    model::Pod,
};

/// All that is wrong with one node. The scheduler itself stops at the first filter that fails.
pub(crate) struct Miss {
    pub node: NodeId,
    /// Each with the position of its filter.
    objections: Vec<(usize, String)>,
    /// A rule that fails counts 1, and a shortage counts as the part of the request that is missing.
    pub distance: f64,
}

impl Miss {
    pub fn reasons(&self) -> impl Iterator<Item = &str> {
        let all = || self.objections.iter().map(|(_, reason)| &**reason);
        // Two filters may give the same one.
        all().enumerate().filter(move |(index, reason)| !all().take(*index).any(|said| said == *reason)).map(|it| it.1)
    }
}

impl Profile {
    /// Why a filter refuses the pod whatever the node, unless a queue's limit or the like holds it.
    pub fn refusal(&mut self, pod: &Pod, cluster: &ClusterState) -> Option<String> {
        let mut context = FilterContext::new(cluster.nodes().existing().clone(), true);
        self.pre_filter(pod, cluster, &mut context);
        let Findings { refusal, held_as, .. } = context.into_findings();
        refusal.filter(|_| held_as.is_none()).map(|refusal| refusal.reason)
    }

    /// One for each node that is not `feasible`, the nearest first.
    pub fn misses(&mut self, pod: &Pod, feasible: &NodeSet, cluster: &ClusterState) -> Vec<Miss> {
        let (nodes, refusing) = (cluster.nodes(), cluster.nodes().existing().minus(feasible));
        let mut simulation = self.simulation(pod, &refusing, cluster);
        let miss = |node: NodeId| {
            simulation.visit(node);
            let mut objections = simulation.objections();
            // Reservations are all that a simulation's objections leave out.
            if objections.is_empty() {
                let reserved = self.respected(pod, node, cluster).min_by_key(|it| it.kind);
                let reason =
                    reserved.and_then(|it| it.reason()).unwrap_or("node(s) were keeping room for a nominated pod");
                objections.push((usize::MAX, reason.into()));
            }
            let distance = |(_, reason): &(usize, String)| {
                let mut requests = pod.shape.demand.requests.iter();
                let short = requests.find(|(name, _)| reason.strip_prefix("Insufficient ") == Some(name.as_str()));
                short.map_or(1.0, |(name, amount)| 1.0 - nodes[node].room.level(name).free() as f64 / amount as f64)
            };
            let distance = objections.iter().map(distance).sum();
            Miss { node, objections, distance }
        };
        let mut misses: Vec<_> = refusing.iter().map(miss).collect();
        misses
            .sort_by(|a, b| a.distance.total_cmp(&b.distance).then_with(|| nodes.name(a.node).cmp(nodes.name(b.node))));
        misses
    }

    /// What would have to change, each as a phrase to follow the node's name.
    pub fn gaps(&self, pod: &Pod, miss: &Miss, cluster: &ClusterState) -> Vec<String> {
        let mut gaps = Vec::new();
        for objections in miss.objections.chunk_by(|a, b| a.0 == b.0) {
            let found = match self.filters.get(objections[0].0) {
                Some(entry) => entry.filter.gaps(pod, miss.node, cluster),
                None => self
                    .respected(pod, miss.node, cluster)
                    .map(|it| format!("is reserved for {}", it.owner()))
                    .collect(),
            };
            let quote =
                |(_, reason): &(usize, String)| format!("is refused: {}", reason.trim_start_matches("node(s) "));
            for gap in if found.is_empty() { objections.iter().map(quote).collect() } else { found } {
                if !gaps.contains(&gap) {
                    gaps.push(gap);
                }
            }
        }
        gaps
    }
}
