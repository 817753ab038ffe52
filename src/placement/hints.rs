//! What is known of some waiting pods, beyond the cluster, that sways the choice of their nodes.

use foldhash::HashMap;

use crate::{
    cache::{Cache, NodeId, NodeSet, PodId},
    model::Sym,
    plugins::Score,
};

#[derive(Default)]
pub(crate) struct Hints {
    /// Decides between nodes with equal scores.
    pub seed: u64,
    /// The nodes where a pod's volumes or bind have failed.
    pub let_down_by: HashMap<PodId, Vec<Sym>>,
    /// What a pod's hook gave each node that it was asked about.
    pub points: HashMap<PodId, Vec<(Sym, Score)>>,
}

impl Hints {
    /// Takes out the nodes that have failed the pod. Returns false, and takes none, if they all have.
    pub fn avoid_failures(&self, id: PodId, feasible: &mut NodeSet, cache: &Cache) -> bool {
        let Some(failed) = self.let_down_by.get(&id) else { return true };
        let untried = feasible.minus(&failed.iter().filter_map(|name| cache.nodes().id(name)).collect());
        let has_untried = !untried.is_empty();
        if has_untried {
            *feasible = untried;
        }
        has_untried
    }

    pub fn bonus(&self, id: PodId, cache: &Cache) -> Vec<(NodeId, Score)> {
        let points = self.points.get(&id).into_iter().flatten();
        points.filter_map(|(name, points)| Some((cache.nodes().id(name)?, *points))).collect()
    }
}
