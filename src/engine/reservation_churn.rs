//! Slows down pods whose reservations keep changing.
//!
//! A change to one reservation wakes the other pods that have one on its node, and those may then change theirs.
//! Nothing proves that this comes to rest, so it must not be able to take the whole thread.

use std::time::Duration;

use foldhash::HashMap;

use crate::{cache::PodId, model::Time};

const WINDOW: Duration = Duration::from_secs(1);
/// In one window. A pod that has changed its reservation more often waits for the window's end.
const MAX_CHANGES: u32 = 8;

#[derive(Default)]
pub(super) struct ReservationChurn {
    window_end: Time,
    /// By the leader of the pods.
    changes: HashMap<PodId, u32>,
}

impl ReservationChurn {
    pub fn record(&mut self, leader: PodId, now: Time) {
        if now >= self.window_end {
            *self = Self { window_end: now + WINDOW, changes: HashMap::default() };
        }
        *self.changes.entry(leader).or_default() += 1;
    }

    /// How long the pods have to wait before they are tried again.
    pub fn pause(&self, leader: PodId, now: Time) -> Duration {
        let is_over_limit = self.changes.get(&leader).is_some_and(|changes| *changes > MAX_CHANGES);
        if is_over_limit { self.window_end.saturating_sub(now) } else { Duration::ZERO }
    }
}
