//! What each plugin contributes to the scores of the feasible nodes.

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

use super::{Explanation, name};
use crate::{
    cache::{Cache, NodeId, NodeSet},
    engine::{HookCaller, Question, Reply},
    framework::{POINT, Score},
    model::{Pod, Sym, counted},
    placement::{Profile, Sale},
    report::fallback_note,
};

const RUNNERS_UP: usize = 3;

#[derive(Serialize)]
pub(super) struct Scores {
    pub node: Sym,
    pub rank: usize,
    pub total: f64,
    /// The weighted scores. A plugin that would score all nodes the same may be left out.
    pub plugins: BTreeMap<&'static str, f64>,
    /// What each plugin's formula gave, before it was scaled.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub values: BTreeMap<&'static str, Option<f64>>,
}

/// The points for the pod's candidates, and for its own node if it has one.
pub(super) fn ask_hook(
    pod: &Arc<Pod>,
    feasible: &NodeSet,
    profile: &mut Profile,
    call_hook: &HookCaller,
    cache: &Cache,
) -> Option<Vec<(Sym, Score)>> {
    let hook = profile.hook.as_ref()?.1.clone();
    let mut nodes = profile.shortlist(pod, feasible, hook.candidates, cache, 0);
    nodes.extend(pod.node.clone().filter(|own| !nodes.contains(own)));
    let question = (!nodes.is_empty()).then(|| Question {
        profile: profile.name.clone(),
        hook,
        pod: pod.clone(),
        nodes,
        is_probe: false,
    })?;
    let Reply::Scored(scores) = call_hook(&question) else { return None };
    Some(profile.hook_points(&question.nodes, &scores))
}

impl Explanation {
    pub(super) fn score(
        &mut self,
        pod: &Pod,
        subject: NodeId,
        nodes: &NodeSet,
        bonus: &[(NodeId, Score)],
        profile: &mut Profile,
        cache: &Cache,
    ) {
        let mut card = profile.points_by_plugin(pod, nodes, cache);
        if let Some((entry, _)) = profile.hook.as_ref().filter(|_| !bonus.is_empty()) {
            let points: BTreeMap<_, _> =
                bonus.iter().map(|(node, points)| (*node, *points as f64 / POINT as f64)).collect();
            card.push((
                entry.plugin.name,
                nodes.iter().map(|node| points.get(&node).copied().unwrap_or(0.0)).collect(),
            ));
        }
        let row = |(index, node): (usize, NodeId)| {
            let mut plugins = BTreeMap::<_, f64>::new();
            card.iter().for_each(|(plugin, points)| *plugins.entry(*plugin).or_default() += points[index]);
            let values = profile.formula_scores.iter().map(|(entry, formula_score)| {
                (entry.plugin.name, formula_score.formula.evaluate(pod, &cache.nodes()[node]).ok())
            });
            Scores {
                node: name(node, cache),
                rank: 0,
                total: plugins.values().sum::<f64>() + 0.0,
                plugins,
                values: values.collect(),
            }
        };
        let mut rows: Vec<Scores> = nodes.iter().enumerate().map(row).collect();
        rows.sort_by(|a, b| b.total.total_cmp(&a.total).then_with(|| a.node.cmp(&b.node)));
        let totals: Vec<_> = rows.iter().map(|row| row.total).collect();
        rows.iter_mut().for_each(|row| row.rank = 1 + totals.partition_point(|total| *total > row.total));
        rows.sort_by_key(|row| row.node != name(subject, cache));
        rows.truncate(1 + RUNNERS_UP);
        self.scores = rows;
        self.auction = if pod.node.is_some() { Sale::recorded(pod) } else { profile.sell(pod, subject, nodes, cache) };
        self.note_formulas(pod, nodes, profile, cache);
    }

    fn note_formulas(&mut self, pod: &Pod, nodes: &NodeSet, profile: &Profile, cache: &Cache) {
        for (entry, formula_score) in &profile.formula_scores {
            let mut failures = nodes
                .iter()
                .filter_map(|node| Some((node, formula_score.formula.evaluate(pod, &cache.nodes()[node]).err()?)));
            if let Some((node, why)) = failures.next() {
                let (plugin, count, node) = (entry.plugin.name, 1 + failures.count(), name(node, cache));
                self.notes.push(format!(
                    "{plugin} has no value, and so no points, for {}; on {node}, {why}",
                    counted(count, "node")
                ));
            }
        }
        self.notes.extend(Profile::extras([profile]).load.then(|| fallback_note(cache)).flatten());
    }
}
