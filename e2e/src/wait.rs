//! Waiting for conditions.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for a starved machine. Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_mins(1);

/// Far longer than reacting to an event takes, and shorter than any periodic retry.
const PROMPT: Duration = Duration::from_secs(10);

/// Polls until `check` gives `Ok`. Its `Err` is what it saw instead, which is shown if time runs out.
#[track_caller]
pub fn eventually<T, E: Debug>(what: &str, mut check: impl FnMut() -> Result<T, E>) -> T {
    let start = Instant::now();
    loop {
        match check() {
            Ok(found) => return found,
            Err(seen) => assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}; last saw {seen:?}"),
        }
        sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), Duration::from_millis(50)));
    }
}

/// Fails unless `wait` ends too soon to have relied on a periodic retry. Prints the time that it took.
#[track_caller]
pub fn promptly<T>(what: &str, wait: impl FnOnce() -> T) -> T {
    let start = Instant::now();
    let found = wait();
    let took = start.elapsed();
    eprintln!("{what}: {took:.0?}");
    assert!(took < PROMPT, "{what} took {took:.1?}");
    found
}
