//! `clientConnection.qps` and `burst`, and the pauses that the server asks for.

use std::time::Duration;

use crate::{config::ClientConnection, model::Time};

/// A token bucket, kept as the time at which it will be full again.
#[derive(Default)]
pub(super) struct Limiter {
    /// The time to earn one token; zero is no limit.
    interval: Duration,
    burst: u32,
    full_at: Time,
    paused_until: Time,
}

impl Limiter {
    pub fn configure(&mut self, client: &ClientConnection, now: Time) {
        let interval = client.qps.map_or(Duration::ZERO, |qps| Duration::from_secs_f64((1.0 / qps).min(3600.0)));
        if interval != self.interval {
            // A debt run up at another rate would not mean the same number of tokens.
            self.full_at = now;
        }
        (self.interval, self.burst) = (interval, client.burst);
    }

    /// When the next request may go.
    pub fn ready_at(&self) -> Time {
        self.full_at.saturating_sub(self.interval * self.burst.saturating_sub(1)).max(self.paused_until)
    }

    pub fn spend(&mut self, now: Time) {
        self.full_at = self.full_at.max(now) + self.interval;
    }

    pub fn pause(&mut self, until: Time) {
        self.paused_until = self.paused_until.max(until);
    }
}
