//! Counts a plan's victims against the disruption budgets.

use foldhash::HashMap;

use super::{Cause, VictimGroup};
use crate::{
    cache::{Cache, PodId},
    model::Name,
};

/// How many pods a plan has taken of each budget.
#[derive(Clone, Default)]
pub(super) struct BudgetUse(HashMap<Name, i32>);

impl BudgetUse {
    /// Counts some pods. Returns how many of them a budget has no room for.
    pub fn take(&mut self, pods: &[PodId], cache: &Cache) -> usize {
        let mut over = 0;
        // A pod that is leaving has been counted by its budgets already.
        for pod in pods.iter().filter(|id| !cache.disruptions().is_leaving(**id)).filter_map(|id| cache.get(*id)) {
            let mut is_over = false;
            for allowance in cache.disruptions().budgets_of(pod) {
                let taken = self.0.entry(allowance.name.clone()).or_default();
                *taken += 1;
                is_over |= *taken > allowance.left();
            }
            over += usize::from(is_over);
        }
        over
    }

    /// The same for groups. `None` if a reclaimed or backfilled pod is over a budget: only priority may break one.
    pub fn take_groups(&mut self, groups: &[VictimGroup], cache: &Cache) -> Option<usize> {
        let mut over = 0;
        for group in groups {
            match self.take(&group.pods, cache) {
                1.. if matches!(group.cause, Cause::Reclaim | Cause::Backfill) => return None,
                count => over += count,
            }
        }
        Some(over)
    }
}
