//! Which waiting pod goes next, and trying again those that wait for the shares to change.

use std::time::Duration;

use super::Engine;
use crate::{
    cache::{Change, PodId},
    fairness::Order,
    model::{Pod, Time},
    placement::{FilterSet, may_reclaim},
    queue::{QueueState, Subqueue},
};

const SWEEP_AFTER: Duration = Duration::from_secs(1);
/// Each group of pods that a sweep wakes puts the next one off by this much.
const PAUSE_PER_GROUP: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Turns {
    order: Order,
    sweep_at: Option<Time>,
    rests_until: Time,
}

impl Turns {
    pub fn next_deadline(&self) -> Option<Time> {
        self.sweep_at
    }
}

impl Engine {
    pub(super) fn line_of(&self, pod: &Pod) -> Subqueue {
        let shares = || self.profiles.get(&pod.shape.scheduler).is_some_and(|profile| profile.queues.is_some());
        match self.cache.ledger().filter(|_| shares()).map(|ledger| ledger.line_of(pod)) {
            _ if pod.gang().is_some_and(|key| self.gangs.is_urgent(key)) => Subqueue::Urgent,
            Some((queue, pool)) => Subqueue::Fair(queue as u32, pool as u32),
            None => Subqueue::Plain,
        }
    }

    /// Has a pod that is in the queue stand in the line where it now belongs.
    pub(super) fn reline(&mut self, id: PodId) {
        if self.queue.has(id) {
            let pod = self.cache.pod(id);
            self.queue.assign(id, pod.priority(), self.line_of(pod));
        }
    }

    /// Makes the ledger anew if it is out of date. A list that is under way would only outdate it again.
    pub(super) fn settle_queues(&mut self) {
        if !(self.feeds.all_current() && self.cache.settle()) {
            return;
        }
        Vec::from_iter(self.cache.pod_ids()).into_iter().for_each(|id| self.reline(id));
        self.queue.take_dirty();
        self.turns.order = Order::default();
        for (line, ledger) in self.queue.ready_lines().zip(self.cache.ledger().into_iter().cycle()) {
            if let Subqueue::Fair(queue, pool) = line {
                self.turns.order.set_ready((queue as usize, pool as usize), true, ledger);
            }
        }
        self.statuses.start_over();
        self.billing.is_dirty = true;
        self.outside_changes += 1;
    }

    /// Gangs that are owed room go first. Then each pool's fairest queue offers its first pod, and the first of those goes.
    pub(super) fn next_pod(&mut self) -> Option<PodId> {
        let Some(ledger) = self.cache.ledger() else { return self.queue.peek() };
        for line in self.queue.take_dirty() {
            if let Subqueue::Fair(queue, pool) = line {
                self.turns.order.set_ready((queue as usize, pool as usize), self.queue.head(line).is_some(), ledger);
            }
        }
        let fairest = self.turns.order.next(ledger).map(|(queue, pool)| Subqueue::Fair(queue as u32, pool as u32));
        let first = || fairest.chain([Subqueue::Plain]).filter_map(|line| self.queue.head(line)).min();
        self.queue.head(Subqueue::Urgent).or_else(first).map(|(_, id)| id)
    }

    /// Any pod that comes or goes changes the shares, and so what a parked pod might take back.
    pub(super) fn plan_sweep(&mut self, changes: &[Change], now: Time) {
        let moves_shares = |change: &Change| {
            matches!(
                change,
                Change::PodArrived(..)
                    | Change::PodLeft(..)
                    | Change::Node(_)
                    | Change::NodeRemoved(_)
                    | Change::Shares
            )
        };
        if self.cache.ledger().is_some()
            && self.queue.len(QueueState::Unschedulable) > 0
            && changes.iter().any(moves_shares)
        {
            self.turns.sweep_at.get_or_insert((now + SWEEP_AFTER).max(self.turns.rests_until));
        }
    }

    pub(super) fn sweep(&mut self, now: Time) {
        if self.turns.sweep_at.take_if(|at| *at <= now).is_none() {
            return;
        }
        let woken = std::cell::Cell::new(0);
        self.queue.wake(false, "QueueShareUpdate", now, |pod, cause| {
            let wakes = cause.contains(FilterSet::SHARES)
                && !cause.contains(FilterSet::NOMINATED)
                && may_reclaim(pod, &self.cache);
            woken.set(woken.get() + u32::from(wakes));
            wakes
        });
        self.turns.rests_until = now + PAUSE_PER_GROUP * woken.get();
    }
}
