//! An API server and one leader at a time, with a network between them that loses, delays and refuses.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use berth_e2e::{
    config::{PACK, consolidating},
    random::{Dice, Edit},
};
use serde_json::{Value, json};

use super::super::{
    controllers,
    rig::{EPOCH, built_in, failure},
    server,
};
use crate::{
    config::Config,
    engine::{Call, CallId, Effect, Engine, FeedEvent, Input, Note, Reply},
    fixtures::{self, Store},
    model::{Key, Kind, Time},
    placement::Profile,
};

const LEASE: Duration = Duration::from_secs(15);
/// The longest that berth waits for an answer, and that it expects a request to be under way after that.
const CALL_LIMIT: u64 = 10_000;

/// The kinds that these worlds have.
const KINDS: [Kind; 10] = [
    Kind::Pod,
    Kind::Node,
    Kind::PersistentVolumeClaim,
    Kind::PersistentVolume,
    Kind::Queue,
    Kind::Bid,
    Kind::ReplicaSet,
    Kind::PodDisruptionBudget,
    Kind::ResourceClaim,
    Kind::ResourceSlice,
];

/// How often each thing of note happened.
pub type Tally = BTreeMap<&'static str, usize>;

enum WorldEvent {
    /// The server gets a request. The answer is sent if there is someone to send it to, after a delay.
    Land(Box<Call>, Option<(CallId, Duration)>),
    Answer(CallId, Reply),
    /// A watch delivers what it has, or starts again with a list.
    Flow(Kind),
    Start,
    /// A controller or a kubelet does the next thing that it has to.
    Control,
}

#[derive(Default)]
struct Watch {
    owed: VecDeque<Input>,
    is_broken: bool,
    /// It cannot resume from its version, and starts again with a list.
    has_expired: bool,
    flows_at: Time,
}

pub struct World {
    pub dice: Dice,
    pub store: Store,
    pub now: Time,
    pub tally: Tally,
    pub leader: Option<Engine>,
    pub serial: usize,
    /// The gangs that a leader has asked to evict a member of.
    pub evicted_gangs: Vec<Key>,
    /// The gangs with a member that was bound to a node which had gone. That member says nothing of their rack.
    pub gangs_on_lost_nodes: Vec<String>,
    /// Consolidation's arguments, in a world where pods are moved.
    pub moves: Option<Value>,
    /// How many plans of moves the leader had when it was last looked at, and the store's version when one last began or ended.
    pub move_plans: (usize, u64),
    /// Each node has GPUs, and many pods ask for some.
    pub has_devices: bool,
    is_control_planned: bool,
    /// Counts the leaders. What was on its way to an earlier one is dropped.
    life: usize,
    watches: BTreeMap<Kind, Watch>,
    events: BTreeMap<(Time, usize), (usize, WorldEvent)>,
    planned: usize,
    /// The percentage of requests that something goes wrong with.
    unrest: u32,
    down_until: Time,
    is_traced: bool,
}

pub fn config(moves: Option<&Value>) -> Config<Profile> {
    let mut config = built_in();
    if let Some(args) = moves {
        config["profiles"][1] = consolidating(PACK, args);
    }
    fixtures::config(&config)
}

pub fn new_engine(moves: Option<&Value>) -> Engine {
    let mut engine = Engine::new(config(moves), 0);
    engine.withhold_statuses();
    engine.handle(Input::Lead { until: Time::MAX }, Time::ZERO);
    engine
}

fn consolidation_args(dice: &Dice) -> Value {
    json!({
        "dryRun": false,
        "settleSeconds": dice.pick(&[0, 1]),
        "maxNodesAtOnce": dice.int(1..=2),
        "moveTimeout": "30s",
        "maxMovesPerHour": dice.pick(&[0, 4, 120]),
    })
}

impl World {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        let dice = Dice::new(seed);
        let mut world = Self {
            unrest: dice.pick(&[0, 10, 30, 60]),
            moves: dice.percent(45).then(|| consolidation_args(&dice)),
            move_plans: (0, 0),
            has_devices: dice.percent(40),
            is_control_planned: false,
            dice,
            store: Store::default(),
            now: Time::ZERO,
            tally: Tally::new(),
            leader: None,
            serial: 0,
            evicted_gangs: Vec::new(),
            gangs_on_lost_nodes: Vec::new(),
            life: 0,
            watches: BTreeMap::new(),
            events: BTreeMap::new(),
            planned: 0,
            down_until: Time::ZERO,
            is_traced,
        };
        world.plan(Duration::ZERO, WorldEvent::Start);
        world
    }

    pub fn trace(&self, what: impl std::fmt::Display) {
        if self.is_traced {
            println!("{:9.3} {what}", self.now.as_secs_f64());
        }
    }

    pub fn count(&mut self, what: &'static str) {
        self.trace(what);
        *self.tally.entry(what).or_default() += 1;
    }

    fn plan(&mut self, after: Duration, event: WorldEvent) {
        self.planned += 1;
        self.events.insert((self.now + after, self.planned), (self.life, event));
    }

    fn within(&self, millis: u64) -> Duration {
        Duration::from_millis(self.dice.int(0..=millis as usize) as u64)
    }

    pub fn write(&mut self, edit: Edit) {
        let Some(input) = self.store.edit(edit) else { return };
        let kind = match &input {
            Input::Apply(object) => object.key().kind(),
            Input::Delete(key) => key.kind(),
            _ => unreachable!("a watch brings only objects"),
        };
        self.watches.entry(kind).or_default().owed.push_back(input);
        self.plan(self.within(20), WorldEvent::Flow(kind));
        if (self.moves.is_some() || self.has_devices) && !std::mem::replace(&mut self.is_control_planned, true) {
            self.plan(self.within(self.dice.pick(&[20, 20, 1500])), WorldEvent::Control);
        }
    }

    fn tell(&mut self, input: Input) {
        self.leader.iter_mut().zip([input]).for_each(|(leader, input)| leader.handle(input, self.now));
    }

    fn hold_watch(&mut self, kind: Kind, is_broken: bool, time: Duration) {
        let watch = self.watches.entry(kind).or_default();
        (watch.is_broken, watch.flows_at) = (watch.is_broken || is_broken, watch.flows_at.max(self.now + time));
        self.plan(time, WorldEvent::Flow(kind));
        if is_broken {
            self.watches.entry(kind).or_default().has_expired |= self.dice.percent(40);
            self.tell(Input::Feed(kind, self.dice.pick(&[FeedEvent::Interrupted, FeedEvent::Failed])));
        }
    }

    fn flow(&mut self, kind: Kind) {
        let watch = self.watches.entry(kind).or_default();
        if self.now < watch.flows_at {
            return;
        }
        let mut inputs = Vec::from(std::mem::take(&mut watch.owed));
        let was_broken = std::mem::take(&mut watch.is_broken);
        if std::mem::take(&mut watch.has_expired) {
            let listed = self.store.of(kind).map(|object| fixtures::input(object, false));
            let [listing, done, watching] =
                [FeedEvent::Listing, FeedEvent::Listed, FeedEvent::Watching].map(|it| Input::Feed(kind, it));
            inputs = [listing].into_iter().chain(listed).chain([done, watching]).collect();
        } else if was_broken {
            self.count("resumed watch");
            inputs.push(Input::Feed(kind, FeedEvent::Watching));
        }
        inputs.into_iter().for_each(|input| self.tell(input));
    }

    fn start(&mut self) {
        self.trace("a leader starts");
        self.leader = Some(new_engine(self.moves.as_ref()));
        self.tell(Input::Epoch(Some(EPOCH)));
        for kind in Kind::ALL {
            self.watches.entry(kind).or_default().has_expired = true;
            if KINDS.contains(&kind) {
                self.hold_watch(kind, false, self.within(50));
            } else {
                self.flow(kind);
            }
        }
    }

    /// The next one has to wait for the lease, and then for the server.
    fn lose_leader(&mut self) -> Option<Engine> {
        let old = self.leader.take()?;
        self.life += 1;
        self.plan(LEASE + self.within(2000), WorldEvent::Start);
        Some(old)
    }

    pub fn inject(&mut self) {
        let kind = self.dice.pick(&[&KINDS[..], &[Kind::Pod; 4]].concat());
        match self.dice.int(1..=8) {
            1 => self.lose_leader().into_iter().for_each(|_| self.count("kill")),
            2 => {
                self.tell(Input::Lead { until: self.now + Duration::from_secs(10) });
                if let Some(frozen) = self.lose_leader() {
                    self.count("freeze");
                    super::invariants::check_thawed(frozen, self.now + LEASE);
                }
            }
            3 => {
                self.count("outage");
                let time = self.within(8000);
                self.down_until = self.down_until.max(self.now + time);
                KINDS.into_iter().for_each(|kind| self.hold_watch(kind, true, time + self.within(500)));
            }
            4 | 5 => {
                self.count("cut");
                self.hold_watch(kind, true, self.within(self.dice.pick(&[500, 3000, 30_000])));
            }
            _ => {
                self.count("stall");
                self.hold_watch(kind, false, self.within(20_000));
            }
        }
    }

    pub fn heal(&mut self) {
        self.trace("no more faults");
        self.unrest = 0;
    }

    fn send(&mut self, id: CallId, call: Call) {
        self.check_request(&call);
        if self.dice.percent(self.unrest / 10) {
            self.delete_subject(&call);
        }
        let (call, soon) = (Box::new(call), self.within(20));
        let refusal = match if self.dice.percent(self.unrest) { self.dice.int(1..=7) } else { 0 } {
            _ if self.now < self.down_until => failure(None),
            0 => return self.plan(soon, WorldEvent::Land(call, Some((id, self.within(20))))),
            1 => return self.plan(soon, WorldEvent::Land(call, Some((id, self.within(CALL_LIMIT - 20))))),
            2 => Reply::Throttled(Duration::from_secs(1)),
            3 => failure(self.dice.pick(&[401, 403, 500, 503])),
            4 => failure(None),
            // It lands, before or after berth is told that it failed.
            _ => {
                self.count("late landing");
                self.plan(self.within(self.dice.pick(&[20, CALL_LIMIT - 100])), WorldEvent::Land(call, None));
                failure(self.dice.pick(&[None, Some(500), Some(504)]))
            }
        };
        self.plan(self.within(self.dice.pick(&[20, CALL_LIMIT])), WorldEvent::Answer(id, refusal));
    }

    fn happen(&mut self, life: usize, event: WorldEvent) {
        match event {
            WorldEvent::Land(call, answer) => {
                let (reply, edit) = server::serve(&call, &self.store, self.now);
                self.trace(format_args!("{} gets {reply:?}", super::invariants::title(&call)));
                if let Some(edit) = edit {
                    self.check_landing(&call);
                    self.write(edit);
                    self.follow_up(&call);
                    self.check_cluster();
                }
                if self.dice.percent(self.unrest / 10) {
                    self.delete_subject(&call);
                }
                answer.into_iter().filter(|_| life == self.life).for_each(|(id, delay)| {
                    self.planned += 1;
                    self.events.insert((self.now + delay, self.planned), (life, WorldEvent::Answer(id, reply.clone())));
                });
            }
            WorldEvent::Answer(id, reply) if life == self.life => self.tell(Input::Reply(id, reply)),
            WorldEvent::Answer(..) => {}
            WorldEvent::Flow(kind) => self.flow(kind),
            WorldEvent::Start => self.start(),
            WorldEvent::Control => {
                self.is_control_planned = false;
                if let Some(edit) = controllers::next_edit(&self.store, true) {
                    self.trace(super::super::rig::describe(&edit));
                    self.write(edit);
                }
            }
        }
    }

    fn turn(&mut self) {
        for _ in 0..5000 {
            let Some(leader) = &mut self.leader else { return };
            let tried = leader.step(self.now, &mut |_, _| {});
            let (effects, plans): (Vec<_>, _) = (leader.effects().collect(), leader.mover.plan_count());
            let has_ended_plan = effects.iter().any(|it| matches!(it, Effect::Note(Note::MovePlanEnded { .. })));
            self.move_plans = (
                plans,
                if plans > self.move_plans.0 || has_ended_plan { self.store.version() } else { self.move_plans.1 },
            );
            if !tried && effects.is_empty() {
                return;
            }
            for effect in effects {
                if let Effect::Call(id, call) = effect {
                    self.send(id, call);
                }
            }
        }
        panic!("the engine is spinning");
    }

    pub fn pass(&mut self, time: Duration) {
        let end = self.now + time;
        loop {
            self.turn();
            let timer = self.leader.as_ref().and_then(|leader| leader.next_deadline(self.now));
            assert!(timer.is_none_or(|at| at > self.now), "a deadline has passed unserved");
            let event = self.events.keys().next().map(|(at, _)| *at);
            let Some(next) = timer.into_iter().chain(event).min().filter(|at| *at <= end) else {
                return self.now = end;
            };
            self.now = next;
            if event == Some(next) {
                let (_, (life, event)) = self.events.pop_first().unwrap();
                self.happen(life, event);
            }
        }
    }
}
