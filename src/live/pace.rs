//! Lets answers gather while the API server is the bottleneck.
//!
//! Waking for each answer costs more than handling it does. So when many writes are out, the thread naps for a small
//! part of their round trip before it waits for the next.

use std::{
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

const MANY: usize = 12;
const MAX_NAP: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Pace {
    in_flight: AtomicUsize,
    round_trip_micros: AtomicU64,
}

impl Pace {
    /// `request` must not be dropped half way.
    pub async fn track<T>(&self, request: impl Future<Output = T>) -> T {
        let start = Instant::now();
        self.in_flight.fetch_add(1, Relaxed);
        let answer = request.await;
        self.in_flight.fetch_sub(1, Relaxed);
        self.round_trip_micros.store(start.elapsed().as_micros() as u64, Relaxed);
        answer
    }

    /// For when the thread has nothing to do.
    pub fn nap(&self) {
        if self.in_flight.load(Relaxed) >= MANY {
            std::thread::sleep(Duration::from_micros(self.round_trip_micros.load(Relaxed) / 8).min(MAX_NAP));
        }
    }
}
