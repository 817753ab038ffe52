//! An engine, a virtual clock and a fake API server.

use std::time::Duration;

use berth_e2e::{
    Outcome, Pod, Waiting,
    config::{PACK, SPREAD, packing, spreading, steering, unthrottled, with_profiles},
    pod,
    random::Edit,
    storage::with,
    text,
};
use serde_json::{Value, json};

use super::{controllers, server};
use crate::{
    config::Config,
    engine::{Call, CallId, Effect, Engine, Event, EventKind, EvictStep, FeedEvent, Input, Note, Reply},
    fixtures::{self, Store},
    model::{Kind, Time},
    placement::Profile,
};

/// Friday, 15 January 2027, at 08:00 UTC.
pub const EPOCH: Duration = Duration::from_hours(500_000);

pub fn built_in() -> Value {
    with_profiles(&[spreading(SPREAD), packing(PACK)])
}

pub fn failure(code: impl Into<Option<u16>>) -> Reply {
    Reply::Failed { code: code.into(), message: "it failed".into() }
}

/// Pods named `PREFIX0`, `PREFIX1` and so on.
pub fn copies(count: usize, prefix: &str, make: impl Fn(Pod) -> Pod) -> Vec<Pod> {
    (0..count).map(|index| make(pod(&format!("{prefix}{index}")))).collect()
}

pub fn describe(edit: &Edit) -> String {
    match edit {
        Edit::Put(object) => object.to_string(),
        Edit::Patch(object, patch) => format!("{} gets {patch}", object["metadata"]["name"]),
        Edit::Delete(object) => format!("{} is deleted", object["metadata"]["name"]),
    }
}

pub fn is_bind(call: &Call) -> bool {
    matches!(call, Call::Bind { .. })
}

/// Each method that changes something lets the engine run until it has nothing more to do at this instant.
#[expect(clippy::struct_excessive_bools, reason = "each is a separate switch")]
pub struct Rig {
    pub engine: Engine,
    pub store: Store,
    pub now: Time,
    /// Every call so far.
    pub calls: Vec<(Time, Call)>,
    pub notes: Vec<Note>,
    /// The calls that get no answer until the test gives one.
    pub holds: fn(&Call) -> bool,
    pub held: Vec<(CallId, Call)>,
    /// Is shown each effect, with the engine as it was when it made that.
    pub inspect: fn(&Engine, &Effect),
    /// A victim that has gone is created again at once, as its controller would do.
    pub replaces_victims: bool,
    /// Whether `controllers.rs` acts on the objects, and whether its kubelets start pods.
    pub has_controllers: bool,
    pub starts_pods: bool,
    /// Prints each change to an object.
    pub is_traced: bool,
    /// What the watches owe the engine, while they are stalled.
    stalled: Option<Vec<Input>>,
}

impl Rig {
    /// A synced leader with the built-in profiles.
    pub fn new() -> Self {
        Self::with(fixtures::config(&built_in()))
    }

    /// The same with no limit on the rate of requests.
    pub fn unthrottled() -> Self {
        let mut config = built_in();
        config["clientConnection"]["qps"] = (-1).into();
        Self::with(fixtures::config(&config))
    }

    /// The spreading profile has one more score plugin, with a weight of 1.
    pub fn steered(plugin: &str, args: &Value) -> Self {
        Self::with(fixtures::config(&unthrottled(&[steering(SPREAD, plugin, 1, args), packing(PACK)])))
    }

    pub fn with(config: Config<Profile>) -> Self {
        let mut rig = Self::cold(config);
        rig.send(Input::Lead { until: Time::MAX });
        rig.send(Input::Epoch(Some(EPOCH)));
        Kind::ALL.into_iter().for_each(|kind| rig.send(Input::Feed(kind, FeedEvent::Watching)));
        rig
    }

    /// Another leader takes over, with the objects as they are.
    pub fn fail_over(&mut self, config: Config<Profile>) {
        self.engine = Engine::new(config, 0);
        self.held.clear();
        self.stalled = None;
        let listed = self.store.all().map(|object| fixtures::input(object, false));
        let start = [Input::Lead { until: Time::MAX }, Input::Epoch(Some(EPOCH))];
        for input in start.into_iter().chain(listed).chain(Kind::ALL.map(|kind| Input::Feed(kind, FeedEvent::Watching)))
        {
            self.engine.handle(input, self.now);
        }
        self.run();
    }

    /// Neither leading nor synced.
    pub fn cold(config: Config<Profile>) -> Self {
        Self {
            engine: Engine::new(config, 0),
            store: Store::default(),
            now: Time::ZERO,
            calls: Vec::new(),
            notes: Vec::new(),
            holds: |_| false,
            held: Vec::new(),
            inspect: |_, _| {},
            replaces_victims: false,
            has_controllers: false,
            starts_pods: true,
            is_traced: false,
            stalled: None,
        }
    }

    pub fn send(&mut self, input: Input) {
        self.engine.handle(input, self.now);
        self.run();
    }

    pub fn edit(&mut self, edit: Edit) {
        self.write(edit);
        self.run();
    }

    pub fn create(&mut self, object: impl Into<Value>) {
        self.edit(Edit::Put(object.into()));
    }

    /// The engine sees them all before it tries any.
    pub fn create_all(&mut self, objects: impl IntoIterator<Item: Into<Value>>) {
        objects.into_iter().for_each(|object| self.write(Edit::Put(object.into())));
        self.run();
    }

    pub fn patch(&mut self, object: impl Into<Value>, patch: Value) {
        self.edit(Edit::Patch(object.into(), patch));
    }

    pub fn delete(&mut self, object: impl Into<Value>) {
        self.edit(Edit::Delete(object.into()));
    }

    pub fn stall_watches(&mut self) {
        self.stalled = Some(Vec::new());
    }

    pub fn resume_watches(&mut self) {
        self.stalled.take().into_iter().flatten().for_each(|input| self.engine.handle(input, self.now));
        self.run();
    }

    fn write(&mut self, edit: Edit) {
        if self.is_traced {
            println!("{:9.3} {}", self.now.as_secs_f64(), describe(&edit));
        }
        match (self.store.edit(edit), &mut self.stalled) {
            (Some(input), Some(owed)) => owed.push(input),
            (Some(input), None) => self.engine.handle(input, self.now),
            (None, _) => {}
        }
    }

    /// Returns how many effects the engine has.
    fn inspect_effects(&self, first: usize) -> usize {
        let effects = &self.engine.ctx.outbox.effects;
        effects[first..].iter().for_each(|effect| (self.inspect)(&self.engine, effect));
        effects.len()
    }

    fn run(&mut self) {
        for _ in 0..20_000 {
            self.engine.catch_up(self.now);
            let inspected = self.inspect_effects(0);
            let tried = self.engine.step(self.now, &mut |_, _| {});
            self.inspect_effects(inspected);
            let effects: Vec<_> = self.engine.effects().collect();
            if !tried && effects.is_empty() {
                match self.has_controllers.then(|| controllers::next_edit(&self.store, self.starts_pods)).flatten() {
                    Some(edit) => self.write(edit),
                    None => return,
                }
            }

            for effect in effects {
                match effect {
                    Effect::Call(id, call) => {
                        if let Call::Event(Event { pod, what: EventKind::Reclaimed { why, .. }, .. }) = &call
                            && self.is_traced
                        {
                            println!("{pod}: {why}");
                        }
                        self.calls.push((self.now, call.clone()));
                        if (self.holds)(&call) {
                            self.held.push((id, call));
                        } else {
                            let reply = self.carry_out(&call);
                            self.engine.handle(Input::Reply(id, reply), self.now);
                        }
                    }
                    Effect::Note(note) => self.notes.push(note),
                }
            }
        }
        panic!("the engine is spinning");
    }

    pub fn wait(&mut self, seconds: f64) {
        let end = self.now + Duration::from_secs_f64(seconds);
        self.run();
        while self.now < end {
            let next = self.engine.next_deadline(self.now).unwrap_or(end).min(end);
            assert!(next > self.now, "a deadline has passed unserved");
            self.now = next;
            self.run();
        }
    }

    /// Does what the API server would, and returns its answer.
    pub fn carry_out(&mut self, call: &Call) -> Reply {
        let (reply, edit) = server::serve(call, &self.store, self.now);
        let replacement = match &edit {
            Some(Edit::Delete(victim)) if self.replaces_victims => self.store.get(victim.clone()).cloned(),
            _ => None,
        };
        edit.into_iter().for_each(|edit| self.write(edit));
        if let Some(pod) = replacement {
            self.write(Edit::Put(with(pod, json!({"spec": {"nodeName": null}, "status": null}))));
        }
        reply
    }

    /// Answers the oldest held call, which the server never saw.
    pub fn answer(&mut self, reply: Reply) -> Call {
        let (id, call) = self.held.remove(0);
        self.send(Input::Reply(id, reply));
        call
    }

    /// Lets the held calls through, and holds no more.
    pub fn release(&mut self) {
        self.holds = |_| false;
        for (id, call) in std::mem::take(&mut self.held) {
            let reply = self.carry_out(&call);
            self.engine.handle(Input::Reply(id, reply), self.now);
        }
        self.run();
    }

    pub fn outcome(&self, name: &str) -> Outcome {
        Outcome::of(self.store.get(pod(name)).expect("the pod exists"))
    }

    #[track_caller]
    pub fn node_of(&self, name: &str) -> String {
        match self.outcome(name) {
            Outcome::Bound(node) => node,
            other => panic!("{name} is not bound: {other:?}"),
        }
    }

    #[track_caller]
    pub fn assert_waits(&self, name: &str, reason: &str, why: &str) {
        match self.outcome(name) {
            Outcome::Waiting(Waiting { reason: given, message }) if given == reason && message.contains(why) => {}
            other => panic!("{name} should wait as {reason} with {why:?}: {other:?}"),
        }
    }

    /// How many of the pods whose names start with `prefix` are bound.
    pub fn bound(&self, prefix: &str) -> usize {
        let is_bound = |object: &&Value| {
            text(&object["metadata"]["name"]).starts_with(prefix) && object["spec"]["nodeName"].is_string()
        };
        self.store.all().filter(is_bound).count()
    }

    /// The ledger's word on a queue.
    pub fn report(&self, queue: &str) -> Value {
        let reports = self.engine.cache().ledger().expect("a queue").reports();
        json!(reports.into_iter().find(|report| &*report.name == queue).expect("that queue"))
    }

    pub fn nomination(&self, name: &str) -> Option<&str> {
        self.store.get(pod(name)).expect("the pod exists")["status"]["nominatedNodeName"].as_str()
    }

    /// The pods whose deletion was asked for in earnest.
    pub fn victims(&self) -> Vec<&str> {
        let mut names: Vec<_> = (self.calls.iter())
            .filter_map(|(_, call)| match call {
                Call::Evict { victim, step: EvictStep::Delete, .. } => Some(&*victim.name),
                _ => None,
            })
            .collect();
        names.sort_unstable();
        names
    }

    /// The binds sent, as `POD NODE`.
    pub fn binds(&self) -> Vec<String> {
        let bind = |(_, call): &(Time, Call)| match call {
            Call::Bind { pod, node, .. } => Some(format!("{} {node}", pod.name)),
            _ => None,
        };
        self.calls.iter().filter_map(bind).collect()
    }

    pub fn events(&self, name: &str) -> Vec<EventKind> {
        let event = |(_, call): &(Time, Call)| match call {
            Call::Event(event) if *event.pod.name == *name => Some(event.what.clone()),
            _ => None,
        };
        self.calls.iter().filter_map(event).collect()
    }

    /// The text of each of a pod's events, as the API server would get it.
    pub fn event_notes(&self, name: &str) -> Vec<String> {
        let events = self.calls.iter().filter(|(_, call)| matches!(call, Call::Event(it) if *it.pod.name == *name));
        let note = |(at, call): &(Time, Call)| {
            let request = crate::wire::Requests::default().build(call, *at, jiff::Timestamp::UNIX_EPOCH).unwrap();
            text(&serde_json::from_slice::<Value>(request.body()).unwrap()["note"]).to_owned()
        };
        events.map(note).collect()
    }

    /// When each of the calls that `wanted` picks was made, in seconds.
    pub fn times(&self, wanted: impl Fn(&Call) -> bool) -> Vec<f64> {
        self.calls.iter().filter(|(_, call)| wanted(call)).map(|(at, _)| at.as_secs_f64()).collect()
    }
}
