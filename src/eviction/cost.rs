//! Who should go: the one ranking of sets of victims.

use std::cmp::Reverse;

use super::{Cause, VictimGroup};
use crate::{
    cache::PodId,
    framework::ClusterState,
    model::{Pod, Time},
};

/// The end of a pod of which that is not known.
pub(super) const NO_BOUND: u32 = u32::MAX;

/// The lesser is the better. The fields are compared in this order.
///
/// For lone victims of priority alone, this is kube-scheduler's order, but that a daemon outranks its equals.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Cost {
    /// For pods that are waited for, when the last should end, in seconds of Unix time. It may be `NO_BOUND`.
    pub(super) free_at: u32,
    /// How many of the victims a disruption budget would rather keep.
    pub over_budget: usize,
    /// Of the victims in the claimant's own queue. Borrowed work goes before any of those.
    top_priority: Option<i32>,
    daemons_at_top: usize,
    top_reclaimed_priority: Option<i32>,
    /// What reclaimed pods and whole gangs lose, in millionths of their pool or node.
    resources_lost: u64,
    priority_sum: i64,
    victims: usize,
    daemons: usize,
    /// The earliest start among the victims of the top priority. The later it is, the less work is lost.
    earliest_start: Reverse<Option<(Reverse<i32>, u32)>>,
    /// When the pods that are leaving already should be gone.
    pub clear_by: Option<Time>,
}

/// The pod's largest share of any resource, in millionths: of its pool, or of its node where there are no queues.
pub(super) fn size(id: PodId, pod: &Pod, cluster: &ClusterState) -> u64 {
    let Some(node) = cluster.node_of(id) else { return 0 };
    let pool = cluster.ledger().and_then(|ledger| Some(&ledger.pools[ledger.pools.of(node)?].total));
    let shares = pod.shape.demand.requests.iter().filter_map(|(name, amount)| {
        let total =
            pool.map_or_else(|| cluster.nodes()[node].room.level(name).allocatable.into(), |pool| pool.get(name));
        (total > 0).then(|| (amount as f64 / total as f64 * 1e6) as u64)
    });
    shares.max().unwrap_or(0)
}

impl Cost {
    pub(super) fn of(groups: &[VictimGroup], cluster: &ClusterState) -> Self {
        let mut cost = Self::default();
        for group in groups {
            group.pods.iter().for_each(|id| cost.add(*id, group.cause, group.gang.is_some(), cluster));
        }
        cost
    }

    /// No set of victims that has this pod costs less.
    pub(super) fn of_one(id: PodId, cause: Cause, cluster: &ClusterState) -> Self {
        let mut cost = Self::default();
        cost.add(id, cause, false, cluster);
        cost
    }

    /// Whether it has a victim that only a priority above this one can take.
    pub(super) fn needs_priority_above(self, priority: i32) -> bool {
        self.top_priority >= Some(priority)
    }

    /// The cost of waiting for this many pods to end.
    pub(super) fn of_waiting(pods: usize, free_at: u32) -> Self {
        Self { free_at, victims: pods, ..Self::default() }
    }

    /// Without the fields that only break ties.
    pub(super) fn harm(self) -> Self {
        Self { earliest_start: Reverse(None), clear_by: None, ..self }
    }

    fn add(&mut self, id: PodId, cause: Cause, is_of_whole_gang: bool, cluster: &ClusterState) {
        let pod = cluster.pod(id);
        self.add_priority(pod, cause);
        if cause.is_reclaim() || is_of_whole_gang {
            self.resources_lost = self.resources_lost.saturating_add(size(id, pod, cluster));
        }
    }

    fn add_priority(&mut self, pod: &Pod, cause: Cause) {
        let (priority, is_daemon) = (pod.priority(), usize::from(pod.shape.is_daemon()));
        if cause.is_reclaim() {
            self.top_reclaimed_priority = self.top_reclaimed_priority.max(Some(priority));
        } else if Some(priority) > self.top_priority {
            (self.top_priority, self.daemons_at_top) = (Some(priority), is_daemon);
        } else if Some(priority) == self.top_priority {
            self.daemons_at_top += is_daemon;
        }
        self.priority_sum += i64::from(priority) - i64::from(i32::MIN);
        self.victims += 1;
        self.daemons += is_daemon;
        let start = (Reverse(priority), pod.start_time());
        self.earliest_start.0 = Some(self.earliest_start.0.map_or(start, |earliest| earliest.min(start)));
    }
}
