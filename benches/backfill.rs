//! `cargo bench --bench backfill -- [HOURS] [SEED]`: one stream of jobs on 1,000 nodes with 8 GPUs, with and without backfill.
//!
//! Jobs arrive at random, at 95% of what the cluster could run. Each size from 1 to 512 GPUs is two thirds as common as
//! the one below. Run times are log-uniform from 10 minutes to 8 hours, and users' estimates are 1 to 2 times the truth.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use berth::harness::{Harness, Records};
use berth_e2e::{
    budget,
    config::PACK,
    node, pod,
    random::Dice,
    training::{self, RUNTIME},
    workload::stored,
};
use serde_json::json;

const NODES: usize = 1000;
const GPUS: f64 = 8.0 * NODES as f64;
const LOAD: f64 = 0.95;
/// The cluster starts empty, so the figures leave out this many seconds.
const WARM_UP: u64 = 8 * 3600;
/// A reserved start is rounded by up to 30 s, and a gang's turn can come a little after its room.
const LATE_AFTER: u64 = 60;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Policy {
    Backfill,
    /// The same estimates and reservations, but no job may use reserved room.
    NoBackfill,
    /// No job says how long it runs, so reservations are made without knowing when they start.
    NoEstimates,
    NoReservations,
}

impl Policy {
    fn has_estimates(self) -> bool {
        matches!(self, Self::Backfill | Self::NoBackfill)
    }
}

/// Times are in seconds.
struct Job {
    arrival: u64,
    gpus: u64,
    duration: u64,
    estimate: u64,
}

fn jobs(hours: u64, seed: u64) -> Vec<Job> {
    let dice = Dice::new(seed);
    let fraction = || dice.int(0..=999_999) as f64 / 1e6;
    let (mut jobs, mut offered) = (Vec::new(), 0.0);
    while offered < LOAD * GPUS * hours as f64 * 3600.0 {
        let doublings = (0..10).take_while(|_| dice.int(0..=2) > 0).count();
        let duration = 600.0 * 48_f64.powf(fraction());
        let (arrival, estimate) = (fraction() * hours as f64 * 3600.0, duration * (1.0 + fraction()));
        if doublings < 10 {
            let gpus = 1 << doublings;
            offered += gpus as f64 * duration;
            jobs.push(Job {
                arrival: arrival as u64 + 1,
                gpus,
                duration: duration as u64,
                estimate: estimate as u64 + 1,
            });
        }
    }
    jobs.sort_by_key(|job| job.arrival);
    jobs
}

fn pods_of(number: usize, job: &Job, has_estimate: bool) -> Records {
    let size = job.gpus.div_ceil(8) as usize;
    let member = |rank| {
        let it = pod(&format!("{number}-{rank}"))
            .label("app", "job")
            .scheduler(PACK)
            .gpus(job.gpus.min(8))
            .cpu(8 * job.gpus.min(8));
        let it = if size > 1 { it.gang(&number.to_string(), size) } else { it };
        if has_estimate { it.annotation(RUNTIME, &format!("{}s", job.estimate)) } else { it }
    };
    (0..size).map(member).map(stored).collect()
}

fn number_of(pod: &str) -> usize {
    pod.split('-').next().and_then(|number| number.parse().ok()).expect("a job's pod")
}

/// Returns when each job started, and the first start that each was given with a reservation.
fn replay(jobs: &[Job], policy: Policy) -> (Vec<u64>, HashMap<usize, u64>) {
    let (has_estimates, depth) = (policy.has_estimates(), if policy == Policy::NoReservations { 0 } else { 8 });
    let mut engine = Harness::new(&training::config(json!({"reserveAfterSeconds": 0, "reservationDepth": depth})));
    engine.start_bound_pods();
    // berth takes no estimate on trust from a pod that is under a disruption budget. Nothing else differs in this run.
    engine.apply((policy == Policy::NoBackfill).then(|| stored(budget("job", 0))).into_iter().collect());
    engine.feed((0..NODES).map(|index| stored(node(&format!("n{index}")).cpu(96).gpus(8))).collect());
    let (mut starts, mut promises) = (HashMap::new(), HashMap::new());
    let (mut arrived, mut ends) = (0, BTreeSet::<(u64, usize)>::new());
    while starts.len() < jobs.len() {
        let next = jobs.get(arrived).map(|job| job.arrival).into_iter().chain(ends.first().map(|(end, _)| *end)).min();
        let (now, bound) = engine.run_until_binds(Duration::from_secs(next.unwrap_or(u64::from(u32::MAX))));
        assert!(next.is_some() || !bound.is_empty(), "a job never started");
        let now = now.as_secs();
        for number in bound.iter().map(|name| number_of(name)) {
            ends.insert((*starts.entry(number).or_insert(now) + jobs[number].duration, number));
        }
        for (name, start) in engine.reserved_starts() {
            promises.entry(number_of(&name)).or_insert(start.max(now));
        }
        while let Some(&(_, number)) = ends.first().filter(|(end, _)| *end <= now) {
            ends.pop_first();
            engine.remove(&pods_of(number, &jobs[number], has_estimates));
        }
        while let Some(job) = jobs.get(arrived).filter(|job| job.arrival <= now) {
            engine.apply(pods_of(arrived, job, has_estimates));
            arrived += 1;
        }
    }
    assert_eq!(engine.evictions(), 0);
    ((0..jobs.len()).map(|number| starts[&number]).collect(), promises)
}

fn report(policy: Policy, jobs: &[Job], until: u64) {
    let began = Instant::now();
    let (starts, promises) = replay(jobs, policy);
    let in_window =
        |(job, start): (&Job, &u64)| job.gpus * (start + job.duration).min(until).saturating_sub(*start.max(&WARM_UP));
    let used = jobs.iter().zip(&starts).map(in_window).sum::<u64>() as f64 / (GPUS * (until - WARM_UP) as f64);
    let delays = Vec::from_iter(promises.iter().map(|(number, promised)| starts[*number].saturating_sub(*promised)));
    println!("\n{policy:?}: {:.1}% of the GPUs used ({:.0} s to replay)", 100.0 * used, began.elapsed().as_secs_f64());
    if policy.has_estimates() {
        let late = delays.iter().filter(|delay| **delay > LATE_AFTER).count();
        println!(
            "{late} of {} reserved starts were late; the longest delay was {} s",
            delays.len(),
            delays.iter().max().unwrap_or(&0)
        );
    }
    let mut waits = BTreeMap::<u64, Vec<u64>>::new();
    for (job, start) in jobs.iter().zip(&starts).filter(|(job, _)| job.arrival >= WARM_UP) {
        waits.entry(job.gpus).or_default().push(start - job.arrival);
    }
    println!("GPUs   jobs  median min  p99 min");
    for (gpus, waits) in &mut waits {
        waits.sort_unstable();
        let [median, p99] = [50, 99].map(|percent| waits[waits.len() * percent / 100] as f64 / 60.0);
        println!("{gpus:4}  {:5}  {median:10.0}  {p99:7.0}", waits.len());
    }
}

fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    let (hours, seed) = (numbers.next().unwrap_or(72), numbers.next().unwrap_or(1));
    assert!(hours * 3600 > WARM_UP, "the replay has to last longer than its warm-up");
    let jobs = jobs(hours, seed);
    println!("{} jobs in {hours} hours", jobs.len());
    for policy in [Policy::Backfill, Policy::NoBackfill, Policy::NoEstimates, Policy::NoReservations] {
        report(policy, &jobs, hours * 3600);
    }
}
