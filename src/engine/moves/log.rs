//! How many moves each profile has started lately. It is stored in the cluster, so that `maxMovesPerHour` holds across a
//! failover. A move is written here before it starts, and no move starts while the log cannot be read or written.

use std::time::Duration;

use crate::{
    engine::{Call, MoveCounts, Reply},
    model::{Sym, Time},
};

/// A move is counted by the minute in which it was logged, and starts a little later.
const MINUTES_KEPT: u64 = 62;
const RETRY_AFTER: Duration = Duration::from_secs(10);

/// Numbers the entries of one process.
pub(super) type Entry = u64;

#[derive(Default)]
pub(super) struct MoveLog {
    /// `None` until it has been read.
    counts: Option<MoveCounts>,
    added: Entry,
    written: Entry,
    /// The last entry that the request in flight has.
    in_flight: Option<Entry>,
    retry_at: Time,
}

fn minute(wall_clock: Option<Duration>) -> u64 {
    wall_clock.unwrap_or_default().as_secs() / 60
}

impl MoveLog {
    /// The moves of the last hour. `None` if that is not known.
    pub fn count(&self, profile: &Sym, wall_clock: Option<Duration>) -> Option<usize> {
        let first = (minute(wall_clock) + 1).saturating_sub(MINUTES_KEPT);
        Some(
            self.counts
                .as_ref()?
                .get(profile)
                .map_or(0, |by_minute| by_minute.range(first..).fold(0, |sum, (_, count)| count.saturating_add(sum))),
        )
    }

    pub fn add(&mut self, profile: &Sym, wall_clock: Option<Duration>) -> Entry {
        let (now, counts) = (minute(wall_clock), self.counts.get_or_insert_default());
        *counts.entry(profile.clone()).or_default().entry(now).or_default() += 1;
        counts.retain(|_, by_minute| {
            by_minute.retain(|minute, _| minute.saturating_add(MINUTES_KEPT) > now);
            !by_minute.is_empty()
        });
        self.added += 1;
        self.added
    }

    pub fn has_written(&self, entry: Entry) -> bool {
        self.written >= entry
    }

    /// When it has a request to make, if it has one.
    pub fn due_at(&self) -> Option<Time> {
        (self.in_flight.is_none() && (self.counts.is_none() || self.written < self.added)).then_some(self.retry_at)
    }

    pub fn next_call(&mut self, now: Time) -> Option<Call> {
        self.due_at().filter(|at| *at <= now)?;
        self.in_flight = Some(self.added);
        Some(self.counts.clone().map_or(Call::ReadMoveLog, Call::WriteMoveLog))
    }

    pub fn answered(&mut self, reply: Reply, now: Time) {
        let sent = self.in_flight.take().unwrap_or_default();
        match (reply, &self.counts) {
            (Reply::MoveLog(counts), None) => self.counts = Some(counts),
            (Reply::Failed { code: Some(404), .. }, None) => self.counts = Some(MoveCounts::new()),
            (Reply::Done, Some(_)) => self.written = sent,
            _ => self.retry_at = now + RETRY_AFTER,
        }
    }
}
