//! The best of the feasible nodes.

use std::hash::{BuildHasher, Hasher};

use super::{Profile, ranking::Ranking};
use crate::{
    cache::{Cache, NodeId, NodeSet},
    config::Enabled,
    model::Pod,
    plugins::{Classes, Feasible, POINT, Score},
};

/// Whole points that a node gets from outside the profile.
pub(crate) type Bonus<'a> = &'a dyn Fn(NodeId) -> i64;

impl Profile {
    /// The feasible nodes with the highest weighted sum of scores.
    pub fn top_scoring(&mut self, pod: &Pod, feasible: &NodeSet, cache: &Cache, bonus: Option<Bonus>) -> NodeSet {
        for (_, scorer) in &mut self.local_scores {
            if scorer.revise(cache) {
                self.rankings.clear();
            }
        }
        let demand = &pod.shape.demand;
        let ranking = self.rankings.get_or(demand, Ranking::default);
        ranking.refresh(feasible, cache.nodes(), |nodes| {
            let mut totals = vec![0; nodes.len()];
            for (Enabled { weight, .. }, scorer) in &self.local_scores {
                add_weighted(&mut totals, *weight, &scorer.score(demand, nodes, cache));
            }
            totals
        });

        let mut classes = Classes::new(feasible);
        self.set_scores.iter_mut().for_each(|(_, scorer)| scorer.divide(pod, &mut classes, cache));
        if bonus.is_some() {
            classes.shatter();
        }
        let Some((groups, loners)) = classes.finish() else { return ranking.top(feasible, feasible) };

        // The best of a group by local scores are its best in all, and the first of them stands for the rest.
        let tops: Vec<_> = groups.iter().map(|group| ranking.top(feasible, group)).collect();
        let mut sample = Vec::from_iter(tops.iter().filter_map(|top| top.iter().next()));
        sample.extend(loners.to_vec());
        let mut totals: Vec<_> = sample.iter().map(|node| ranking.score(*node)).collect();
        for (Enabled { weight, .. }, scorer) in &mut self.set_scores {
            if let Some(points) = scorer.score(pod, &Feasible { set: feasible, sample: &sample }, cache) {
                add_weighted(&mut totals, *weight * POINT, &points);
            }
        }
        if let Some(bonus) = bonus {
            add_weighted(&mut totals, POINT, &Vec::from_iter(sample.iter().map(|node| bonus(*node))));
        }
        let (best, mut top) = (totals.iter().max(), NodeSet::default());
        for (index, _) in totals.iter().enumerate().filter(|(_, total)| Some(*total) == best) {
            match tops.get(index) {
                Some(equals) => top.unite(equals),
                None => top.set(sample[index], true),
            }
        }
        top
    }

    /// Each plugin's weighted points for each of `nodes`, in order. Plugins that tell none apart may be left out.
    pub fn scorecard(&mut self, pod: &Pod, nodes: &NodeSet, cache: &Cache) -> Vec<(&'static str, Vec<f64>)> {
        let (feasible, mut card) = (Feasible { set: nodes, sample: &nodes.to_vec() }, Vec::new());
        for (Enabled { plugin, weight }, scorer) in &mut self.local_scores {
            if scorer.revise(cache) {
                self.rankings.clear();
            }
            let scores = scorer.score(&pod.shape.demand, feasible.sample, cache);
            card.push((plugin.name, scores.iter().map(|score| (score * *weight) as f64 / POINT as f64).collect()));
        }
        for (Enabled { plugin, weight }, scorer) in &mut self.set_scores {
            let points = scorer.score(pod, &feasible, cache);
            card.extend(points.map(|all| (plugin.name, all.iter().map(|points| (points * *weight) as f64).collect())));
        }
        card
    }

    /// One of the top-scoring nodes, or `None` if `feasible` is empty.
    ///
    /// Ties go by a hash of the pod's name: scattered like a random draw, yet the same whatever happened before.
    pub fn choose(
        &mut self,
        pod: &Pod,
        feasible: &NodeSet,
        cache: &Cache,
        bonus: Option<Bonus>,
        seed: u64,
    ) -> Option<NodeId> {
        let top = self.top_scoring(pod, feasible, cache, bonus);
        let mut hasher = foldhash::quality::FixedState::with_seed(seed).build_hasher();
        hasher.write(pod.namespace().as_bytes());
        hasher.write(pod.name.as_bytes());
        cache.nodes().draw(&top, hasher.finish())
    }
}

fn add_weighted(totals: &mut [Score], weight: i64, scores: &[i64]) {
    totals.iter_mut().zip(scores).for_each(|(total, score)| *total += weight * score);
}
