//! Random days of a full training cluster: teams, racks, estimates that are wrong, and failovers.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use berth_e2e::{
    Outcome, Pod, overcommits, pod,
    random::Dice,
    tenancy::queue,
    text,
    training::{self, BLOCK, PREFERRED, RACK, REQUIRED, RUNTIME, rack_of},
};
use serde_json::{Value, json};

use super::rig::{EPOCH, Rig};
use crate::{
    engine::{Call, EvictStep},
    eviction::Cause,
    fixtures::{self, for_each_seed},
};

/// Time passes in steps of this many minutes.
const STEP: usize = 5;
const TEAMS: [&str; 3] = ["a", "b", "c"];

static BACKFILLED: AtomicUsize = AtomicUsize::new(0);
static ENDED_BACKFILLS: AtomicUsize = AtomicUsize::new(0);

/// Times are in steps.
struct Job {
    members: Vec<Pod>,
    /// Each run of this many ranks has to be in one rack.
    together: Option<usize>,
    duration: usize,
    estimate: Option<usize>,
    is_preemptible: bool,
    started: Option<usize>,
}

impl Job {
    fn random(name: &str, has_queues: bool, dice: &Dice) -> Self {
        let (size, duration) = (dice.pick(&[1, 1, 1, 2, 2, 3, 4]), dice.int(1..=12));
        let estimate =
            dice.pick(&[None, Some(duration), Some(duration), Some(2 * duration), Some(duration.div_ceil(3))]);
        let mut asks = Vec::from_iter(estimate.map(|steps| (RUNTIME, format!("{}m", steps * STEP))));
        let (topology, is_preemptible) = (if size > 1 { dice.int(0..=4) } else { 0 }, dice.percent(15));
        asks.extend(is_preemptible.then(|| ("berth.dev/preemptible", "true".into())));
        let (together, topology): (_, &[(&str, &str)]) = match topology {
            1 => (Some(size), &[(REQUIRED, RACK)]),
            2 => (None, &[(PREFERRED, RACK)]),
            3 => (
                Some(2),
                &[(REQUIRED, BLOCK), ("berth.dev/topology-segment", RACK), ("berth.dev/topology-segment-size", "2")],
            ),
            _ => (None, &[]),
        };
        asks.extend(topology.iter().map(|(key, value)| (*key, (*value).to_owned())));
        let (team, gpus, priority) = (dice.pick(&TEAMS), dice.pick(&[2, 4, 8, 8]), dice.pick(&[0, 0, 0, 0, 100]));
        let member = |rank| {
            let it = pod(&format!("{name}-{rank}")).gpus(gpus).priority(priority);
            let it = if has_queues { it.queue(team) } else { it };
            asks.iter()
                .fold(if size > 1 { it.gang(name, size) } else { it }, |it, (key, value)| it.annotation(key, value))
        };
        Self { members: (0..size).map(member).collect(), together, duration, estimate, is_preemptible, started: None }
    }

    fn submit(&mut self, rig: &mut Rig) {
        let created = format!("{:.0}", jiff::Timestamp::UNIX_EPOCH + EPOCH + rig.now);
        self.started = None;
        rig.create_all(
            self.members.iter().map(|it| it.clone().with(json!({"metadata": {"creationTimestamp": created}}))),
        );
    }

    /// Checks that it runs whole and where it asked to, or waits with a reason, or has been evicted whole.
    /// Returns whether it is still there.
    fn follow(&mut self, step: usize, rig: &Rig) -> bool {
        let pods = Vec::from_iter(self.members.iter().filter_map(|it| rig.store.get(it.clone())));
        let nodes = Vec::from_iter(pods.iter().filter_map(|it| it["spec"]["nodeName"].as_str()));
        assert!([pods.len(), nodes.len()].iter().all(|count| [0, self.members.len()].contains(count)), "{pods:?}");
        assert!(pods.iter().all(|it| Outcome::of(it) != Outcome::Undecided), "{pods:?}");
        for run in self.together.into_iter().flat_map(|size| nodes.chunks(size)) {
            assert!(run.iter().all(|node| rack_of(node) == rack_of(run[0])), "{pods:?}");
        }
        if !nodes.is_empty() && self.started.is_none() {
            self.started = Some(step);
            BACKFILLED
                .fetch_add(usize::from(pods[0]["metadata"]["annotations"]["berth.dev/backfilled"] == "true"), Relaxed);
        }
        !pods.is_empty()
    }
}

/// Each eviction since the last look has to have a cause that holds. It has to have let its claimant in, unless a pod of
/// higher priority has taken the room.
fn check_evictions(jobs: &BTreeMap<String, Job>, has_queues: bool, rig: &mut Rig) {
    let calls = std::mem::take(&mut rig.calls);
    for (at, call) in &calls {
        let Call::Evict { victim, preemptor, step: EvictStep::Delete, cause } = call else { continue };
        let job = &jobs[victim.name.split('-').next().unwrap()];
        let has_run = (EPOCH + *at).as_secs() as usize - victim.bound_at as usize;
        let has_overrun = job.estimate.is_some_and(|steps| steps * STEP * 60 <= has_run);
        let is_justified = match cause {
            Cause::Backfill => victim.is_backfilled && (job.is_preemptible || has_overrun),
            Cause::Priority => victim.priority() < preemptor.priority(),
            Cause::Reclaim => has_queues && victim.shape.membership.queue != preemptor.shape.membership.queue,
            _ => false,
        };
        assert!(is_justified, "{victim} was evicted for {preemptor} as {cause:?}");
        let uses_the_room = |(_, call): &(_, Call)| matches!(call, Call::Bind { pod, .. } if pod.uid == preemptor.uid || pod.priority() > preemptor.priority());
        assert!(calls.iter().any(uses_the_room), "{victim} was evicted in vain for {preemptor}");
        ENDED_BACKFILLS.fetch_add(usize::from(*cause == Cause::Backfill), Relaxed);
    }
}

fn run(seed: u64, is_traced: bool) {
    let dice = Dice::new(seed);
    let (args, has_queues) = (json!({"reservationDepth": dice.pick(&[1, 3, 8])}), dice.percent(50));
    let mut rig = Rig::with_racks(&[("a-r1", 4), ("a-r2", dice.int(1..=3)), ("b-r1", 2)], args.clone());
    rig.is_traced = is_traced;
    if has_queues {
        rig.create(
            queue("all").namespaces(&[]).spec(json!({"fairShare": dice.maybe(50, || json!({"halfLife": "2h"}))})),
        );
        rig.create_all(
            TEAMS.map(|team| queue(team).parent("all").spec(json!({"minRuntime": dice.pick(&["0s", "10m"])}))),
        );
    }
    let mut jobs = BTreeMap::<String, Job>::new();
    for step in 0..600 {
        for name in (0..if step < 12 { dice.int(0..=3) } else { 0 }).map(|index| format!("j{step}x{index}")) {
            jobs.entry(name.clone()).or_insert(Job::random(&name, has_queues, &dice)).submit(&mut rig);
        }
        if dice.percent(5) {
            rig.fail_over(fixtures::config(&training::config(args.clone())));
        }
        rig.wait(60.0 * STEP as f64);
        check_evictions(&jobs, has_queues, &mut rig);
        let [nodes, pods] = ["Node", "Pod"]
            .map(|kind| Vec::<Value>::from_iter(rig.store.all().filter(|it| text(&it["kind"]) == kind).cloned()));
        assert_eq!(overcommits(&nodes, &pods), [""; 0]);
        let evicted =
            Vec::from_iter(jobs.iter_mut().filter_map(|(name, job)| (!job.follow(step, &rig)).then(|| name.clone())));
        let is_done = |job: &Job| job.started.is_some_and(|start| start + job.duration <= step + 1);
        for name in Vec::from_iter(
            jobs.iter().filter(|(name, job)| is_done(job) && !evicted.contains(name)).map(|(name, _)| name.clone()),
        ) {
            rig.end(&format!("{name}-"));
            // Its name stays known, in case it was a victim since the last check.
            jobs.get_mut(&name).unwrap().members.clear();
        }
        evicted.iter().for_each(|name| jobs.get_mut(name).unwrap().submit(&mut rig));
        if step >= 12 && jobs.values().all(|job| job.members.is_empty()) {
            return;
        }
    }
    panic!("some jobs never ran: {:?}", Vec::from_iter(rig.store.all().filter(|it| it["kind"] == "Pod")));
}

#[test]
fn every_job_runs_whole_and_where_it_asked_and_no_eviction_is_needless() {
    if for_each_seed(24, run) > 0 {
        let counts = [&BACKFILLED, &ENDED_BACKFILLS].map(|count| count.load(Relaxed));
        println!("{} jobs were backfilled, and {} pods had to give way", counts[0], counts[1]);
        assert!(counts.iter().all(|count| *count > 0));
    }
}
