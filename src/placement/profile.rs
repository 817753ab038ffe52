//! One `schedulerName` and its plugins.

use std::hash::{BuildHasher, Hasher};

use super::{Diagnosis, FilterSet, ranking::Ranking};
use crate::{
    cache::{Cache, Change, Memo, NodeId, NodeSet},
    config::{self, Enabled, Extender, Point, ProfileConfig, Settings},
    model::{Demand, Pod, Shared, Sym},
    plugins::{
        Descriptor, Feasible, Filter, LocalScore, NodeReadable, POINT, Permit, Plugin, Score, Scorer, SetScore, Sieve,
        Verdict, Wake,
    },
};

struct FilterEntry {
    filter: Box<dyn Filter>,
    pre_filters: bool,
    filters: bool,
}

#[derive(Default)]
pub(crate) struct Profile {
    pub name: Sym,
    /// The plugins at each of `Point::ALL`, for display.
    pub lineup: Vec<Vec<Enabled>>,
    gates: Vec<fn(&Pod) -> bool>,
    filters: Vec<FilterEntry>,
    local_scores: Vec<(i64, Box<dyn LocalScore>)>,
    set_scores: Vec<(i64, Box<dyn SetScore>)>,
    pub permits: Vec<Box<dyn Permit>>,
    extenders: Vec<Extender>,
    rankings: Memo<Shared<Demand>, Ranking>,
}

impl Profile {
    pub(super) fn build(config: &ProfileConfig, settings: &Settings, registry: &[Descriptor]) -> config::Result<Self> {
        let mut plugins = foldhash::HashMap::<&str, Plugin>::default();
        for Descriptor { info, build } in registry {
            plugins.insert(info.name, build(config.args(info.name), settings)?);
        }
        let mut profile = Self {
            name: config.name.into(),
            lineup: Point::ALL.iter().map(|(point, _)| config.at(*point).to_vec()).collect(),
            filters: vec![FilterEntry { filter: Box::new(NodeReadable), pre_filters: false, filters: true }],
            extenders: settings.extenders.clone(),
            ..Self::default()
        };
        let runs_at = |point, name| config.at(point).iter().any(|entry| entry.plugin.name == name);
        for point in [Point::PreEnqueue, Point::Filter, Point::PreFilter, Point::Score, Point::Permit] {
            for &Enabled { plugin: info, weight } in config.at(point) {
                let plugin = plugins.entry(info.name).or_default();
                match point {
                    Point::PreEnqueue => profile.gates.extend(plugin.gate),
                    Point::Permit => profile.permits.extend(plugin.permit.take()),
                    Point::Score => match plugin.scorer.take() {
                        Some(Scorer::Local(scorer)) => profile.local_scores.push((weight, scorer)),
                        Some(Scorer::Set(scorer)) => profile.set_scores.push((weight, scorer)),
                        None => {}
                    },
                    _ => profile.filters.extend(plugin.filter.take().map(|filter| FilterEntry {
                        filter,
                        pre_filters: runs_at(Point::PreFilter, info.name),
                        filters: point == Point::Filter,
                    })),
                }
            }
        }
        Ok(profile)
    }

    /// Whether the pod is to be left alone for now, with no word.
    pub fn gates(&self, pod: &Pod) -> bool {
        self.gates.iter().any(|gate| gate(pod))
    }

    /// What the pod needs that berth does not implement.
    pub fn unsupported(&self, pod: &Pod) -> Option<Sym> {
        pod.shape.unsupported.clone().or_else(|| {
            let extender = self.extenders.iter().find(|e| e.essential && e.manages(&pod.shape.demand.requests))?;
            Some(format!("berth does not call extenders, and the pod needs {:?}", extender.url_prefix).as_str().into())
        })
    }

    fn sift(&mut self, pod: &Pod, cache: &Cache, mut sieve: Sieve) -> Sieve {
        for (index, entry) in self.filters.iter_mut().enumerate().filter(|(_, entry)| entry.pre_filters) {
            sieve.enter(index);
            entry.filter.pre_filter(pod, cache, &mut sieve);
        }
        for (index, entry) in self.filters.iter_mut().enumerate().filter(|(_, entry)| entry.filters) {
            if sieve.remaining().is_empty() {
                break;
            }
            sieve.enter(index);
            entry.filter.filter(pod, cache, &mut sieve);
        }
        sieve
    }

    /// The nodes that pass every filter.
    pub fn feasible(&mut self, pod: &Pod, cache: &Cache) -> NodeSet {
        self.sift(pod, cache, Sieve::new(cache.nodes().existing().clone(), false)).into_remaining()
    }

    /// The reasons, for a pod that has no feasible node.
    pub fn diagnose(&mut self, pod: &Pod, cache: &Cache) -> Diagnosis {
        let nodes = cache.nodes().existing();
        Diagnosis::new(self.sift(pod, cache, Sieve::new(nodes.clone(), true)), nodes.len())
    }

    /// The feasible nodes with the highest weighted sum of scores.
    pub fn top_scoring(&mut self, pod: &Pod, feasible: &NodeSet, cache: &Cache) -> NodeSet {
        for (_, scorer) in &mut self.local_scores {
            if scorer.revise(cache) {
                self.rankings.clear();
            }
        }
        let demand = &pod.shape.demand;
        let ranking = self.rankings.get_or(demand, Ranking::default);
        ranking.refresh(feasible, cache.nodes(), |nodes| {
            let mut totals = vec![0; nodes.len()];
            for (weight, scorer) in &self.local_scores {
                add_weighted(&mut totals, *weight, &scorer.score(demand, nodes, cache));
            }
            totals
        });

        let feasible = Feasible::new(feasible);
        let mut totals: Option<Vec<Score>> = None;
        for (weight, scorer) in &mut self.set_scores {
            if let Some(points) = scorer.score(pod, &feasible, cache) {
                let local = || feasible.list().iter().map(|node| ranking.score(*node)).collect();
                add_weighted(totals.get_or_insert_with(local), *weight * POINT, &points);
            }
        }
        let Some(totals) = totals else {
            return ranking.top(feasible.set);
        };
        let best = totals.iter().max();
        feasible.list().iter().zip(&totals).filter(|(_, total)| Some(*total) == best).map(|(node, _)| *node).collect()
    }

    /// One of the top-scoring nodes, or `None` if `feasible` is empty.
    ///
    /// Ties go by a hash of the pod's name: as even as a random draw, yet the same whatever happened before.
    pub fn choose(&mut self, pod: &Pod, feasible: &NodeSet, cache: &Cache, seed: u64) -> Option<NodeId> {
        let top = self.top_scoring(pod, feasible, cache);
        let mut hasher = foldhash::quality::FixedState::with_seed(seed).build_hasher();
        hasher.write(pod.namespace().as_bytes());
        hasher.write(pod.name.as_bytes());
        top.nth(hasher.finish().checked_rem(top.len() as u64)? as usize)
    }

    /// The strictest of the permit plugins' verdicts.
    pub fn permit(&mut self, pod: &Pod, node: NodeId, cache: &Cache) -> Verdict {
        let verdicts = self.permits.iter_mut().map(|plugin| plugin.permit(pod, node, cache));
        verdicts.fold(Verdict::Allow, |strictest, verdict| match (strictest, verdict) {
            (Verdict::Wait(a), Verdict::Wait(b)) => Verdict::Wait(a.min(b)),
            (denied @ Verdict::Deny(_), _) | (_, denied @ Verdict::Deny(_)) => denied,
            (Verdict::Allow, other) | (other, Verdict::Allow) => other,
        })
    }

    fn rejecters(&self, set: FilterSet) -> impl Iterator<Item = &dyn Filter> {
        let members = self.filters.iter().enumerate().filter(move |(index, _)| set.contains(*index));
        members.map(|(_, entry)| &*entry.filter)
    }

    /// Whether the arrival of some pod could wake a pod that these filters rejected.
    pub fn watches_arrivals(&self, rejected_by: FilterSet) -> bool {
        self.rejecters(rejected_by).any(Filter::watches_arrivals)
    }

    /// Whether `change` may let in a pod that these filters rejected.
    pub fn wakes(&self, pod: &Pod, rejected_by: FilterSet, change: &Change, cache: &Cache) -> bool {
        if rejected_by.is_empty() {
            return matches!(change, Change::Node(_));
        }
        self.rejecters(rejected_by).any(|filter| match filter.wakes(pod, change, cache) {
            Wake::No => false,
            Wake::Yes => true,
            Wake::IfAdmitted(id) => (cache.nodes().get(id))
                .is_some_and(|node| self.filters.iter().all(|entry| !entry.filters || entry.filter.admits(pod, node))),
        })
    }
}

fn add_weighted(totals: &mut [Score], weight: i64, scores: &[i64]) {
    totals.iter_mut().zip(scores).for_each(|(total, score)| *total += weight * score);
}
