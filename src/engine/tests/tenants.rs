//! What must hold of queues and gangs through any run of edits.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use berth_e2e::{
    items, node, pod,
    random::Dice,
    tenancy::{bid, queue},
    text,
};
use serde_json::{Value, json};

use super::rig::{Rig, built_in};
use crate::{
    engine::{Call, EvictStep},
    explain::{node_text, pod_text},
    fixtures::{self, for_each_seed},
};

const LEAVES: [&str; 5] = ["a", "b", "c", "d", "e"];
const PARENTS: [(&str, &str); 5] = [("a", "left"), ("b", "left"), ("c", "right"), ("d", "inner"), ("inner", "right")];
const POOLS: [&str; 2] = ["default", "fast"];
/// Worlds where a careless rule lets queues evict each other's pods for ever.
const HARD_SEEDS: [u64; 5] = [25, 53, 172, 400, 429];
const RESOURCES: [&str; 2] = ["cpu", "nvidia.com/gpu"];

/// By queue, pool and resource. The pool is empty for pods that wait.
type Sums = BTreeMap<(String, String, &'static str), u64>;

struct World {
    rig: Rig,
    dice: Dice,
    /// Whether the inner queues sell their capacity.
    sells: bool,
    serial: usize,
    /// Every pod that has been made, by name.
    made: BTreeMap<String, Value>,
    /// How many of the rig's calls have been looked through for victims.
    replaced: usize,
}

fn chain(leaf: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(leaf), |name| PARENTS.iter().find(|(child, _)| child == name).map(|(_, parent)| *parent))
}

fn number(value: &Value) -> u64 {
    text(value).parse().unwrap_or(0)
}

impl World {
    fn new(seed: u64, sells: bool, is_traced: bool) -> Self {
        let mut world = Self {
            rig: Rig::unthrottled(),
            dice: Dice::new(seed),
            sells,
            serial: 0,
            made: BTreeMap::new(),
            replaced: 0,
        };
        world.rig.is_traced = is_traced;
        LEAVES.into_iter().chain(["left", "right", "inner"]).for_each(|name| world.put_queue(name));
        (0..5).for_each(|index| world.put_node(index));
        world
    }

    fn put_queue(&mut self, name: &str) {
        let dice = &self.dice;
        let amounts = |chance, range: std::ops::RangeInclusive<usize>| {
            Value::from_iter(RESOURCES.map(|name| (name, dice.maybe(chance, || dice.int(range.clone()).to_string()))))
        };
        let pools = Value::from_iter(
            POOLS.map(|pool| (pool, json!({"guaranteed": amounts(15, 1..=6), "max": amounts(15, 3..=14)}))),
        );
        let spec = json!({"pools": pools, "parent": chain(name).nth(1), "weight": dice.pick(&[1, 1, 2, 3])});
        let mut it = Value::from(queue(name).spec(spec));
        if self.sells {
            let old = self.rig.store.get(queue(name)).cloned().unwrap_or_default();
            let market =
                json!({"interval": "1m", "grace": dice.pick(&["0s", "10s"]), "slot": {dice.pick(&RESOURCES): "1"}});
            it["spec"]["market"] = if LEAVES.contains(&name) { Value::Null } else { market };
            it["spec"]["budget"] =
                (number(&old["spec"]["budget"]) + dice.pick(&[0, 30, 1_000_000, 1_000_000])).to_string().into();
            it["status"] = old["status"].clone();
        }
        let rate = self.sells.then(|| dice.pick(&["0", "0.5", "1", "1", "3", "100"]));
        self.rig.create_all([it].into_iter().chain(rate.map(|rate| bid("default", name, rate))));
    }

    fn put_node(&mut self, index: usize) {
        let it = node(&format!("n{index}")).cpu(8).gpus(4).label("berth.dev/pool", self.dice.pick(&POOLS));
        self.rig.create(it);
    }

    fn add_job(&mut self) {
        let (dice, job) = (&self.dice, format!("j{}", self.serial));
        let (size, leaf, priority) = (dice.int(1..=4), dice.pick(&LEAVES), dice.pick(&[0, 0, 0, 100]));
        let (cpus, gpus, pool) =
            (dice.int(1..=3), dice.pick(&[0, 0, 1, 2]), dice.percent(40).then(|| dice.pick(&POOLS)));
        let min = dice.percent(50).then(|| dice.int(1..=size));
        self.serial += 1;
        for index in 0..size {
            let mut it = pod(&format!("{job}-{index}")).queue(leaf).cpu(cpus).gpus(gpus).priority(priority);
            it = pool.map_or(it.clone(), |pool| it.node_selector("berth.dev/pool", pool));
            it = min.map_or(it.clone(), |min| it.gang(&job, min));
            self.made.insert(format!("{job}-{index}"), it.clone().into());
            self.rig.create(it);
        }
    }

    fn pods(&self) -> impl Iterator<Item = &Value> {
        self.rig.store.all().filter(|object| object["kind"] == "Pod")
    }

    fn edit(&mut self) {
        match self.dice.int(0..=19) {
            0 => self.put_queue(self.dice.pick(&LEAVES)),
            1 => self.put_node(self.dice.int(0..=4)),
            2..=4 => self.rig.wait(self.dice.pick(&[1.0, 20.0, 200.0])),
            5..=8 if self.serial > 0 => {
                let job = format!("j{}-", self.dice.int(0..=self.serial - 1));
                let members: Vec<_> =
                    self.pods().filter(|pod| text(&pod["metadata"]["name"]).starts_with(&job)).cloned().collect();
                self.rig.stall_watches();
                members.into_iter().for_each(|pod| self.rig.delete(pod));
                self.rig.resume_watches();
            }
            _ => self.add_job(),
        }
    }

    /// Makes each victim anew, as its controller would. Returns how many there were.
    fn replace_victims(&mut self) -> usize {
        let evicted = |(_, call): &(_, Call)| match call {
            Call::Evict { victim, step: EvictStep::Delete, .. } => Some(self.made[&*victim.name].clone()),
            _ => None,
        };
        let heirs: Vec<_> = self.rig.calls[self.replaced..].iter().filter_map(evicted).collect();
        self.replaced = self.rig.calls.len();
        let count = heirs.len();
        self.rig.create_all(heirs);
        count
    }

    fn recount(&self) -> Sums {
        let mut sums = Sums::new();
        for pod in self.pods() {
            let home = pod["spec"]["nodeName"].as_str().and_then(|name| self.rig.store.get(node(name)));
            let pool = home.map_or("", |node| text(&node["metadata"]["labels"]["berth.dev/pool"]));
            for (queue, name) in chain(text(&pod["metadata"]["labels"]["berth.dev/queue"]))
                .flat_map(|queue| RESOURCES.map(|name| (queue, name)))
            {
                *sums.entry((queue.into(), pool.into(), name)).or_default() +=
                    number(&pod["spec"]["containers"][0]["resources"]["requests"][name]);
            }
        }
        sums.retain(|_, sum| *sum > 0);
        sums
    }

    fn ledger(&self) -> Sums {
        let mut sums = Sums::new();
        for report in items(&json!(self.rig.engine.cache().ledger().unwrap().reports())) {
            for (pool, name) in POOLS.into_iter().flat_map(|pool| RESOURCES.map(|name| (pool, name))) {
                for (column, key) in [("used", pool), ("reserved", ""), ("pending", "")] {
                    *sums.entry((text(&report["name"]).into(), key.into(), name)).or_default() +=
                        number(&report["pools"][pool][column][name]);
                }
            }
        }
        sums.retain(|_, sum| *sum > 0);
        sums
    }

    fn check(&mut self, seed: u64, act: impl FnOnce(&mut Self)) {
        let (before, pools) =
            (self.recount(), Vec::from_iter(self.rig.store.all().filter(|it| it["kind"] == "Node").cloned()));
        act(self);
        let after = self.recount();
        assert_eq!(self.ledger(), after, "seed {seed}");
        // A node that changes pools takes its pods along, whatever the limits.
        let nodes_stayed = self.rig.store.all().filter(|it| it["kind"] == "Node").eq(&pools);
        for (key @ (name, pool, resource), used) in after.iter().filter(|_| nodes_stayed) {
            let max = &self.rig.store.get(queue(name)).unwrap()["spec"]["pools"][pool]["max"][resource];
            assert!(
                max.is_null() || *used <= number(max) || Some(used) <= before.get(key),
                "seed {seed}: {key:?} is at {used}"
            );
        }
        for queue in self.rig.store.all().filter(|it| it["kind"] == "Queue") {
            let spent: f64 = text(&queue["status"]["billing"]["spent"]).parse().unwrap_or(0.0);
            assert!(spent <= number(&queue["spec"]["budget"]) as f64, "seed {seed}: {queue} is overdrawn");
        }
        let mut gangs = BTreeMap::<_, u64>::new();
        for metadata in self.pods().filter(|pod| pod["spec"]["nodeName"].is_string()).map(|pod| &pod["metadata"]) {
            let min = number(&metadata["annotations"]["berth.dev/min-members"]);
            *gangs.entry((text(&metadata["labels"]["scheduling.x-k8s.io/pod-group"]), min)).or_default() += 1;
        }
        assert!(gangs.iter().all(|((_, min), bound)| bound >= min), "seed {seed}: {gangs:?}");
    }
}

#[test]
fn the_ledger_equals_a_recount_no_limit_is_passed_no_gang_is_short_and_reclaim_comes_to_rest() {
    HARD_SEEDS.into_iter().for_each(|seed| _ = run(seed, false, false));
    run_seeds(12, false);
}

#[test]
fn the_same_holds_in_markets_and_no_buyer_is_overdrawn() {
    run_seeds(8, true);
}

#[test]
fn explaining_every_pod_and_node_changes_no_decision() {
    let decisions = |seed, explains: bool| {
        let (mut world, mut config) = (World::new(seed, false, false), fixtures::config(&built_in()));
        for _ in 0..40 {
            world.edit();
            world.replace_victims();
            world.rig.engine.inspect(|cluster| {
                let (pods, nodes) = (Vec::from_iter(cluster.pod_ids()), cluster.nodes().existing().to_vec());
                pods.into_iter().filter(|_| explains).for_each(|id| drop(pod_text(id, None, &mut config, cluster)));
                nodes.into_iter().filter(|_| explains).for_each(|id| drop(node_text(id, &mut config, cluster)));
            });
        }
        let decision = |(at, call): &(_, Call)| match call {
            Call::Bind { pod, node, .. } => Some(format!("{at:?}: {pod} to {node}")),
            Call::Evict { victim, preemptor, .. } => Some(format!("{at:?}: {victim} for {preemptor}")),
            _ => None,
        };
        Vec::from_iter(world.rig.calls.iter().filter_map(decision))
    };
    for_each_seed(6, |seed, _| assert_eq!(decisions(seed, true), decisions(seed, false), "seed {seed}"));
}

fn run_seeds(usual: usize, sells: bool) {
    let evictions = AtomicUsize::new(0);
    let worlds = for_each_seed(usual, |seed, is_traced| _ = evictions.fetch_add(run(seed, sells, is_traced), Relaxed));
    assert!(evictions.into_inner() >= 4 * worlds, "the worlds have too few evictions");
}

/// Returns how many pods were evicted.
fn run(seed: u64, sells: bool, is_traced: bool) -> usize {
    let (mut world, mut evictions) = (World::new(seed, sells, is_traced), 0);
    for _ in 0..60 {
        world.check(seed, World::edit);
        world.check(seed, |world| evictions += world.replace_victims());
    }
    world.check(seed, |world| _ = world.replace_victims());
    world.rig.replaces_victims = true;
    let mut rounds = Vec::new();
    while !rounds.ends_with(&[0, 0]) {
        world.rig.calls.clear();
        world.check(seed, |world| world.rig.wait(700.0));
        rounds.push(world.rig.victims().len());
        assert!(rounds.len() < 12, "seed {seed}: the evictions go on: {rounds:?}");
    }
    world.rig.engine.ctx.cluster.queues.forget_earlier_offers();
    world.rig.engine.ctx.cluster.quote();
    let incremental = world.rig.engine.cache().ledger().unwrap().reports();
    world.rig.engine.ctx.cluster.queues.set_pool_label(Some("berth.dev/pool".into()));
    world.rig.engine.ctx.cluster.rebuild_ledger();
    assert_eq!(world.rig.engine.cache().ledger().unwrap().reports(), incremental, "seed {seed}");
    evictions
}
