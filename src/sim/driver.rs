//! Drives the engine on a virtual clock, and answers its calls as a cluster in which nothing fails.

use std::{sync::Arc, time::Duration};

use foldhash::HashMap;
use indicatif::ProgressBar;

use super::{
    controllers::Controllers,
    resource_claims::{claim_after, claim_object, claims_without, generate_claims},
    volumes,
};
use crate::{
    cache::NodeId,
    config::Config,
    engine::{
        Call, Effect, Engine, EvictStep, FeedEvent, HookCaller, Input, MoveCounts, Note, Outcome, Reply, StatusUpdate,
    },
    eviction::Cause,
    fairness::Ledger,
    framework::ClusterState,
    model::{
        Key, Kind, Load, Object, ObjectChange, Pod, PodClaims, PodStatus, QueueStatus, ResourceClaim, Sym, Time, Uid,
    },
    placement::{Profile, Sale},
};

/// Long enough for backoffs and DaemonSet reservations to expire, but not for a terminating pod to count as stuck.
const SETTLE_WITHIN: Duration = Duration::from_secs(90);

pub(super) struct RecordedEviction {
    pub victim: Arc<Pod>,
    pub node: Sym,
    pub by: Arc<Pod>,
    pub cause: Cause,
    pub at: Time,
}

pub(super) struct Simulation {
    pub engine: Engine,
    /// Set if pods are moved.
    pub controllers: Option<Controllers>,
    pub now: Time,
    /// Each bind, in order, with its time.
    pub binds: Vec<(Arc<Pod>, Sym, Time)>,
    /// The latest reason for each pod that was unschedulable and has not been bound since.
    pub reasons: HashMap<Uid, Sym>,
    pub evictions: Vec<RecordedEviction>,
    /// If a caller sets this, it collects the claims and volumes as they are written.
    pub written: Option<Vec<Object>>,
    pub sales: HashMap<Uid, Sale>,
    /// Whether a pod that is bound is shown to the engine as started, so that its run time counts from then.
    pub starts_pods: bool,
    call_hook: Option<HookCaller>,
    bills: bool,
    version: u64,
    /// Empty between steps. It is kept for its capacity.
    effects: Vec<Effect>,
    progress: ProgressBar,
}

impl Simulation {
    pub fn new(mut config: Config<Profile>, seed: u64, call_hook: Option<HookCaller>, progress: &ProgressBar) -> Self {
        config.profiles.iter_mut().filter(|_| call_hook.is_none()).for_each(|profile| profile.hook = None);
        config.settings.client.qps = None;
        config.settings.extenders.clear();
        let controllers = config.profiles.iter().any(|profile| profile.moves.is_some()).then(Controllers::default);
        let mut engine = Engine::new(config, seed);
        engine.withhold_statuses();
        engine.handle(Input::Lead { until: Time::MAX }, Time::ZERO);
        Kind::ALL.into_iter().for_each(|kind| engine.handle(Input::Feed(kind, FeedEvent::Watching), Time::ZERO));
        Self {
            engine,
            controllers,
            now: Time::ZERO,
            binds: Vec::new(),
            reasons: HashMap::default(),
            evictions: Vec::new(),
            written: None,
            sales: HashMap::default(),
            starts_pods: false,
            call_hook,
            bills: false,
            version: 0,
            effects: Vec::new(),
            progress: progress.clone(),
        }
    }

    pub fn cache(&self) -> &ClusterState {
        self.engine.cache()
    }

    /// Sets whether markets bill their buyers as the clock runs. Billing never stops, so `settle` then needs a finite
    /// `until`.
    pub fn set_billing(&mut self, bills: bool) {
        self.bills = bills;
        self.engine.handle(Input::Epoch(bills.then_some(Duration::ZERO)), self.now);
    }

    pub fn apply(&mut self, mut object: Object) {
        // The virtual clock starts at 0, long before the billing times in a dump.
        if let Object::Queue(_, status) = &mut object {
            status.billed.until = Duration::ZERO;
        }
        if let Object::Pod(pod) = &mut object
            && pod.node.is_none()
            && self.cache().pod_id(&pod.uid).is_none()
        {
            // A pod that is placed anew may have held devices in the input.
            self.apply_claims(claims_without(&pod.uid, self.cache()));
            self.apply_claims(generate_claims(pod, self.cache()));
        }
        self.engine.handle(Input::Apply(object), self.now);
    }

    fn apply_claims(&mut self, claims: Vec<ResourceClaim>) {
        claims.into_iter().for_each(|claim| self.apply_written(claim_object(claim)));
    }

    fn apply_written(&mut self, object: Object) {
        self.written.iter_mut().for_each(|written| written.push(object.clone()));
        self.apply(object);
    }

    /// Deletes one pod, and frees its devices.
    pub fn delete_pod(&mut self, uid: &Uid) {
        self.engine.handle(Input::Delete(Key::Pod(uid.clone())), self.now);
        self.apply_claims(claims_without(uid, self.cache()));
    }

    pub fn measure(&mut self, loads: HashMap<Sym, Load>) {
        self.engine.handle(Input::Measure(loads), self.now);
    }

    /// A pod that has been moved is still known by the key that it first had.
    pub fn delete(&mut self, key: Key) {
        let Key::Pod(uid) = key else { return self.engine.handle(Input::Delete(key), self.now) };
        let mut next = Some(uid);
        while let Some(uid) = next {
            next = self.controllers.as_mut().and_then(|controllers| controllers.replaced_by.remove(&uid));
            self.delete_pod(&uid);
        }
    }

    /// Runs the engine, and moves the clock on through its timers, but not past `until`.
    pub fn settle(&mut self, until: Time) {
        let start = self.now;
        loop {
            self.run();
            let until = until.min(self.settled_by(start));
            match self.next_timer().filter(|next| *next <= until) {
                Some(next) => self.now = next,
                None => return,
            }
        }
    }

    /// By when the engine should have done all that follows from a change at `start`.
    pub fn settled_by(&self, start: Time) -> Time {
        match self.cache().ledger().and_then(Ledger::longest_grace) {
            Some(_) if self.bills => Time::MAX,
            grace => start + SETTLE_WITHIN + grace.unwrap_or_default(),
        }
    }

    pub fn next_timer(&self) -> Option<Time> {
        self.engine.next_deadline(self.now).filter(|next| *next > self.now)
    }

    /// Retries the pending pods once, so that their reasons are up to date.
    pub fn retry_waiting(&mut self) {
        self.engine.retry_waiting(self.now);
        self.run();
    }

    pub fn node_gaps(&mut self, uid: &Uid, node: NodeId) -> Vec<String> {
        self.engine.node_gaps(uid, node)
    }

    fn run(&mut self) {
        while self.step() {}
    }

    /// Has the engine do one piece of work, and answers its calls. Returns false if there was nothing to do.
    pub fn step(&mut self) -> bool {
        let tried = self.engine.step(self.now, &mut |_, _| {});
        let mut effects = std::mem::take(&mut self.effects);
        effects.extend(self.engine.effects());
        let has_worked = tried || !effects.is_empty();
        for effect in effects.drain(..) {
            match effect {
                Effect::Call(id, Call::Score(question)) => {
                    // A hook that has tripped its breaker is not waited for again.
                    let call_hook = self.call_hook.as_ref().filter(|_| !question.is_probe);
                    let reply =
                        call_hook.map_or(Reply::Failed { code: None, message: String::new() }, |ask| ask(&question));
                    self.engine.handle(Input::Reply(id, reply), self.now);
                }
                Effect::Call(id, Call::ReadMoveLog) => {
                    self.engine.handle(Input::Reply(id, Reply::MoveLog(MoveCounts::new())), self.now);
                }
                Effect::Call(id, call) => {
                    self.carry_out(call);
                    self.engine.handle(Input::Reply(id, Reply::Done), self.now);
                }
                Effect::Note(Note::Attempted { pod, outcome, .. }) => self.record(pod, outcome),
                Effect::Note(Note::Moved { pod, from, to, .. }) => {
                    if let Some(controllers) = &mut self.controllers {
                        controllers.moves.push((pod, from, to));
                    }
                }
                Effect::Note(_) => {}
            }
        }
        self.effects = effects;
        has_worked
    }

    fn record(&mut self, pod: Arc<Pod>, outcome: Outcome) {
        if let Some(controllers) = &mut self.controllers
            && let Outcome::Scheduled { node, .. } = &outcome
        {
            let is_replacement = controllers.replacements.remove(&pod.uid);
            self.start_pod(&pod, node);
            if is_replacement {
                return;
            }
        } else if let Outcome::Scheduled { node, .. } = &outcome
            && self.starts_pods
        {
            self.start_pod(&pod, node);
        }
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

    /// A bind changes nothing here, because the engine has already assumed the pod onto its node.
    fn carry_out(&mut self, call: Call) {
        match call {
            Call::Bind { pod, sale: Some(sale), .. } => _ = self.sales.insert(pod.uid.clone(), sale),
            Call::Status { pod, condition, nominated } => {
                self.version += 1;
                let resource_version = format!("simulated {}", self.version).into();
                let known = pod.status.clone().unwrap_or_default();
                let status =
                    PodStatus { resource_version, condition: condition.or(known.condition), nominated, ..*known };
                self.apply(Object::Pod(Pod { status: Some(Box::new(status)), ..(*pod).clone() }));
            }
            Call::Evict { victim, cause: Cause::Move | Cause::Orphan, .. } => self.evict_for_move(&victim),
            Call::EditPod { pod, edit } => self.edit_pod(&pod, edit),
            Call::Evict { victim, preemptor, step: EvictStep::Delete, cause } => {
                let cache = self.cache();
                let node = cache.pod_id(&victim.uid).and_then(|id| cache.node_of(id));
                let node = node.map(|id| cache.nodes().name(id).clone()).unwrap_or_default();
                self.delete(Key::Pod(victim.uid.clone()));
                self.evictions.push(RecordedEviction { victim, node, by: preemptor, cause, at: self.now });
            }
            Call::Publish { key: Key::Named { name, .. }, update: StatusUpdate::Bill { billed, .. } } => {
                let Some((spec, status)) = self.cache().queues.object(&name) else { return };
                let queue = Object::Queue(Box::new(spec.clone()), QueueStatus { billed, ..status.clone() });
                self.engine.handle(Input::Apply(queue), self.now);
            }
            Call::Write { pod, write } => self.write(&pod, write.change),
            _ => {}
        }
    }

    /// Makes a plugin's write, and does what the controllers would do about it. Other objects than these are not simulated.
    fn write(&mut self, pod: &Pod, change: ObjectChange) {
        let (storage, nodes) = (self.cache().storage(), self.cache().nodes());
        let bound = match change {
            ObjectChange::ClaimRef { volume, claim, .. } => storage.claim(&claim).zip(storage.volume(&volume).cloned()),
            ObjectChange::SelectedNode { claim, node } => storage.claim(&claim).and_then(|claim| {
                let state = nodes.get(nodes.id(&node?)?)?;
                Some((claim, volumes::provision(claim, storage.class(&claim.terms.class), Some(&state.node))))
            }),
            ObjectChange::PodLabel { key, value } => {
                let Some(pod) = self.cache().pod_id(&pod.uid).map(|id| self.cache().pod(id)) else { return };
                let others = pod.labels.iter().filter(|(own, _)| *own != key).cloned();
                let labels = others.chain(value.map(|value| (key.clone(), value))).collect();
                return self.apply(Object::Pod(Pod { labels, ..(**pod).clone() }));
            }
            ObjectChange::ResourceClaim(name, change) => {
                return match claim_after(
                    change,
                    &name,
                    pod,
                    self.cache().devices().claims.object(&name).map(|it| &**it),
                ) {
                    Some(claim) => self.apply_written(claim_object(claim)),
                    None => self.delete(Key::namespaced(Kind::ResourceClaim, &name)),
                };
            }
            ObjectChange::ExtendedClaimStatus(claim) => {
                let Some(pod) = self.cache().pod_id(&pod.uid).map(|id| self.cache().pod(id)) else { return };
                let claims = PodClaims {
                    extended: claim.map(|(name, _)| name),
                    ..pod.claims.as_deref().cloned().unwrap_or_default()
                };
                return self.apply(Object::Pod(Pod { claims: Some(Arc::new(claims)), ..(**pod).clone() }));
            }
            ObjectChange::MergePatch { .. } => None,
        };
        for object in bound.map(|(claim, volume)| volumes::bind(claim, volume)).into_iter().flatten() {
            self.apply_written(object);
        }
    }
}
