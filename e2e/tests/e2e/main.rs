//! Tests of the `berth` binary. Each has a control plane to itself while it runs; `berth_e2e` says what they need to run.

mod adoption;
mod binds;
mod chart_values;
mod compatibility;
mod config;
mod consolidation;
mod devices;
mod differential;
mod election;
mod explain;
mod explain_causes;
mod extenders;
mod faults;
mod footprint;
mod formulas;
mod gangs;
mod helm;
mod hooks;
mod library;
mod market;
#[cfg(feature = "promtool")]
mod monitoring;
mod monsters;
mod neighbours;
mod network;
mod observability;
mod ordering;
mod placement;
mod preemption;
mod queues;
mod reload;
mod runbook;
mod secure_metrics;
mod simulate;
mod status;
mod teams;
mod training;
mod ui;
mod unserved;
mod volumes;
mod wakeups;
mod watches;

use std::thread::sleep;
use std::time::Duration;

use berth_e2e::{Output, berth};
use serde_json::{Value, json};

/// Gives a faulty scheduler the time to go wrong, where a correct one does nothing that could be waited for.
/// A slow machine can make the checks that follow weaker, but never makes them fail.
fn allow_time_to_err() {
    sleep(Duration::from_millis(1500));
}

/// Runs berth on a file of these objects.
fn offline(args: &[&str], objects: &[Value]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, json!({"items": objects}).to_string()).unwrap();
    Output::of(berth(args).arg("-f").arg(file.path()))
}

fn simulated(args: &[&str], objects: &[Value]) -> Value {
    serde_json::from_str(&offline(&[&["simulate", "-o", "json"], args].concat(), objects).success()).unwrap()
}
