//! Preferred terms, and the pull of the required affinity of the pods already placed.

use std::sync::Arc;

use foldhash::HashMap;

use super::query;
use crate::{
    cache::{Cache, Domain, LabelDomains, NodeCounts},
    framework::{Classes, Feasible, SetScore},
    model::{AffinityKind, AffinityTerm, Pod, Sym},
};

pub(super) struct PreferredTerms {
    pub hard_weight: i64,
    /// Skip the pods that have no preferred term themselves.
    pub needs_own_terms: bool,
}

/// For each topology key, what each of its domains has earned.
#[derive(Default)]
struct Earnings(Vec<(Sym, Arc<LabelDomains>, HashMap<Domain, i64>)>);

impl Earnings {
    fn add(&mut self, term: &AffinityTerm, weight: i64, pods: &NodeCounts, cache: &Cache) {
        if pods.is_empty() || weight == 0 {
            return;
        }
        let key = &term.topology_key;
        if !self.0.iter().any(|(known, ..)| known == key) {
            let topology = Some(cache.nodes().domains(key)).filter(|topology| !topology.labelled().is_empty());
            self.0.extend(topology.map(|topology| (key.clone(), topology, HashMap::default())));
        }
        let Some((_, topology, earnings)) = self.0.iter_mut().find(|(known, ..)| known == key) else { return };
        for (&node, &count) in pods {
            if let Some(domain) = topology.domain_of(node) {
                *earnings.entry(domain).or_default() += weight * i64::from(count);
            }
        }
    }
}

impl PreferredTerms {
    fn earnings(&self, pod: &Pod, cache: &Cache) -> Earnings {
        let mut earnings = Earnings::default();
        let mut has_own_terms = false;
        for term in &pod.shape.affinity {
            if let AffinityKind::Preferred(weight) = term.kind {
                has_own_terms = true;
                cache.count(&query([term]), |pods| earnings.add(term, weight.into(), pods, cache));
            }
        }
        if self.needs_own_terms && !has_own_terms {
            return earnings;
        }
        for (term, carriers) in cache.terms_matching(pod) {
            match term.kind {
                AffinityKind::Preferred(weight) => earnings.add(term, weight.into(), carriers, cache),
                AffinityKind::Required => earnings.add(term, self.hard_weight, carriers, cache),
                AffinityKind::RequiredAnti => {}
            }
        }
        earnings
    }
}

impl SetScore for PreferredTerms {
    fn divide(&mut self, pod: &Pod, classes: &mut Classes, cache: &Cache) {
        for (_, topology, earnings) in self.earnings(pod, cache).0 {
            earnings.keys().for_each(|domain| classes.separate(&topology, *domain));
        }
    }

    fn score(&mut self, pod: &Pod, feasible: &Feasible, cache: &Cache) -> Option<Vec<i64>> {
        let earnings = Some(self.earnings(pod, cache).0).filter(|earnings| !earnings.is_empty())?;
        let mut sums = vec![0; feasible.sample.len()];
        for (_, topology, earnings) in &earnings {
            for (node, sum) in feasible.sample.iter().zip(&mut sums) {
                *sum += topology.domain_of(*node).and_then(|domain| earnings.get(&domain)).unwrap_or(&0);
            }
        }
        let (min, max) = (*sums.iter().min()?, *sums.iter().max()?);
        let points = |sum: i64| (100.0 * ((sum - min) as f64 / (max - min) as f64)) as i64;
        (max > min).then(|| sums.into_iter().map(points).collect())
    }
}
