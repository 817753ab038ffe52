//! TaintToleration: keeps pods off nodes whose taints they don't tolerate, and away from soft taints.

use super::built_in::no_args;
use crate::{
    cache::{Cache, Column, Memo, NodeId, NodeSet, NodeState},
    config::Point,
    framework::{Classes, ClusterState, Descriptor, Feasible, Filter, FilterContext, PluginParts, SetScore},
    model::{Node, Pod, Shared, Taint, TaintEffect, Tolerations},
};

pub(super) const PLUGIN: Descriptor =
    Descriptor::new("TaintToleration", &[Point::Filter, Point::PreScore, Point::Score], |args, _| {
        no_args(args, PluginParts::filter(HardTaints).with_set_score(SoftTaints::default()))
    })
    .weight(3)
    .idle_at(&[Point::PreFilter]);

struct HardTaints;

impl Filter for HardTaints {
    fn filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        context.keep(&cluster.nodes().tolerated(&pod.shape.tolerations), "node(s) had untolerated taint(s)");
    }

    fn gaps(&self, pod: &Pod, node: NodeId, cluster: &ClusterState) -> Vec<String> {
        let hard =
            cluster.nodes()[node].node.taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
        let gap = |taint: &Taint| format!("has the taint {taint}, which the pod does not tolerate");
        hard.filter(|taint| !pod.shape.tolerations.tolerate(taint)).map(gap).collect()
    }

    fn admits(&self, pod: &Pod, state: &NodeState) -> bool {
        pod.shape.tolerations.admit(&state.node)
    }
}

#[derive(Default)]
struct SoftTaints {
    counts: Memo<Shared<Tolerations>, Column>,
}

impl SoftTaints {
    /// `None` if none of `feasible` has a taint.
    fn untolerated(&mut self, pod: &Pod, feasible: &NodeSet, cache: &Cache) -> Option<&Column> {
        let tolerations = &pod.shape.tolerations;
        let count = |node: &Node| {
            let soft = node.taints.iter().filter(|taint| taint.effect == TaintEffect::PreferNoSchedule);
            soft.filter(|taint| !tolerations.tolerate(taint)).count() as i64
        };
        (feasible.overlaps(cache.nodes().tainted()))
            .then(|| self.counts.get_or(tolerations, Column::default).refresh(cache.nodes(), count))
    }
}

impl SetScore for SoftTaints {
    fn divide(&mut self, pod: &Pod, classes: &mut Classes, cache: &Cache) {
        let column = self.untolerated(pod, classes.feasible(), cache);
        column.into_iter().for_each(|column| classes.split_by(column.planes()));
    }

    fn score(&mut self, pod: &Pod, feasible: &Feasible, cache: &Cache) -> Option<Vec<i64>> {
        let column = self.untolerated(pod, feasible.set, cache)?;
        Some(feasible.percent_of_max(column)?.into_iter().map(|percent| 100 - percent).collect())
    }
}
