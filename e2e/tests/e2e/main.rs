//! Tests of the `berth` binary. Each has a control plane of its own; `berth_e2e` says what they need to run.

mod binds;
mod config;
mod differential;
mod election;
mod explain;
mod extenders;
mod footprint;
mod gangs;
mod helm;
mod library;
mod neighbours;
mod observability;
mod ordering;
mod placement;
mod preemption;
mod queues;
mod reload;
mod simulate;
mod status;
mod teams;
mod ui;
mod volumes;
mod wakeups;
mod watches;

use std::thread::sleep;
use std::time::Duration;

/// Gives a faulty scheduler the time to go wrong, where a correct one does nothing that could be waited for.
/// A slow machine can make the checks that follow weaker, but never makes them fail.
fn allow_time_to_err() {
    sleep(Duration::from_millis(1500));
}
