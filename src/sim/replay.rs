//! Pods come, run and go at the times that the input gives.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anyhow::{Result, ensure};
use foldhash::HashMap;

use super::{
    InputPod, Lifetime, LoadedCluster, copy_pod, grow::Growth, replay_report::ReplayLog, scenario_run::ScenarioRun,
};
use crate::{
    model::{Key, Kind, Object, Pod, PodStatus, SucceededPod, Time, Uid, counted},
    report::{Picture, Replay},
};

/// How long a large gang may need to be tried again, once nodes have been added for it.
const TIME_TO_GROW: Duration = Duration::from_secs(10);

/// A pod and the replacements that it gets when it is evicted all have one name.
type PodName = String;

enum TraceEvent {
    /// The pod, or its latest replacement, goes whether or not it has run.
    Deletion(PodName),
    /// The pod has run for its time, unless it has been evicted meanwhile.
    Success(Uid),
    Creation(Box<Pod>, Lifetime),
}

/// The Unix time of the replay's start, if any pod says when it was created.
pub(super) fn start(loaded: &LoadedCluster) -> Option<Duration> {
    let waiting = loaded.pods.iter().filter(|it| it.pod.node.is_none());
    let first = waiting
        .filter_map(|it| it.lifetime.created)
        .min()
        .or_else(|| loaded.pods.iter().filter_map(|it| it.lifetime.created).min());
    first.map(Duration::from_secs).or(loaded.wall_clock.map(|now| Duration::from_secs(now.as_secs())))
}

struct Replayer<'a> {
    run: &'a mut ScenarioRun,
    /// By time. At one time, pods go before others come.
    events: BTreeMap<(Time, bool, u64), TraceEvent>,
    serial: u64,
    /// Each pod that has been created, with the UID of its latest replacement.
    pods: HashMap<PodName, (Uid, Lifetime)>,
    /// How many of the run's submissions and binds have been looked at.
    seen: (usize, usize),
    log: ReplayLog,
}

impl Replayer<'_> {
    fn schedule(&mut self, at: Time, event: TraceEvent) {
        self.serial += 1;
        self.events.insert((at, matches!(event, TraceEvent::Creation(..)), self.serial), event);
    }

    fn next_event(&self) -> Option<Time> {
        self.events.keys().next().map(|(at, ..)| *at)
    }

    fn create(&mut self, mut pod: Pod, lifetime: Lifetime) {
        let status = PodStatus {
            created: self.run.sim.cache().unix_seconds(),
            ..pod.status.as_deref().cloned().unwrap_or_default()
        };
        pod.status = Some(Box::new(status));
        self.pods.insert(pod.to_string(), (pod.uid.clone(), lifetime));
        self.log.created(&pod, self.run.sim.now);
        self.run.submit(pod);
    }

    fn delete(&mut self, uid: &Uid) {
        self.log.ended(uid, self.run.sim.now);
        self.run.sim.delete(Key::Pod(uid.clone()));
    }

    fn succeed(&mut self, uid: &Uid) {
        let cache = self.run.sim.cache();
        let Some(pod) = cache.pod_id(uid).map(|id| cache.pod(id).clone()) else { return };
        // It counts in its gang before it goes, so that the gang is never short.
        if pod.gang().is_some() {
            let (uid, membership) = (Uid(format!("{} succeeded", uid.0).into()), pod.shape.membership.clone());
            let succeeded = SucceededPod { uid, membership, controller: pod.workload().cloned(), created: u32::MAX };
            self.run.sim.apply(Object::SucceededPod(succeeded));
        }
        self.delete(uid);
        if let Some((_, lifetime)) = self.pods.remove(&pod.to_string()).filter(|(_, it)| it.successors > 0) {
            let name = format!("{}.{}", pod.name.split('.').next().unwrap_or_default(), self.serial);
            let next = self.run.router.assign_profile(&copy_pod(&pod, &name));
            self.schedule(
                self.run.sim.now,
                TraceEvent::Creation(Box::new(next), Lifetime { successors: lifetime.successors - 1, ..lifetime }),
            );
        }
    }

    fn handle_events(&mut self) {
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= self.run.sim.now) {
            match entry.remove() {
                TraceEvent::Creation(pod, lifetime) => self.create(*pod, lifetime),
                TraceEvent::Success(uid) => self.succeed(&uid),
                TraceEvent::Deletion(name) => {
                    self.pods.remove(&name).into_iter().for_each(|(uid, _)| self.delete(&uid));
                }
            }
        }
    }

    /// Has each pod that has been bound end after its duration or, failing that, at its own deadline or estimate.
    fn follow_binds(&mut self) {
        for pod in &self.run.waiting[self.seen.0..] {
            self.pods.entry(pod.to_string()).and_modify(|(uid, _)| *uid = pod.uid.clone());
        }
        let (cache, mut ends) = (self.run.sim.cache(), Vec::new());
        for (pod, _, at) in &self.run.sim.binds[self.seen.1..] {
            let Some((_, lifetime)) = self.pods.get(&pod.to_string()) else { continue };
            let start = (cache.epoch.unwrap_or_default() + *at).as_secs() as u32;
            let declared = || {
                cache
                    .end_if_started(pod, start)
                    .filter(|_| lifetime.deleted.is_none())
                    .map(|end| end.saturating_sub(start).into())
            };
            let duration = lifetime
                .duration
                .or_else(declared)
                .map(|seconds| Duration::from_secs(seconds).max(Duration::from_millis(1)));
            ends.extend(duration.map(|duration| (*at + duration, pod.uid.clone())));
        }
        self.seen = (self.run.waiting.len(), self.run.sim.binds.len());
        ends.into_iter().for_each(|(at, uid)| self.schedule(at.max(self.run.sim.now), TraceEvent::Success(uid)));
    }

    /// Runs the engine up to the next event. Unless it `follows_every_timer`, it stops once the engine has settled.
    fn run_to_next_event(&mut self, follows_every_timer: bool) {
        let start = self.run.sim.now;
        loop {
            self.run.settle(self.run.sim.now);
            self.follow_binds();
            let next = self.next_event();
            let sim = &mut self.run.sim;
            sim.set_billing(next.is_some());
            sim.settle(sim.now);
            let horizon = if follows_every_timer && next.is_some() { Time::MAX } else { sim.settled_by(start) };
            match sim.next_timer().filter(|at| *at <= horizon && next.is_none_or(|next| *at < next)) {
                Some(at) => sim.now = at,
                None => return,
            }
        }
    }
}

/// Also returns a picture of the cluster at the first moment when the most nodes were in use.
pub(super) fn run(
    arrivals: Vec<(Pod, &InputPod)>,
    run: &mut ScenarioRun,
    mut growth: Option<&mut Growth>,
    notes: &mut BTreeSet<String>,
) -> Result<(Replay, Picture)> {
    let cache = run.sim.cache();
    let has_run_time =
        |(pod, it): &(Pod, &InputPod)| it.lifetime.duration.is_some() || cache.expected_end(pod).is_some();
    let has_run_times = arrivals.iter().any(has_run_time);
    let first = arrivals.iter().filter_map(|(_, input_pod)| input_pod.lifetime.created).min();
    ensure!(
        first.is_some() || has_run_times || arrivals.is_empty(),
        "--replay needs pods or jobs with a creation_time column or a creationTimestamp"
    );
    let endless = arrivals.iter().filter(|it| !has_run_time(it) && it.1.lifetime.deleted.is_none()).count();
    notes.extend(
        (has_run_times && endless > 0)
            .then(|| format!("the input gives no end for {}, which never end", counted(endless, "pod"))),
    );
    // Reservations, minimum run times and fair share act long after the last change. Plain pods have no use for such timers.
    let follows_every_timer =
        has_run_times || arrivals.iter().any(|(pod, _)| pod.gang().is_some()) || !cache.keys(Kind::Queue).is_empty();
    run.sim.starts_pods = follows_every_timer;

    let (mut peak, log) = (run.picture(), ReplayLog::new(run.sim.cache()));
    let mut replayer =
        Replayer { run, events: BTreeMap::new(), serial: 0, pods: HashMap::default(), seen: (0, 0), log };
    let since_start = |time: u64| Time::from_secs(time.saturating_sub(first.unwrap_or(0)));
    for (pod, InputPod { lifetime, .. }) in arrivals {
        let from = since_start(lifetime.created.unwrap_or(0));
        if let Some(to) = lifetime.deleted {
            // A pod that is created and deleted in the same second still gets a scheduling attempt.
            replayer.schedule(since_start(to).max(from + Time::from_millis(1)), TraceEvent::Deletion(pod.to_string()));
        }
        replayer.schedule(from, TraceEvent::Creation(Box::new(pod), *lifetime));
    }

    let mut end = Time::ZERO;
    while let Some(now) = replayer.next_event() {
        (replayer.run.sim.now, end) = (now.max(replayer.run.sim.now), now);
        replayer.handle_events();
        if let Some(growth) = &mut growth {
            replayer.run.settle(now);
            growth.grow(replayer.run, replayer.next_event().unwrap_or(Time::MAX).min(now + TIME_TO_GROW), notes);
        }
        replayer.run_to_next_event(follows_every_timer);
        let in_use = replayer.run.sim.cache().nodes().in_use();
        replayer.log.used((now, replayer.next_event().unwrap_or(now)), in_use);
        // The picture from before the start has no ledger yet.
        if in_use > peak.summary.nodes_used || now.is_zero() {
            peak = replayer.run.picture();
        }
    }

    Ok((replayer.log.finish(&replayer.run.sim, end, peak.summary.nodes_used), peak))
}
