//! `cargo bench --bench moves [-- churn|scale]`: what moves save over a week, and what planning them costs.

use std::time::{Duration, Instant};

use berth::harness::{Harness, Records};
use berth_e2e::{
    Pod,
    config::{PACK, consolidating, packing, unthrottled, with_args},
    random::Dice,
    services::{NODE_TYPES, Service, prices, typed_node},
    storage::with,
    workload::stored,
};
use serde_json::{Value, json};

const TICK: Duration = Duration::from_mins(10);
const TICKS_PER_DAY: usize = 144;
const DAYS: usize = 7;

fn records(objects: impl IntoIterator<Item: Into<Value>>) -> Records {
    objects.into_iter().map(stored).collect()
}

/// A Deployment that rolls out every three days on average, and that an autoscaler sizes by the time of day.
struct Deployment {
    service: Service,
    revision: usize,
    pods: Vec<Pod>,
    made: usize,
}

impl Deployment {
    fn new(service: Service) -> Self {
        Self { service, revision: 0, pods: Vec::new(), made: 0 }
    }

    fn add(&mut self, engine: &mut Harness) {
        self.made += 1;
        let name = &self.service.name;
        let pod = self
            .service
            .pod(&format!("{name}-{}", self.made), PACK)
            .owner("ReplicaSet", &format!("{name}-{}", self.revision));
        engine.apply(records([pod.clone()]));
        engine.pass(Duration::from_millis(1));
        self.pods.push(pod);
    }

    fn scale(&mut self, replicas: usize, dice: &Dice, engine: &mut Harness) {
        while self.pods.len() < replicas {
            self.add(engine);
        }
        while self.pods.len() > replicas {
            engine.remove(&records([self.pods.swap_remove(dice.int(0..=self.pods.len() - 1))]));
        }
    }

    fn roll_out(&mut self, engine: &mut Harness) {
        self.revision += 1;
        for old in std::mem::take(&mut self.pods) {
            self.add(engine);
            engine.remove(&records([old]));
        }
    }
}

fn priced_cluster(profile: Value) -> Harness {
    let mut engine = Harness::new(&unthrottled(&[with_args(profile, "TightPack", &json!({"prices": prices()}))]));
    engine.apply(records((0..120).map(|index| typed_node(index, NODE_TYPES.len()))));
    engine
}

/// The cost over that of a fresh repack, on average and at the worst of the hourly samples, and moves per pod and day.
fn week(profile: Value, seed: u64) -> [f64; 3] {
    let (mut engine, dice) = (priced_cluster(profile), Dice::new(seed));
    let mut all = Vec::from_iter(Service::fill(770, &dice).into_iter().map(Deployment::new));
    let (mut serial, mut ratios, mut pods) = (all.len(), Vec::new(), 0);
    for tick in 0..DAYS * TICKS_PER_DAY {
        let load = 1.0 + 0.25 * (std::f64::consts::TAU * tick as f64 / TICKS_PER_DAY as f64).sin();
        for (index, it) in all.iter_mut().enumerate() {
            let is_due = |days: usize| dice.int(1..=days * TICKS_PER_DAY) == 1;
            if is_due(30) {
                it.scale(0, &dice, &mut engine);
                serial += 1;
                *it = Deployment::new(Service::random(serial, &dice));
            } else if is_due(3) {
                it.roll_out(&mut engine);
            }
            let replicas = it.service.replicas as f64 * if index % 2 == 0 { load } else { 1.0 };
            it.scale(replicas.round() as usize, &dice, &mut engine);
        }
        engine.pass(TICK);
        if tick % 6 == 5 {
            let mut fresh = priced_cluster(packing(PACK));
            pods += fresh.feed(records(all.iter().flat_map(|it| it.pods.iter().cloned())));
            assert_eq!(engine.waiting(), 0);
            ratios.push(engine.nodes_in_use().1 / fresh.nodes_in_use().1);
        }
    }
    let (samples, worst) = (ratios.len() as f64, ratios.iter().copied().fold(0.0, f64::max));
    [ratios.iter().sum::<f64>() / samples, worst, engine.moves() as f64 / (pods as f64 / samples) / DAYS as f64]
}

fn churn() {
    println!("{:14}  seed  mean cost  worst hour  moves/pod/day", "");
    for (name, profile) in
        [("packing alone", packing(PACK)), ("with moves", consolidating(PACK, &json!({"dryRun": false})))]
    {
        for seed in 0..5 {
            let [mean, worst, moves] = week(profile.clone(), seed);
            println!("{name:14}  {seed:4}  {mean:9.3}  {worst:10.3}  {moves:13.3}");
        }
    }
}

/// 5,000 nodes of 32 CPUs, each with 30 pods that use 43% of it, in 500 namespaces.
fn large_cluster(args: &Value) -> Harness {
    const NODES: usize = 5000;
    let (mut engine, dice) = (Harness::new(&unthrottled(&[consolidating(PACK, args)])), Dice::new(0));
    engine.apply(records((0..NODES).map(|index| typed_node(index, 1).cpu(32).memory("128Gi"))));
    let (mut placed, mut index) = (0, 0);
    while placed < 30 * NODES {
        let millicores = dice.pick(&[100, 250, 500, 1000]);
        let service =
            Service { millicores, mebibytes: millicores * dice.pick(&[2, 4]), ..Service::random(index, &dice) };
        let (namespace, count) = (format!("team{}", index % 500), service.replicas.min(30 * NODES - placed));
        let pod = |number: usize| {
            let it = service.pod(&format!("p{number}"), PACK).namespace(&namespace).owner("ReplicaSet", &service.name);
            it.on(&format!("n{:02}", number % NODES))
        };
        let status = json!({"metadata": {"namespace": namespace}, "status": {"disruptionsAllowed": 1}});
        engine.apply(records((placed..placed + count).map(pod)));
        engine.apply(records(service.budget().map(|budget| with(budget, status))));
        (placed, index) = (placed + count, index + 1);
    }
    engine
}

/// The time that the engine takes until no move is left to do, and its longest step. A new pod waits for at most one step.
fn finish(engine: &mut Harness) -> (f64, f64) {
    let (start, mut longest) = (Instant::now(), Duration::ZERO);
    while engine.has_moves_to_do() {
        let before = Instant::now();
        engine.step(Duration::from_millis(50));
        longest = longest.max(before.elapsed());
    }
    (start.elapsed().as_secs_f64(), longest.as_secs_f64() * 1e3)
}

fn scale() {
    let mut engine = large_cluster(&json!({"settleSeconds": 0}));
    let (seconds, longest) = finish(&mut engine);
    println!("survey and first plan, as a dry run: {seconds:.2} s, longest step {longest:.1} ms");

    let mut engine = large_cluster(&json!({"dryRun": false, "settleSeconds": 0, "maxMovesPerHour": 0}));
    let (seconds, longest) = finish(&mut engine);
    let (moves, (in_use, _)) = (engine.moves(), engine.nodes_in_use());
    println!("every plan, and its {moves} moves, to {in_use} nodes: {seconds:.2} s, longest step {longest:.1} ms");

    engine.pass(Duration::from_hours(3));
    let start = Instant::now();
    engine.pass(Duration::from_hours(1));
    println!("an idle hour once packed: {:.3}% of a core", start.elapsed().as_secs_f64() / 36.0);
}

fn main() {
    let names = Vec::from_iter(std::env::args().skip(1).filter(|arg| arg != "--bench"));
    for (name, run) in [("churn", churn as fn()), ("scale", scale)] {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            run();
        }
    }
}
