//! One deadline per pod.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::{cache::PodId, model::Time};

#[derive(Default)]
pub(crate) struct Timers {
    by_time: BTreeSet<(Time, PodId)>,
    by_pod: HashMap<PodId, Time>,
}

impl Timers {
    /// Replaces any deadline that the pod had.
    pub fn set(&mut self, pod: PodId, at: Time) {
        self.cancel(pod);
        self.by_pod.insert(pod, at);
        self.by_time.insert((at, pod));
    }

    pub fn cancel(&mut self, pod: PodId) {
        if let Some(at) = self.by_pod.remove(&pod) {
            self.by_time.remove(&(at, pod));
        }
    }

    pub fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub fn pop_due(&mut self, now: Time) -> Option<PodId> {
        let (_, pod) = *self.by_time.first().filter(|(at, _)| *at <= now)?;
        self.cancel(pod);
        Some(pod)
    }
}
