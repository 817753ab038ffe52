//! What is known of a waiting pod, beyond the cluster, that affects the choice of its node.

use std::collections::BTreeMap;

use super::FilterSet;
use crate::{
    cache::{Cache, NodeId, NodeSet, PodId},
    framework::{POINT, Rejection, Score},
    model::Sym,
};

pub(crate) trait Hints {
    /// Decides between nodes with equal scores.
    fn seed(&self) -> u64 {
        0
    }

    fn of(&self, id: PodId) -> Option<&PodHints>;
}

/// The same for every pod.
impl Hints for PodHints {
    fn of(&self, _: PodId) -> Option<&Self> {
        Some(self)
    }
}

#[derive(Default)]
pub(crate) struct PodHints {
    /// The nodes where its bind, or a step before that, has failed.
    pub failed_nodes: Vec<Sym>,
    /// What its profile's hook gave each node that it was asked about.
    pub hook_points: Option<Vec<(Sym, Score)>>,
    pub advice: Advice,
    /// It is tried with its gang, and the extenders have been asked about it.
    pub is_advised_member: bool,
    /// For the leader of a gang, the nodes where extenders have refused its evictions.
    pub vetoed_nodes: Vec<Sym>,
}

/// What the extenders said of the nodes that they were asked about.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Advice {
    /// Each with the points that it gets.
    pub passed: Vec<(Sym, i64)>,
    /// Each with the reason.
    pub failed: Vec<(Sym, Sym)>,
}

impl Advice {
    /// The feasible nodes that the extenders have passed.
    pub fn passed(&self, feasible: &NodeSet, cache: &Cache) -> NodeSet {
        self.passed.iter().filter_map(|(name, _)| cache.nodes().id(name)).filter(|id| feasible.contains(*id)).collect()
    }

    pub fn refused(&self, cache: &Cache) -> NodeSet {
        self.failed.iter().filter_map(|(name, _)| cache.nodes().id(name)).collect()
    }

    /// Whether the extenders were asked about all the feasible nodes.
    pub fn covers(&self, feasible: &NodeSet, cache: &Cache) -> bool {
        feasible.minus(&self.passed(feasible, cache)).minus(&self.refused(cache)).is_empty()
    }

    /// The feasible nodes that the extenders have refused, by their reason.
    pub(super) fn rejections(&self, feasible: &NodeSet, cache: &Cache) -> Vec<Rejection> {
        let mut by_reason = BTreeMap::<&Sym, NodeSet>::new();
        for (name, reason) in &self.failed {
            if let Some(node) = cache.nodes().id(name).filter(|id| feasible.contains(*id)) {
                by_reason.entry(reason).or_default().set(node, true);
            }
        }
        let rejection =
            |(reason, nodes): (&Sym, _)| Rejection { filter: FilterSet::EXTENDERS, reason: reason.to_string(), nodes };
        by_reason.into_iter().map(rejection).collect()
    }
}

impl PodHints {
    /// Takes out the nodes that have failed the pod, unless they all have.
    pub(super) fn avoid_failures(&self, feasible: &mut NodeSet, cache: &Cache) {
        let failed: NodeSet = self.failed_nodes.iter().filter_map(|name| cache.nodes().id(name)).collect();
        if feasible.straddles(&failed) {
            feasible.subtract(&failed);
        }
    }

    /// The hook's weighted points.
    pub fn hook_bonus(&self, cache: &Cache) -> impl Iterator<Item = (NodeId, Score)> {
        self.hook_points.iter().flatten().filter_map(|(name, points)| Some((cache.nodes().id(name)?, *points)))
    }

    /// The weighted points of the hook and of the extenders.
    pub fn bonus(&self, cache: &Cache) -> Vec<(NodeId, Score)> {
        let scored = self.advice.passed.iter().filter(|(_, points)| *points != 0);
        let of_extenders = scored.filter_map(|(name, points)| Some((cache.nodes().id(name)?, points * POINT)));
        self.hook_bonus(cache).chain(of_extenders).collect()
    }
}
