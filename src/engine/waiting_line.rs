//! The order in which the jobs that wait for a pool get room reserved.
//!
//! The queues take turns: first the longest-waiting job of each, then the second of each, and so on. So a queue with a
//! long backlog cannot fill the front of the line.

use std::collections::{BTreeMap, BTreeSet};

use crate::{cache::Seniority, model::Sym};

/// Counting further would cost more than the number is worth.
const MAX_PLACE: usize = 1000;

#[derive(Default)]
pub(super) struct WaitingLine {
    by_queue: BTreeMap<Sym, BTreeSet<Seniority>>,
    /// The first `depth` jobs, unless `is_stale`.
    front: Vec<Seniority>,
    is_stale: bool,
    depth: usize,
}

impl WaitingLine {
    pub fn is_empty(&self) -> bool {
        self.by_queue.is_empty()
    }

    pub fn join(&mut self, queue: &Sym, job: Seniority, depth: usize) {
        let jobs = self.by_queue.entry(queue.clone()).or_default();
        self.is_stale |=
            (jobs.insert(job) && jobs.iter().take(depth).any(|other| *other == job)) || depth != self.depth;
        self.depth = depth;
    }

    pub fn leave(&mut self, queue: &Sym, job: Seniority) {
        if self.by_queue.get_mut(queue).is_some_and(|jobs| jobs.remove(&job) && jobs.is_empty()) {
            self.by_queue.remove(queue);
        }
        self.is_stale |= self.front.contains(&job);
    }

    /// Returns the jobs that have come to the front since the last call.
    pub fn refresh(&mut self) -> Vec<Seniority> {
        if !std::mem::take(&mut self.is_stale) {
            return Vec::new();
        }
        let mut first =
            Vec::from_iter(self.by_queue.values().flat_map(|jobs| jobs.iter().copied().take(self.depth).enumerate()));
        first.sort_unstable();
        let old = std::mem::replace(&mut self.front, first.into_iter().take(self.depth).map(|(_, job)| job).collect());
        self.front.iter().copied().filter(|job| !old.contains(job)).collect()
    }

    /// As of the last `refresh`.
    pub fn is_at_front(&self, job: Seniority) -> bool {
        self.front.contains(&job)
    }

    /// The first has 1. `None` for a job that is far back.
    pub fn place(&self, queue: &Sym, job: Seniority) -> Option<usize> {
        let turn = self.by_queue.get(queue)?.iter().take(MAX_PLACE).position(|other| *other == job)?;
        let mut place = 1;
        for jobs in self.by_queue.values() {
            place += turn.min(jobs.len()) + usize::from(jobs.iter().nth(turn).is_some_and(|other| *other < job));
            (place <= MAX_PLACE).then_some(())?;
        }
        Some(place)
    }
}
