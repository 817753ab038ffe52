//! Stops pods from waiting for a hook that fails, and finds out by calls of its own when the hook is well again.

use std::{sync::Arc, time::Duration};

use super::Question;
use crate::model::{Pod, Time};

/// This many quick failures in a row open it, so that one pod that the hook chokes on does not. A slow one is enough.
const FAILURES: u32 = 3;
const MAX_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Breaker {
    failures: u32,
    /// How often it has opened or stayed open since a pod last got an answer.
    trips: u32,
    /// While it is open: what to try the hook with, and when, unless that is under way.
    probe: Option<(Question, Option<Time>)>,
}

impl Breaker {
    pub fn is_open(&self) -> bool {
        self.probe.is_some()
    }

    /// Whether the pod has to do without. The next probe is then about it.
    pub fn turns_away(&mut self, pod: &Arc<Pod>) -> bool {
        self.probe.iter_mut().for_each(|(question, _)| question.pod = pod.clone());
        self.is_open()
    }

    pub fn next_probe(&self) -> Option<Time> {
        self.probe.as_ref()?.1
    }

    /// The probe, if one is due.
    pub fn probe(&mut self, now: Time) -> Option<Question> {
        let (question, due) = self.probe.as_mut()?;
        due.take_if(|at| *at <= now).map(|_| question.clone())
    }

    pub fn succeeded(&mut self, question: &Question) {
        if question.is_probe {
            self.probe = None;
        } else if !self.is_open() {
            *self = Self::default();
        }
    }

    pub fn failed(&mut self, question: Question, took: Duration, now: Time) {
        if self.is_open() && !question.is_probe {
            return;
        }
        self.failures = self.failures.saturating_add(1);
        if question.is_probe || self.failures >= FAILURES || took * FAILURES >= question.hook.timeout {
            let pause = Duration::from_secs(2_u64.saturating_pow(self.trips)).min(MAX_PAUSE);
            let question = self.probe.take().map_or(question, |(latest, _)| latest);
            self.probe = Some((Question { is_probe: true, ..question }, Some(now + pause)));
            self.trips = self.trips.saturating_add(1);
        }
    }
}
