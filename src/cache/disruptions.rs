//! Which pods are on their way out, which must not be evicted, and what the disruption budgets have left.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;
use smallvec::SmallVec;

use super::{PodId, SelectorIndex, SelectorIndexKey};
use crate::model::{DisruptionBudget, Key, Kind, Name, Pod, PodMatch, Selector, Sym, Time, Uid};

/// A pod that is still there this long after its grace period is stuck, and its room is not counted on.
const OVERDUE_AFTER: Duration = Duration::from_mins(2);

/// How long a pod whose eviction was refused is left out of plans.
const REFUSAL_HOLDS: Duration = Duration::from_mins(5);

/// A budget that allows this many evictions does not limit the victims on any one node.
const AMPLE: i32 = 1024;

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
    index_keys: Vec<SelectorIndexKey>,
}

/// All that the choice of victims on one node reads of a budget.
#[derive(PartialEq)]
struct BudgetTerms<'a> {
    selector: &'a Selector,
    disrupted: &'a [String],
    allows_any: bool,
    left: i32,
}

impl BudgetAllowance {
    pub fn left(&self) -> i32 {
        self.budget.disruptions_allowed - self.uncounted.len() as i32
    }

    /// Whether evicting a pod of the budget's namespace would use some of it.
    fn covers(&self, pod: &Pod) -> bool {
        self.budget.selector.matches(&pod.labels) && !self.budget.disrupted.iter().any(|name| **name == *pod.name)
    }

    fn pods(&self) -> PodMatch {
        PodMatch::in_namespace(&self.name.0, Some(self.budget.selector.clone()))
    }

    fn terms(&self) -> BudgetTerms<'_> {
        let DisruptionBudget { selector, disruptions_allowed, disrupted } = &self.budget;
        BudgetTerms { selector, disrupted, allows_any: *disruptions_allowed > 0, left: self.left().clamp(0, AMPLE) }
    }

    /// Returns its pods, if the change matters to the choice of victims.
    fn edit_uncounted(&mut self, edit: impl FnOnce(&mut Vec<Uid>)) -> Option<PodMatch> {
        let before = self.terms().left;
        edit(&mut self.uncounted);
        (self.terms().left != before).then(|| self.pods())
    }
}

/// The budgets of one namespace.
#[derive(Default)]
struct Budgets {
    by_name: BTreeMap<Sym, BudgetAllowance>,
    index: SelectorIndex<Sym>,
}

impl Budgets {
    /// Those that cover the pod, in order.
    fn covering<'a>(&'a self, pod: &'a Pod) -> SmallVec<[&'a BudgetAllowance; 2]> {
        let near = self.index.near(pod).map(|name| &self.by_name[name]);
        let mut covering: SmallVec<[_; 2]> = near.filter(|allowance| allowance.covers(pod)).collect();
        covering.sort_unstable_by_key(|allowance| &allowance.name.1);
        covering
    }
}

#[derive(Default)]
pub(crate) struct Disruptions {
    marks: HashMap<PodId, Mark>,
    /// By namespace.
    budgets: HashMap<Sym, Budgets>,
}

impl Disruptions {
    /// The budgets that evicting the pod would use.
    pub fn budgets_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a BudgetAllowance> {
        self.budgets.get(pod.namespace()).map(|budgets| budgets.covering(pod)).unwrap_or_default().into_iter()
    }

    /// Whether the pod's namespace has any budget.
    pub fn has_budgets_beside(&self, pod: &Pod) -> bool {
        self.budgets.contains_key(pod.namespace())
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
        let all = self.budgets.values().flat_map(|budgets| budgets.by_name.values());
        all.map(|allowance| Key::namespaced(Kind::PodDisruptionBudget, &allowance.name))
    }

    pub(super) fn forget(&mut self, id: PodId) {
        self.marks.remove(&id);
    }

    pub(super) fn mark_terminating(&mut self, id: PodId, pod: &Pod, now: Time) {
        self.marks.insert(id, Mark::Leaving { gone_by: now + Duration::from_secs(pod.grace.into()) + OVERDUE_AFTER });
    }

    /// This and the next two return the pods whose budgets have changed.
    pub(super) fn mark_evicting(&mut self, id: PodId, pod: &Pod, now: Time) -> Vec<PodMatch> {
        self.marks.insert(id, Mark::Leaving { gone_by: now + OVERDUE_AFTER });
        let Some(Budgets { by_name, index }) = self.budgets.get_mut(pod.namespace()) else { return Vec::new() };
        let mut changed = Vec::new();
        for name in index.near(pod) {
            let allowance = by_name.get_mut(name).filter(|allowance| allowance.covers(pod));
            changed.extend(allowance.and_then(|it| it.edit_uncounted(|uids| uids.push(pod.uid.clone()))));
        }
        changed
    }

    pub(super) fn unmark_evicting(&mut self, id: PodId, pod: &Pod, refusal: Option<Sym>, now: Time) -> Vec<PodMatch> {
        self.forget(id);
        self.marks.extend(refusal.map(|why| (id, Mark::Refused { until: now + REFUSAL_HOLDS, why })));
        // The pod's labels may have changed since it was marked.
        let mut changed = Vec::new();
        for allowance in self.budgets.get_mut(pod.namespace()).into_iter().flat_map(|it| it.by_name.values_mut()) {
            changed.extend(allowance.edit_uncounted(|uids| uids.retain(|uid| *uid != pod.uid)));
        }
        changed
    }

    /// Stores a budget, or removes it. `still_runs` says of a victim that its deletion has not been seen yet.
    pub(super) fn replace_budget(
        &mut self,
        name: &Name,
        budget: Option<DisruptionBudget>,
        still_runs: impl Fn(&Uid) -> bool,
    ) -> Vec<PodMatch> {
        let Budgets { by_name, index } = self.budgets.entry(name.0.clone()).or_default();
        let old = by_name.remove(&name.1);
        old.iter().for_each(|old| index.remove(old.index_keys.iter().cloned(), &name.1));
        let new = budget.map(|budget| {
            // The controller sees a deletion when berth does, so a new status is taken to count those seen so far.
            let uncounted = old.iter().flat_map(|old| &old.uncounted).filter(|uid| still_runs(uid)).cloned().collect();
            let mut new = BudgetAllowance { name: name.clone(), budget, uncounted, index_keys: Vec::new() };
            new.index_keys = index.choose_keys(&[new.pods()]);
            index.insert(new.index_keys.iter().cloned(), &name.1);
            new
        });
        let has_changed = old.as_ref().map(BudgetAllowance::terms) != new.as_ref().map(BudgetAllowance::terms);
        let mut changed = Vec::from_iter(old.iter().chain(&new).filter(|_| has_changed).map(BudgetAllowance::pods));
        changed.dedup();
        by_name.extend(new.map(|new| (name.1.clone(), new)));
        if by_name.is_empty() {
            self.budgets.remove(&name.0);
        }
        changed
    }
}
