//! The parts that a plugin can have.
//!
//! Plugins see the cache and one pod, and work on sets of nodes. They cannot reach the API server.

use std::{sync::Arc, time::Duration};

use super::{
    Allocator, Classes, ClusterState, FilterContext, FormulaScore, GangRules, MoveRules, PackingRules, PreemptionRules,
    QueueRules,
};
use crate::{
    cache::{Cache, Change, Column, NodeId, NodeSet, NodeState},
    config::Hook,
    model::{Demand, Kind, Pod, PodMatch, ResourceName},
};

/// A plugin's score for a node, from 0 to `100 * POINT`.
pub(crate) type Score = i64;

/// One of kube-scheduler's whole points. The fraction lets berth's own plugins tell close nodes apart.
pub(crate) const POINT: Score = 1 << 16;

/// The parts of a configured plugin.
#[derive(Default)]
pub(crate) struct PluginParts {
    pub gate: Option<fn(&Pod) -> bool>,
    pub filter: Option<Box<dyn Filter>>,
    pub scorers: Vec<Scorer>,
    pub permit: Option<Box<dyn Permit>>,
    pub allocator: Option<Arc<dyn Allocator>>,
    /// How long room is kept for a daemon pod that does not exist.
    pub daemon_hold: Option<Duration>,
    pub preemption: Option<PreemptionRules>,
    pub gangs: Option<Arc<GangRules>>,
    pub queues: Option<QueueRules>,
    pub packing: Option<PackingRules>,
    pub moves: Option<Arc<MoveRules>>,
}

impl PluginParts {
    pub fn filter(filter: impl Filter + 'static) -> Self {
        Self { filter: Some(Box::new(filter)), ..Self::default() }
    }

    pub fn formula_score(formula_score: FormulaScore) -> Self {
        Self { scorers: vec![Scorer::FormulaScore(Box::new(formula_score))], ..Self::default() }
    }

    pub fn with_local_score(mut self, scorer: impl LocalScore + 'static) -> Self {
        self.scorers.push(Scorer::Local(Box::new(scorer)));
        self
    }

    pub fn with_set_score(mut self, scorer: impl SetScore + 'static) -> Self {
        self.scorers.push(Scorer::Set(Box::new(scorer)));
        self
    }
}

pub(crate) trait Filter: Send {
    /// Runs before any plugin's `filter`.
    fn pre_filter(&mut self, _pod: &Pod, _cluster: &ClusterState, _context: &mut FilterContext) {}

    /// Takes the nodes that `pod` may not use out of `context`.
    fn filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext);

    /// The part of the verdict that one node alone decides.
    fn admits(&self, _pod: &Pod, _node: &NodeState) -> bool {
        true
    }

    /// Whether it refuses a node that has less of the resource free than a pod requests.
    fn requires_free(&self, _resource: &ResourceName) -> bool {
        false
    }

    /// The verdict on one node at a time, as pods come and go there. `None` if no other pod can change it.
    fn what_if<'a>(&self, _pod: &'a Pod, _cluster: &'a ClusterState) -> Option<Box<dyn WhatIf + 'a>> {
        None
    }

    /// Whether `change` may let in a pod that this plugin refused. It must never miss one that does.
    fn wakes(&self, pod: &Pod, change: &Change, cluster: &ClusterState) -> Wake {
        match change {
            Change::Node(id) => cluster.nodes().get(*id).is_some_and(|node| self.admits(pod, node)).into(),
            _ => Wake::No,
        }
    }

    /// What would have to change on a node that it refuses, each as a phrase to follow the node's name.
    fn gaps(&self, _pod: &Pod, _node: NodeId, _cluster: &ClusterState) -> Vec<String> {
        Vec::new()
    }

    /// Narrows the feasible nodes to those that the pod itself would rather have, before any score is asked.
    fn prefer(&mut self, _pod: &Pod, _feasible: &mut NodeSet, _cluster: &ClusterState) {}

    /// Whether its verdict on the pod depends on objects of this kind. The pod then waits while berth cannot watch them.
    fn needs(&self, _kind: Kind, _pod: &Pod, _cluster: &ClusterState) -> bool {
        false
    }

    /// Whether it may tell apart pods that differ only in name.
    fn reads_names(&self) -> bool {
        false
    }

    /// Pods arrive all the time, so `wakes` hears only of those that may match one of these.
    fn awaited_arrivals(&self, _pod: &Pod) -> Vec<PodMatch> {
        Vec::new()
    }
}

/// A filter's view of one node for one pod, to try out evictions and nominations with no change to the cache.
pub(crate) trait WhatIf {
    /// Starts over, from this node as it is.
    fn visit(&mut self, node: NodeId);

    /// Supposes that `other` came to the node, for a `sign` of 1, or left it, for -1.
    fn shift(&mut self, other: &Pod, sign: i32);

    /// Supposes that what pods which have gone from the node still hold were free.
    fn free_abandoned(&mut self) {}

    /// Whether a pod that comes, and has no anti-affinity, can make it object only by the resources that it takes.
    fn counts_only_resources(&self) -> bool {
        false
    }

    /// Gives `say` each reason that the filter would then have.
    fn object(&self, say: &mut dyn FnMut(&str));
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wake {
    No,
    Yes,
    /// Only if every filter `admits` the pod to this node.
    IfAdmitted(NodeId),
}

impl From<bool> for Wake {
    fn from(wake: bool) -> Self {
        if wake { Self::Yes } else { Self::No }
    }
}

/// `wakes` for a filter on something that pods use up.
pub(crate) fn wakes_when_freed(filter: &impl Filter, pod: &Pod, change: &Change, cluster: &ClusterState) -> Wake {
    match change {
        Change::Node(id) => cluster.nodes().get(*id).is_some_and(|node| filter.admits(pod, node)).into(),
        Change::PodLeft(_, id) => Wake::IfAdmitted(*id),
        _ => Wake::No,
    }
}

pub(crate) enum Scorer {
    Local(Box<dyn LocalScore>),
    Set(Box<dyn SetScore>),
    FormulaScore(Box<FormulaScore>),
    Hook(Arc<Hook>),
}

/// A score that depends only on the pod's demand and on one node's room, so it holds until that node changes.
pub(crate) trait LocalScore: Send {
    /// Updates whatever else the scores depend on. Returns true if earlier scores no longer hold.
    fn revise(&mut self, _cache: &Cache) -> bool {
        false
    }

    /// Separates the nodes whose scores may differ even though their room is the same.
    fn divide(&self, _classes: &mut Classes) {}

    /// One score for each of `nodes`.
    fn score(&self, demand: &Demand, nodes: &[NodeId], cache: &Cache) -> Vec<Score>;
}

/// A score that is relative to the other feasible nodes, or depends on the whole cluster.
pub(crate) trait SetScore: Send {
    /// Separates the nodes whose scores may differ.
    fn divide(&mut self, _pod: &Pod, classes: &mut Classes, _cache: &Cache) {
        classes.shatter();
    }

    /// Whole points for each of `feasible.sample`. `None` if all would be equal.
    fn score(&mut self, pod: &Pod, feasible: &Feasible, cache: &Cache) -> Option<Vec<i64>>;
}

/// The nodes that passed every filter.
pub(crate) struct Feasible<'a> {
    pub set: &'a NodeSet,
    /// At least one node of each class.
    pub sample: &'a [NodeId],
}

impl Feasible<'_> {
    /// Each node's value as a percentage of the largest, or `None` if none is positive.
    pub fn percent_of_max(&self, column: &Column) -> Option<Vec<i64>> {
        let values = || self.sample.iter().map(|node| column.get(*node));
        let max = values().max().filter(|max| *max > 0)?;
        Some(values().map(|value| 100 * value.max(0) / max).collect())
    }
}

/// Whether a pod that holds its room may be bound yet.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Bind it.
    Allow,
    /// Hold the room, for at most this long after the node was chosen, and never more than 15 minutes.
    Wait(Duration),
    /// Free the room. The pod shows this message, and is tried again after its backoff.
    Deny(String),
}

/// Decides whether a pod that holds its room may be bound yet.
pub(crate) trait Permit: Send {
    /// Asked when the pod is assumed, and again after each change while it waits.
    fn permit(&mut self, pod: &Pod, node: NodeId, cache: &Cache) -> Verdict;
}
