//! One workload put to the engine, with no API server and no decoding.

use std::time::{Duration, Instant};

use berth::harness::{Harness, Records};
use berth_e2e::workload::Workload;

const ROUNDS: usize = 5;

/// The median time for each pod of the backlog, from taking it in to seeing it bound. Each round has a new engine.
pub fn time_per_pod(workload: &Workload) -> Duration {
    let (setting, backlog) = (Records::from_iter(workload.setting()), Records::from_iter(workload.waiting()));
    let round = |_| {
        let (mut engine, backlog) = (Harness::new(&workload.config(None)), backlog.clone());
        engine.feed(setting.clone());
        let start = Instant::now();
        assert_eq!(engine.feed(backlog), workload.backlog.count, "pods were left waiting");
        start.elapsed()
    };
    let mut times: [Duration; ROUNDS] = std::array::from_fn(round);
    times.sort();
    times[ROUNDS / 2] / workload.backlog.count as u32
}
