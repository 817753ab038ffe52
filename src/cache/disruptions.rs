//! Which pods are on their way out, which must not be evicted, and what the disruption budgets have left.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;

use super::PodId;
use crate::model::{DisruptionBudget, Key, Kind, Name, Pod, Sym, Time, Uid};

/// A pod that is still there this long after its grace period is stuck, and its room is not counted on.
const OVERDUE_AFTER: Duration = Duration::from_mins(2);

/// How long a pod whose eviction was refused is left out of plans.
const REFUSAL_HOLDS: Duration = Duration::from_mins(5);

/// What an eviction plan can expect of a placed pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EvictionState {
    Evictable,
    /// It is terminating or being evicted, and should be gone by this time.
    Leaving(Time),
    /// Its eviction was refused lately, or deleting it would not free its room.
    Unevictable,
}

enum Mark {
    Leaving { gone_by: Time },
    Refused { until: Time, why: Sym },
}

/// A PodDisruptionBudget, and what berth has used of it.
pub(crate) struct BudgetAllowance {
    pub name: Name,
    pub budget: DisruptionBudget,
    /// berth's victims that the budget's status has yet to count.
    uncounted: Vec<Uid>,
}

impl BudgetAllowance {
    pub fn left(&self) -> i32 {
        self.budget.disruptions_allowed - self.uncounted.len() as i32
    }

    /// Whether evicting a pod of the budget's namespace would use some of it.
    fn covers(&self, pod: &Pod) -> bool {
        self.budget.selector.matches(&pod.labels) && !self.budget.disrupted.iter().any(|name| **name == *pod.name)
    }
}

#[derive(Default)]
pub(crate) struct Disruptions {
    marks: HashMap<PodId, Mark>,
    /// By namespace, then name.
    budgets: HashMap<Sym, BTreeMap<Sym, BudgetAllowance>>,
}

impl Disruptions {
    /// The budgets that evicting the pod would use.
    pub fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a BudgetAllowance> {
        let in_namespace = self.budgets.get(pod.namespace()).into_iter().flat_map(BTreeMap::values);
        in_namespace.filter(|allowance| allowance.covers(pod))
    }

    /// How many budgets `budgets_of` looks at for the pod.
    pub fn budgets_beside(&self, pod: &Pod) -> usize {
        self.budgets.get(pod.namespace()).map_or(0, BTreeMap::len)
    }

    /// The pods that are terminating or being evicted, in no particular order.
    pub fn leaving(&self) -> impl Iterator<Item = PodId> {
        self.marks.iter().filter(|(_, mark)| matches!(mark, Mark::Leaving { .. })).map(|(id, _)| *id)
    }

    /// Whether the pod is terminating or being evicted, however long that has taken.
    pub fn is_leaving(&self, id: PodId) -> bool {
        matches!(self.marks.get(&id), Some(Mark::Leaving { .. }))
    }

    /// What the API server said when it refused to evict the pod, if that was lately.
    pub fn refusal(&self, id: PodId, now: Time) -> Option<&Sym> {
        match self.marks.get(&id)? {
            Mark::Refused { until, why } if *until > now => Some(why),
            _ => None,
        }
    }

    /// Each pod that has such a refusal, in no particular order.
    pub fn refusals(&self, now: Time) -> impl Iterator<Item = (PodId, &Sym)> {
        self.marks.keys().filter_map(move |id| Some((*id, self.refusal(*id, now)?)))
    }

    pub(super) fn state(&self, id: PodId, pod: &Pod, now: Time) -> EvictionState {
        match self.marks.get(&id) {
            _ if pod.shape.is_mirror() => EvictionState::Unevictable,
            Some(Mark::Leaving { gone_by }) if *gone_by > now => EvictionState::Leaving(*gone_by),
            Some(Mark::Refused { until, .. }) if *until > now => EvictionState::Unevictable,
            _ if pod.terminating => EvictionState::Unevictable,
            _ => EvictionState::Evictable,
        }
    }

    pub(super) fn budget_keys(&self) -> impl Iterator<Item = Key> {
        let all = self.budgets.values().flat_map(BTreeMap::values);
        all.map(|allowance| Key::namespaced(Kind::PodDisruptionBudget, &allowance.name))
    }

    pub(super) fn forget(&mut self, id: PodId) {
        self.marks.remove(&id);
    }

    pub(super) fn mark_terminating(&mut self, id: PodId, pod: &Pod, now: Time) {
        self.marks.insert(id, Mark::Leaving { gone_by: now + Duration::from_secs(pod.grace.into()) + OVERDUE_AFTER });
    }

    pub(super) fn mark_evicting(&mut self, id: PodId, pod: &Pod, now: Time) {
        self.marks.insert(id, Mark::Leaving { gone_by: now + OVERDUE_AFTER });
        for allowance in self.allowances_mut(pod).filter(|allowance| allowance.covers(pod)) {
            allowance.uncounted.push(pod.uid.clone());
        }
    }

    pub(super) fn unmark_evicting(&mut self, id: PodId, pod: &Pod, refusal: Option<Sym>, now: Time) {
        self.forget(id);
        self.marks.extend(refusal.map(|why| (id, Mark::Refused { until: now + REFUSAL_HOLDS, why })));
        for allowance in self.allowances_mut(pod) {
            allowance.uncounted.retain(|uid| *uid != pod.uid);
        }
    }

    fn allowances_mut(&mut self, pod: &Pod) -> impl Iterator<Item = &mut BudgetAllowance> + use<'_> {
        self.budgets.get_mut(pod.namespace()).into_iter().flat_map(BTreeMap::values_mut)
    }

    /// Stores a budget, or removes it. `still_runs` says of a victim that its deletion has not been seen yet.
    pub(super) fn replace_budget(
        &mut self,
        name: &Name,
        budget: Option<DisruptionBudget>,
        still_runs: impl Fn(&Uid) -> bool,
    ) {
        let mut budgets = self.budgets.remove(&name.0).unwrap_or_default();
        let mut uncounted = budgets.remove(&name.1).map(|old| old.uncounted).unwrap_or_default();
        // The controller sees a deletion when berth does, so a new status is taken to count those seen so far.
        uncounted.retain(still_runs);
        budgets
            .extend(budget.map(|budget| (name.1.clone(), BudgetAllowance { name: name.clone(), budget, uncounted })));
        if !budgets.is_empty() {
            self.budgets.insert(name.0.clone(), budgets);
        }
    }
}
