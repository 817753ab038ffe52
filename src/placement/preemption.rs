//! Whom to evict so that a pod fits.
//!
//! On each node, every pod of lower priority is taken off, and as many as possible are put back, the most
//! important first. Pods that are leaving anyway stay off and cost nothing, so nobody is evicted in their place.

use std::{borrow::Cow, cmp::Reverse, time::Duration};

use super::{Diagnosis, Profile, diagnosis::Histogram, node_simulation::NodeSimulation};
use crate::{
    cache::{BudgetAllowance, Cache, Change, EvictionState, NodeId, NodeSet, PodId},
    model::{Pod, Sym, Time},
    plugins::Preemption,
};

/// A way to make room on one node.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub node: NodeId,
    /// Empty if the pods that are already leaving free enough.
    pub victims: Vec<PodId>,
    /// How many of the victims a disruption budget would rather keep.
    pub violations: usize,
    /// When those that are already leaving should be gone.
    pub clear_by: Option<Time>,
}

pub(super) fn started(pod: &Pod) -> u32 {
    pod.started.unwrap_or(u32::MAX)
}

/// The most important sort first. A daemon would only come back and wait, so it outranks its equals.
fn importance(pod: &Pod) -> impl Ord {
    (Reverse(pod.priority()), !pod.shape.is_daemon(), started(pod), pod.namespace(), &pod.name)
}

/// The least harmful sort first.
type Harm<'a> = ((usize, Option<i32>, usize), (i64, usize, usize), (Reverse<Option<u32>>, Option<Time>, &'a Sym));

fn harm<'a>(node: NodeId, ids: &[PodId], violations: usize, clear_by: Option<Time>, cache: &'a Cache) -> Harm<'a> {
    let victims = || ids.iter().map(|id| &**cache.pod(*id));
    let top = victims().map(Pod::priority).max();
    let at_top = || victims().filter(|victim| Some(victim.priority()) == top);
    let priorities: i64 = victims().map(|victim| i64::from(victim.priority()) - i64::from(i32::MIN)).sum();
    (
        (violations, top, at_top().filter(|victim| victim.shape.is_daemon()).count()),
        (priorities, ids.len(), victims().filter(|victim| victim.shape.is_daemon()).count()),
        (Reverse(at_top().map(started).min()), clear_by, cache.nodes().name(node)),
    )
}

impl Plan {
    pub fn harm<'a>(&self, cache: &'a Cache) -> Harm<'a> {
        harm(self.node, &self.victims, self.violations, self.clear_by, cache)
    }
}

/// A terminating pod that the preemptor does not outrank is counted on only if it is due to be gone this soon.
pub(super) const WORTH_THE_WAIT: Duration = Duration::from_mins(5);

/// The pods on one node that a preemptor can have out of its way.
#[derive(Default)]
struct Underlings {
    evictable: Vec<PodId>,
    leaving: Vec<(PodId, Time)>,
}

impl Underlings {
    fn on(node: NodeId, pod: &Pod, rules: &Preemption, cache: &Cache) -> Self {
        let mut found = Self::default();
        for &id in &cache.nodes()[node].pods {
            let is_lower = cache.pod(id).priority() < pod.priority();
            let is_in_reach =
                || rules.may_evict(cache.pod(id)) && (!rules.within_queue || cache.share_a_queue(pod, cache.pod(id)));
            match cache.eviction_state(id) {
                EvictionState::Evictable if is_lower && is_in_reach() => found.evictable.push(id),
                EvictionState::Leaving(by) if is_lower || by <= cache.now + WORTH_THE_WAIT => {
                    found.leaving.push((id, by))
                }
                _ => {}
            }
        }
        found
    }

    fn all(&self) -> impl Iterator<Item = PodId> {
        self.evictable.iter().copied().chain(self.leaving.iter().map(|(id, _)| *id))
    }

    fn clear_by(&self) -> Option<Time> {
        self.leaving.iter().map(|(_, by)| *by).max()
    }

    /// Whether a plan here could do less harm than `best`. None does less than one of its victims alone would.
    fn may_beat(&self, best: &Harm, node: NodeId, cache: &Cache) -> bool {
        !self.leaving.is_empty() || self.evictable.iter().any(|id| harm(node, &[*id], 0, None, cache) < *best)
    }

    /// The trial must have all of them off the node, and pass.
    fn plan(mut self, node: NodeId, simulation: &mut NodeSimulation, cache: &Cache) -> Plan {
        self.evictable.sort_unstable_by_key(|id| importance(cache.pod(*id)));
        let mut order = over_budget(&self.evictable, cache);
        order.sort_by_key(|(_, violates)| !violates);
        order.retain(|(id, _)| {
            simulation.shift(cache.pod(*id), 1);
            let must_go = !simulation.passes();
            if must_go {
                simulation.shift(cache.pod(*id), -1);
            }
            must_go
        });
        let violations = order.iter().filter(|(_, violates)| *violates).count();
        Plan { node, victims: order.into_iter().map(|(id, _)| id).collect(), violations, clear_by: self.clear_by() }
    }
}

/// Each pod, and whether evicting it after those before it would break a budget.
pub(super) fn over_budget<'a>(pods: &[PodId], cache: &'a Cache) -> Vec<(PodId, bool)> {
    let mut left: Vec<(&BudgetAllowance, i32)> = Vec::new();
    let mut spend = |allowance: &'a BudgetAllowance| {
        let index = left.iter().position(|(known, _)| std::ptr::eq(*known, allowance)).unwrap_or_else(|| {
            left.push((allowance, allowance.left()));
            left.len() - 1
        });
        left[index].1 -= 1;
        left[index].1 < 0
    };
    let mut violates = |pod: &Pod| {
        let covering = cache.allowances(pod.namespace()).filter(|allowance| allowance.covers(pod));
        covering.fold(false, |broken, allowance| spend(allowance) | broken)
    };
    pods.iter().map(|id| (*id, violates(cache.pod(*id)))).collect()
}

impl Profile {
    pub fn preempts(&self) -> bool {
        self.preemption.is_some()
    }

    /// The best `limit` plans, best first. If there is none, `diagnosis` says why.
    pub fn preempt(
        &mut self,
        pod: &Pod,
        nominated: Option<&Sym>,
        limit: usize,
        diagnosis: &mut Diagnosis,
        cache: &Cache,
    ) -> Vec<Plan> {
        let node_count = cache.nodes().existing().len();
        let Some(rules) = self.preemption.clone().filter(|_| node_count > 0) else { return Vec::new() };
        if pod.shape.never_preempts {
            diagnosis.add_preemption("not eligible due to preemptionPolicy=Never");
            return Vec::new();
        }
        let promised = nominated.and_then(|name| cache.nodes().id(name));
        if let Some(plan) = promised.and_then(|node| self.prove(pod, node, &[], false, cache)) {
            return vec![plan];
        }
        if diagnosis.retry_at.is_some() {
            diagnosis.add_preemption("not eligible while room that is kept for DaemonSet pods may come free");
            return Vec::new();
        }

        let (mut plans, mut reasons) = (Vec::new(), Histogram::default());
        let mut hopeless = diagnosis.contested.len();
        reasons.add("Preemption is not helpful for scheduling", node_count - hopeless);
        if hopeless > 0 && cache.has_pods_below(pod.priority()) {
            let (mut simulation, mut best) = (self.simulation(pod, &diagnosis.contested, cache), None::<Harm>);
            for node in diagnosis.contested.iter() {
                let underlings = Underlings::on(node, pod, &rules, cache);
                if underlings.all().next().is_none()
                    || best.is_some_and(|best| !underlings.may_beat(&best, node, cache))
                {
                    continue;
                }
                hopeless -= 1;
                simulation.visit(node);
                underlings.all().for_each(|id| simulation.shift(cache.pod(id), -1));
                let fails = simulation.object(&mut |filter, reason| {
                    diagnosis.rejected_by.insert(filter);
                    reasons.add(reason, 1);
                });
                if !fails {
                    let plan = underlings.plan(node, &mut simulation, cache);
                    best = best.into_iter().chain((limit == 1).then(|| plan.harm(cache))).min();
                    plans.push(plan);
                }
            }
        }
        if plans.is_empty() {
            reasons.add("No preemption victims found for incoming pod", hopeless);
            diagnosis.add_preemption(format_args!("0/{node_count} nodes are available: {reasons}"));
        }
        plans.sort_by_cached_key(|plan| plan.harm(cache));
        plans.truncate(limit);
        plans
    }

    /// The plan to evict `victims`, if that lets the pod onto the node and, should it be `minimal`, no fewer would.
    pub fn prove(&mut self, pod: &Pod, node: NodeId, victims: &[PodId], minimal: bool, cache: &Cache) -> Option<Plan> {
        cache.nodes().get(node)?;
        let mut underlings = Underlings::on(node, pod, self.preemption.as_ref()?, cache);
        let known = victims.iter().all(|victim| underlings.all().any(|id| id == *victim));
        underlings.evictable = victims.to_vec();
        underlings.leaving.retain(|(id, _)| !victims.contains(id));
        underlings.all().next().filter(|_| known)?;

        let mut simulation = self.simulation(pod, &NodeSet::from_iter([node]), cache);
        simulation.visit(node);
        underlings.all().for_each(|id| simulation.shift(cache.pod(id), -1));
        let suffices = simulation.passes();
        let is_needed = |id: &PodId| {
            simulation.shift(cache.pod(*id), 1);
            let needed = !simulation.passes();
            simulation.shift(cache.pod(*id), -1);
            needed
        };
        let proved = suffices && (!minimal || victims.iter().all(is_needed));
        proved.then(|| Plan { node, victims: victims.to_vec(), violations: 0, clear_by: underlings.clear_by() })
    }

    /// Whether a change on one node may have made evictions there worth while.
    pub(super) fn may_open_preemption(&self, pod: &Pod, change: &Change, cache: &Cache) -> bool {
        let Some(rules) = self.preemption.as_ref().filter(|_| cache.has_pods_below(pod.priority())) else {
            return false;
        };
        let node = match change {
            _ if pod.shape.never_preempts => return false,
            Change::Node(id) | Change::PodLeft(_, id) | Change::Released(id) => *id,
            _ => return false,
        };
        cache.nodes().get(node).is_some_and(|state| {
            let underlings = Underlings::on(node, pod, rules, cache);
            underlings.all().next().is_some() && {
                let mut emptied = state.clone();
                underlings.all().for_each(|id| emptied.charge(&cache.pod(id).shape, -1));
                self.admits_beside_nominees(pod, node, Cow::Owned(emptied), cache)
            }
        })
    }
}
