//! The best of the feasible nodes.

use std::hash::{BuildHasher, Hasher};

use super::{
    Profile,
    ranking::{LocalTotals, Ranking},
};
use crate::{
    cache::{Cache, NodeId, NodeSet},
    config::Enabled,
    framework::{Classes, Feasible, LocalScore, POINT, Score},
    model::{Demand, Pod, Sym},
};

/// Weighted points that some nodes get from outside the profile.
pub(crate) type Bonus<'a> = &'a [(NodeId, Score)];

enum Totals {
    /// No set score tells the nodes apart, and these are the best.
    Decided(NodeSet),
    /// The first few of `sample` stand for the nodes of `equals`, and the rest for themselves.
    Open { equals: Vec<NodeSet>, sample: Vec<NodeId>, totals: Vec<Score> },
}

struct LocalScores<'a> {
    scorers: &'a [(Enabled, Box<dyn LocalScore>)],
    demand: &'a Demand,
    cache: &'a Cache,
}

impl LocalTotals for LocalScores<'_> {
    fn divide(&self, classes: &mut Classes) {
        self.scorers.iter().for_each(|(_, scorer)| scorer.divide(classes));
    }

    fn totals(&self, nodes: &[NodeId]) -> Vec<Score> {
        let mut totals = vec![0; nodes.len()];
        for (Enabled { weight, .. }, scorer) in self.scorers {
            add_weighted(&mut totals, *weight, &scorer.score(self.demand, nodes, self.cache));
        }
        totals
    }
}

impl Profile {
    /// With `each`, every feasible node is in the sample.
    fn totals_of(&mut self, pod: &Pod, feasible: &NodeSet, cache: &Cache, bonus: Bonus, each: bool) -> Totals {
        for (_, scorer) in &mut self.local_scores {
            if scorer.revise(cache) {
                self.rankings.clear();
            }
        }
        let demand = &pod.shape.demand;
        let ranking = self.rankings.get_or(demand, Ranking::default);
        ranking.refresh(feasible, cache.nodes(), &LocalScores { scorers: &self.local_scores, demand, cache });

        let formulas: Vec<_> = self
            .formula_scores
            .iter_mut()
            .map(|(entry, formula_score)| (entry.weight, formula_score.read(pod, feasible, cache)))
            .collect();

        let mut classes = Classes::new(feasible);
        self.set_scores.iter_mut().for_each(|(_, scorer)| scorer.divide(pod, &mut classes, cache));
        bonus.iter().for_each(|(node, _)| classes.isolate(*node));
        if each {
            classes.shatter();
        }
        let Some((groups, singles)) = classes.finish() else {
            return Totals::Decided(ranking.top(feasible, feasible, &formulas));
        };

        // The best of a group by the scores so far are its best in all, and the first of them stands for the rest.
        let equals: Vec<_> = groups.iter().map(|group| ranking.top(feasible, group, &formulas)).collect();
        let mut sample = Vec::from_iter(equals.iter().filter_map(|top| top.iter().next()));
        sample.extend(singles.to_vec());
        let mut totals: Vec<_> = sample.iter().map(|node| ranking.score(*node, &formulas)).collect();
        for (Enabled { weight, .. }, scorer) in &mut self.set_scores {
            if let Some(points) = scorer.score(pod, &Feasible { set: feasible, sample: &sample }, cache) {
                add_weighted(&mut totals, *weight * POINT, &points);
            }
        }
        for (node, points) in bonus {
            sample[equals.len()..]
                .binary_search(node)
                .into_iter()
                .for_each(|index| totals[equals.len() + index] += points);
        }
        Totals::Open { equals, sample, totals }
    }

    /// The feasible nodes with the highest weighted sum of scores.
    pub fn top_scoring(&mut self, pod: &Pod, feasible: &NodeSet, cache: &Cache, bonus: Bonus) -> NodeSet {
        let (equals, sample, totals) = match self.totals_of(pod, feasible, cache, bonus, false) {
            Totals::Decided(top) => return top,
            Totals::Open { equals, sample, totals } => (equals, sample, totals),
        };
        let (best, mut top) = (totals.iter().max(), NodeSet::default());
        for (index, _) in totals.iter().enumerate().filter(|(_, total)| Some(*total) == best) {
            match equals.get(index) {
                Some(equals) => top.unite(equals),
                None => top.set(sample[index], true),
            }
        }
        top
    }

    /// The names of up to `count` feasible nodes, the best first.
    pub fn shortlist(&mut self, pod: &Pod, feasible: &NodeSet, count: usize, cache: &Cache, seed: u64) -> Vec<Sym> {
        let Totals::Open { sample, totals, .. } = self.totals_of(pod, feasible, cache, &[], true) else {
            return Vec::new();
        };
        let (nodes, tie_breaker) = (cache.nodes(), tie_breaker(pod, seed));
        let mut ranked: Vec<_> = sample
            .iter()
            .zip(totals)
            .map(|(node, total)| (-total, nodes.distance(*node, tie_breaker), *node))
            .collect();
        if count < ranked.len() {
            ranked.select_nth_unstable(count);
            ranked.truncate(count);
        }
        ranked.sort_unstable();
        ranked.into_iter().map(|(.., node)| nodes.name(node).clone()).collect()
    }

    /// The weighted points for a hook's scores.
    pub fn hook_points(&self, nodes: &[Sym], scores: &[f64]) -> Vec<(Sym, Score)> {
        let weight = self.hook.as_ref().map_or(0, |(entry, _)| entry.weight);
        nodes.iter().cloned().zip(scores.iter().map(|score| weight * (score * POINT as f64) as Score)).collect()
    }

    /// Each plugin's weighted points for each of `nodes`, in order. Plugins that tell none apart may be left out, and one with two scores is listed twice.
    pub fn points_by_plugin(&mut self, pod: &Pod, nodes: &NodeSet, cache: &Cache) -> Vec<(&'static str, Vec<f64>)> {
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
        for (Enabled { plugin, weight }, formula_score) in &mut self.formula_scores {
            let reading = formula_score.read(pod, nodes, cache);
            card.push((
                plugin.name,
                nodes.iter().map(|node| (reading.points(node) * *weight) as f64 / POINT as f64).collect(),
            ));
        }
        card
    }

    /// One of the top-scoring nodes, or `None` if `feasible` is empty.
    pub fn choose(&mut self, pod: &Pod, feasible: &NodeSet, cache: &Cache, bonus: Bonus, seed: u64) -> Option<NodeId> {
        cache.nodes().draw(&self.top_scoring(pod, feasible, cache, bonus), tie_breaker(pod, seed))
    }
}

/// Ties go by a hash of the pod's name: scattered like a random draw, yet the same whatever happened before.
pub(crate) fn tie_breaker(pod: &Pod, seed: u64) -> u64 {
    let mut hasher = foldhash::quality::FixedState::with_seed(seed).build_hasher();
    hasher.write(pod.namespace().as_bytes());
    hasher.write(pod.name.as_bytes());
    hasher.finish()
}

fn add_weighted(totals: &mut [Score], weight: i64, scores: &[i64]) {
    totals.iter_mut().zip(scores).for_each(|(total, score)| *total += weight * score);
}
