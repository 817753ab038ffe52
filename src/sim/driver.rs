//! Drives the engine on a virtual clock, and answers its calls as a cluster in which nothing fails.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use indicatif::ProgressBar;

use super::volumes;
use crate::{
    cache::Cache,
    config::Config,
    engine::{
        Call, Cause, Effect, Engine, EvictStep, FeedEvent, HookCaller, Input, Note, Outcome, Reply, StatusUpdate,
        StorageWrite,
    },
    fairness::Ledger,
    model::{Key, Kind, Load, Object, Pod, PodStatus, QueueStatus, Sym, Time, Uid},
    placement::{Profile, Sale},
};

/// Long enough for backoffs and the holds for DaemonSets to end, and too short for a terminating pod to count as stuck.
const SETTLE_WITHIN: Duration = Duration::from_secs(90);

pub(super) struct Eviction {
    pub victim: Arc<Pod>,
    pub node: Sym,
    pub by: Arc<Pod>,
    pub cause: Cause,
}

pub(super) struct Simulation {
    engine: Engine,
    pub now: Time,
    /// Each bind, in order, with its time.
    pub binds: Vec<(Arc<Pod>, Sym, Time)>,
    /// What was last said of each pod that has been refused and not since bound.
    pub reasons: HashMap<Uid, Sym>,
    pub evictions: Vec<Eviction>,
    /// Set by a caller that wants the claims and volumes, as each became once it was bound.
    pub bound_storage: Option<Vec<Object>>,
    pub sales: HashMap<Uid, Sale>,
    call_hook: Option<HookCaller>,
    bills: bool,
    version: u64,
    progress: ProgressBar,
}

impl Simulation {
    pub fn new(mut config: Config<Profile>, seed: u64, call_hook: Option<HookCaller>, progress: &ProgressBar) -> Self {
        config.profiles.iter_mut().filter(|_| call_hook.is_none()).for_each(|profile| profile.hook = None);
        config.settings.client.qps = None;
        config.settings.extenders.clear();
        let mut engine = Engine::new(config, seed);
        engine.withhold_statuses();
        engine.handle(Input::Lead { until: Time::MAX }, Time::ZERO);
        Kind::ALL.into_iter().for_each(|kind| engine.handle(Input::Feed(kind, FeedEvent::Watching), Time::ZERO));
        Self {
            engine,
            now: Time::ZERO,
            binds: Vec::new(),
            reasons: HashMap::default(),
            evictions: Vec::new(),
            bound_storage: None,
            sales: HashMap::default(),
            call_hook,
            bills: false,
            version: 0,
            progress: progress.clone(),
        }
    }

    pub fn cache(&self) -> &Cache {
        self.engine.cache()
    }

    /// Says whether markets bill their buyers as the clock runs. While they do, settling needs an end.
    pub fn set_billing(&mut self, bills: bool) {
        self.bills = bills;
        self.engine.handle(Input::Epoch(bills.then_some(Duration::ZERO)), self.now);
    }

    pub fn apply(&mut self, mut object: Object) {
        // This clock starts at 0, long before whatever a dump says has been billed.
        if let Object::Queue(_, status) = &mut object {
            status.billed.until = Duration::ZERO;
        }
        self.engine.handle(Input::Apply(object), self.now);
    }

    pub fn measure(&mut self, loads: HashMap<Sym, Load>) {
        self.engine.handle(Input::Measure(loads), self.now);
    }

    pub fn delete(&mut self, key: Key) {
        self.engine.handle(Input::Delete(key), self.now);
    }

    /// Runs the engine, and moves the clock on through its timers, but not past `until`.
    pub fn settle(&mut self, until: Time) {
        let start = self.now;
        loop {
            self.run();
            let until = match self.cache().ledger().and_then(Ledger::longest_grace) {
                Some(_) if self.bills => until,
                grace => until.min(start + SETTLE_WITHIN + grace.unwrap_or_default()),
            };
            match self.engine.next_deadline(self.now).filter(|next| *next > self.now && *next <= until) {
                Some(next) => self.now = next,
                None => return,
            }
        }
    }

    /// Tries the waiting pods once more, for reasons that are up to date.
    pub fn retry_waiting(&mut self) {
        self.engine.retry_waiting(self.now);
        self.run();
    }

    fn run(&mut self) {
        let mut effects = Vec::new();
        loop {
            let tried = self.engine.step(self.now, &mut |_, _| {});
            effects.extend(self.engine.effects());
            if !tried && effects.is_empty() {
                return;
            }
            for effect in effects.drain(..) {
                match effect {
                    Effect::Call(id, Call::Score(question)) => {
                        // A hook that has tripped its breaker is not waited for again.
                        let call_hook = self.call_hook.as_ref().filter(|_| !question.is_probe);
                        let reply = call_hook
                            .map_or(Reply::Failed { code: None, message: String::new() }, |ask| ask(&question));
                        self.engine.handle(Input::Reply(id, reply), self.now);
                    }
                    Effect::Call(id, call) => {
                        self.carry_out(call);
                        self.engine.handle(Input::Reply(id, Reply::Done), self.now);
                    }
                    Effect::Note(Note::Attempted { pod, outcome, .. }) => self.record(pod, outcome),
                    Effect::Note(_) => {}
                }
            }
        }
    }

    fn record(&mut self, pod: Arc<Pod>, outcome: Outcome) {
        let is_first = match outcome {
            Outcome::Scheduled { node, .. } => {
                let is_first = self.reasons.remove(&pod.uid).is_none();
                self.binds.push((pod, node, self.now));
                is_first
            }
            Outcome::Unschedulable(reason) | Outcome::Error(reason) => {
                self.reasons.insert(pod.uid.clone(), reason).is_none()
            }
        };
        if is_first {
            self.progress.inc(1);
        }
    }

    /// A bind needs nothing: the engine has charged the pod already.
    fn carry_out(&mut self, call: Call) {
        match call {
            Call::Bind { pod, sale: Some(sale), .. } => _ = self.sales.insert(pod.uid.clone(), sale),
            Call::Status { pod, condition, nominated } => {
                self.version += 1;
                let resource_version = format!("simulated {}", self.version).into();
                let known = pod.status.clone().unwrap_or_default();
                let status = PodStatus { resource_version, condition: Some(condition), nominated, ..*known };
                self.apply(Object::Pod(Pod { status: Some(Box::new(status)), ..(*pod).clone() }));
            }
            Call::Evict { victim, preemptor, step: EvictStep::Delete, cause } => {
                let cache = self.cache();
                let node = cache.pod_id(&victim.uid).and_then(|id| cache.node_of(id));
                let node = node.map(|id| cache.nodes().name(id).clone()).unwrap_or_default();
                self.delete(Key::Pod(victim.uid.clone()));
                self.evictions.push(Eviction { victim, node, by: preemptor, cause });
            }
            Call::Publish { key: Key::Named { name, .. }, update: StatusUpdate::Bill { billed, .. } } => {
                let Some((spec, status)) = self.cache().queue_object(&name) else { return };
                let queue = Object::Queue(Box::new(spec.clone()), QueueStatus { billed, ..status.clone() });
                self.engine.handle(Input::Apply(queue), self.now);
            }
            Call::Storage { claim, write, .. } => {
                let (storage, nodes) = (self.cache().storage(), self.cache().nodes());
                let Some(claim) = storage.claim(&claim) else { return };
                let volume = match write {
                    StorageWrite::Reserve { volume, .. } => storage.volume(&volume).cloned(),
                    StorageWrite::Select(node) => node
                        .and_then(|name| nodes.get(nodes.id(&name)?))
                        .map(|state| volumes::provision(claim, storage.class(&claim.terms.class), Some(&state.node))),
                };
                for object in volume.map(|volume| volumes::bind(claim, volume)).into_iter().flatten() {
                    self.bound_storage.iter_mut().for_each(|bound| bound.push(object.clone()));
                    self.apply(object);
                }
            }
            _ => {}
        }
    }
}
