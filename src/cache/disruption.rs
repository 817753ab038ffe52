//! Which pods are on their way out, which must not be evicted, and what the disruption budgets have left.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;

use super::{Cache, Change, PodId};
use crate::model::{DisruptionBudget, Key, Kind, Name, Pod, Sym, Time, Uid};

/// A pod that is still there this long after its grace period is stuck, and its room is not counted on.
const OVERDUE_AFTER: Duration = Duration::from_mins(2);

/// How long a pod whose deletion was refused is left out of plans.
const SPARED_FOR: Duration = Duration::from_mins(5);

/// What preemption can expect of a placed pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EvictionState {
    Evictable,
    /// It is terminating or being evicted, and should be gone by this time.
    Leaving(Time),
    /// Deleting it would not free its room.
    Fixed,
}

enum Mark {
    Leaving(Time),
    Spared(Time),
}

pub(crate) struct BudgetAllowance {
    pub budget: DisruptionBudget,
    /// berth's victims that the budget's status has yet to count.
    uncounted: Vec<Uid>,
}

impl BudgetAllowance {
    pub fn left(&self) -> i32 {
        self.budget.disruptions_allowed - self.uncounted.len() as i32
    }

    /// Whether evicting a pod of the budget's namespace would use some of it.
    pub fn covers(&self, pod: &Pod) -> bool {
        self.budget.selector.matches(&pod.labels) && !self.budget.disrupted.iter().any(|name| **name == *pod.name)
    }
}

#[derive(Default)]
pub(super) struct Disruption {
    marks: HashMap<PodId, Mark>,
    /// By namespace, then name.
    budgets: HashMap<Sym, BTreeMap<Sym, BudgetAllowance>>,
}

impl Disruption {
    pub fn budget_keys(&self) -> impl Iterator<Item = Key> {
        self.budgets.iter().flat_map(|(namespace, budgets)| {
            budgets.keys().map(|name| Key::namespaced(Kind::PodDisruptionBudget, &(namespace.clone(), name.clone())))
        })
    }

    pub fn forget(&mut self, id: PodId) {
        self.marks.remove(&id);
    }

    pub fn terminating(&mut self, id: PodId, pod: &Pod, now: Time) {
        self.marks.insert(id, Mark::Leaving(now + Duration::from_secs(pod.grace.into()) + OVERDUE_AFTER));
    }

    fn allowances_mut(&mut self, pod: &Pod) -> impl Iterator<Item = &mut BudgetAllowance> {
        self.budgets.get_mut(pod.namespace()).into_iter().flat_map(BTreeMap::values_mut)
    }
}

impl Cache {
    pub fn eviction_state(&self, id: PodId) -> EvictionState {
        let pod = self.pod(id);
        match self.disruption.marks.get(&id) {
            _ if pod.shape.is_mirror() => EvictionState::Fixed,
            Some(Mark::Leaving(by)) if *by > self.now => EvictionState::Leaving(*by),
            Some(Mark::Spared(until)) if *until > self.now => EvictionState::Fixed,
            _ if pod.terminating => EvictionState::Fixed,
            _ => EvictionState::Evictable,
        }
    }

    /// Whether it is terminating or being evicted, however long that has taken.
    pub fn is_leaving(&self, id: PodId) -> bool {
        self.pod(id).terminating || matches!(self.disruption.marks.get(&id), Some(Mark::Leaving(_)))
    }

    /// False if no pod is.
    pub fn has_leavers(&self) -> bool {
        !self.disruption.marks.is_empty()
    }

    pub fn allowances(&self, namespace: &Sym) -> impl Iterator<Item = &BudgetAllowance> {
        self.disruption.budgets.get(namespace).into_iter().flat_map(BTreeMap::values)
    }

    /// Counts a pod as leaving, from before the API server says so.
    pub fn mark_evicting(&mut self, id: PodId) {
        let pod = self.pod(id).clone();
        if pod.terminating || matches!(self.eviction_state(id), EvictionState::Leaving(_)) {
            return;
        }
        self.disruption.marks.insert(id, Mark::Leaving(self.now + OVERDUE_AFTER));
        self.book(id);
        self.changes.extend(self.node_of(id).map(Change::Released));
        for allowance in self.disruption.allowances_mut(&pod).filter(|allowance| allowance.covers(&pod)) {
            allowance.uncounted.push(pod.uid.clone());
        }
    }

    /// Undoes `mark_evicting`. A pod that is `spared` is left out of plans for a while.
    pub fn reprieve(&mut self, id: PodId, spared: bool) {
        let pod = self.pod(id).clone();
        if pod.terminating {
            return;
        }
        self.disruption.forget(id);
        self.disruption.marks.extend(spared.then_some((id, Mark::Spared(self.now + SPARED_FOR))));
        self.book(id);
        self.disruption.allowances_mut(&pod).for_each(|allowance| allowance.uncounted.retain(|uid| *uid != pod.uid));
        self.changes.extend(self.node_of(id).map(Change::Released));
    }

    /// Stores a budget, or removes it.
    pub(super) fn replace_budget(&mut self, (namespace, name): Name, budget: Option<DisruptionBudget>) {
        let mut budgets = self.disruption.budgets.remove(&namespace).unwrap_or_default();
        let mut uncounted = budgets.remove(&name).map(|old| old.uncounted).unwrap_or_default();
        // The controller sees a deletion when berth does, so a new status is taken to count those seen so far.
        uncounted.retain(|uid| self.pod_id(uid).is_some_and(|id| !self.pod(id).terminating));
        budgets.extend(budget.map(|budget| (name, BudgetAllowance { budget, uncounted })));
        if !budgets.is_empty() {
            self.disruption.budgets.insert(namespace, budgets);
        }
    }
}
