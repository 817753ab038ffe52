//! What the probes answer.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use crate::model::Kind;

/// No bind has gone out in this time, so none can still land when another replica takes over.
const HAND_OVER_AFTER: Duration = Duration::from_secs(20);
/// The event loop runs at least once a second, so it is stuck if it has not run for this long.
const STUCK_AFTER: Duration = Duration::from_mins(1);
/// After this long it is given no more pods, though it is too soon to restart it.
const UNRESPONSIVE_AFTER: Duration = Duration::from_secs(10);

#[derive(Default)]
struct HealthState {
    last_turn: Option<Instant>,
    synced: bool,
    /// When the cache was last known to be current.
    last_current: Option<Instant>,
    stopping: bool,
    problems: BTreeMap<String, String>,
    /// The essential kinds that cannot be listed or watched, each with when it first and last failed.
    failing: BTreeMap<Kind, (Instant, Instant)>,
}

/// How far the page can trust what berth knows.
#[derive(serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Freshness {
    engine_idle_seconds: Option<u64>,
    /// `None` until the cluster has been read.
    cache_age_seconds: Option<u64>,
    problems: Vec<String>,
}

#[derive(Default)]
pub(super) struct Health(Mutex<HealthState>);

impl Health {
    fn state(&self) -> MutexGuard<'_, HealthState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records that the event loop has run.
    pub fn record_heartbeat(&self, at: Instant, synced: bool) {
        let mut state = self.state();
        state.last_turn = Some(at);
        // Renewing a watch must not make the pod unready. A real failure sets `problem` instead.
        state.synced |= synced;
        state.last_current = synced.then_some(at).or(state.last_current);
    }

    pub fn stopping(&self) {
        self.state().stopping = true;
    }

    pub fn set_problem(&self, subject: &str, problem: Option<String>) {
        match problem {
            Some(problem) => self.state().problems.insert(subject.into(), problem),
            None => self.state().problems.remove(subject),
        };
    }

    pub fn set_failing(&self, kind: Kind, is_failing: bool) {
        if is_failing {
            let now = Instant::now();
            self.state().failing.entry(kind).or_insert((now, now)).1 = now;
        } else {
            self.state().failing.remove(&kind);
        }
    }

    /// False once this replica has been unable to see pods or nodes for so long that another should lead.
    /// A list that is under way is given its time.
    pub fn is_fit_to_lead(&self) -> bool {
        self.state().failing.values().all(|(first, last)| *last - *first < HAND_OVER_AFTER)
    }

    pub fn live(&self) -> Result<(), String> {
        match self.state().last_turn.map(|at| at.elapsed()) {
            Some(idle) if idle > STUCK_AFTER => Err(format!("the engine has not run for {}s", idle.as_secs())),
            _ => Ok(()),
        }
    }

    /// Whether the event loop has run in the last few seconds.
    pub fn is_responsive(&self) -> bool {
        self.state().last_turn.is_some_and(|at| at.elapsed() < UNRESPONSIVE_AFTER)
    }

    pub fn freshness(&self) -> Freshness {
        let state = self.state();
        Freshness {
            engine_idle_seconds: state.last_turn.map(|at| at.elapsed().as_secs()),
            cache_age_seconds: state.last_current.map(|at| at.elapsed().as_secs()),
            problems: state.problems.values().cloned().collect(),
        }
    }

    pub fn ready(&self) -> Result<(), String> {
        let state = self.state();
        if state.stopping {
            Err("shutting down".into())
        } else if !state.problems.is_empty() {
            Err(Vec::from_iter(state.problems.values().map(String::as_str)).join("\n"))
        } else if state.synced {
            Ok(())
        } else {
            Err("the cache has not synced yet".into())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_that_has_stopped_turning_is_not_alive() {
        let health = Health::default();
        assert_eq!(health.live(), Ok(()));
        health.record_heartbeat(Instant::now().checked_sub(STUCK_AFTER + Duration::from_secs(1)).unwrap(), true);
        assert!(health.live().unwrap_err().starts_with("the engine has not run for 6"));
        assert!(!health.is_responsive());
        health.record_heartbeat(Instant::now(), true);
        assert!(health.is_responsive());
        assert_eq!(health.live(), Ok(()));
    }
}
