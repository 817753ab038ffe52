//! What must hold of every reclaim, over random queue trees, gangs and bids.
//!
//! `BERTH_TEST_SEEDS` runs more worlds, and `BERTH_TEST_SEED` runs one and prints it.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use berth_e2e::{
    Pod, node, pod,
    random::Dice,
    tenancy::{bid, queue},
    text,
};
use serde_json::{Value, json};

use super::{guarantees::GPU, rig::Rig};
use crate::{
    cache::PodId,
    engine::{Call, Effect, Engine, EvictStep, Note},
    eviction::Cause,
    fairness::{Claimant, PoolId, Protection},
    fixtures::for_each_seed,
    framework::ClusterState,
    model::{Kind, ResourceName},
};

const POOLS: [&str; 2] = ["default", "fast"];
const RESOURCES: [&str; 2] = ["cpu", GPU];

static RECLAIMS: AtomicUsize = AtomicUsize::new(0);
static COVERED_JOBS: AtomicUsize = AtomicUsize::new(0);

/// Up to eight queues, each below an earlier one or the root. Returns the leaves.
fn create_queues(rig: &mut Rig, dice: &Dice) -> Vec<String> {
    let parents = Vec::from_iter(
        (0..dice.int(2..=8)).map(|index| (index > 1 && dice.percent(60)).then(|| dice.int(0..=index - 1))),
    );
    let sells = Vec::from_iter(parents.iter().map(|_| dice.percent(30)));
    let amounts = |chance, range: std::ops::RangeInclusive<usize>| {
        Value::from_iter(RESOURCES.map(|name| (name, dice.maybe(chance, || dice.int(range.clone()).to_string()))))
    };
    let (mut objects, mut leaves) = (Vec::new(), Vec::new());
    for (index, parent) in parents.iter().enumerate() {
        let name = format!("q{index}");
        let pools = Value::from_iter(
            POOLS.map(|pool| (pool, json!({"guaranteed": amounts(30, 1..=10), "max": amounts(8, 10..=20)}))),
        );
        let mut spec = json!({"pools": pools, "weight": dice.pick(&[1, 1, 2, 5]), "parent": parent.map(|parent| format!("q{parent}"))});
        if !parents.contains(&Some(index)) {
            leaves.push(name.clone());
        } else if sells[index] {
            spec["market"] =
                json!({"interval": "1h", "grace": dice.pick(&["0s", "10s"]), "slot": {dice.pick(&RESOURCES): "1"}});
        }
        if parent.is_some_and(|parent| sells[parent]) {
            spec["budget"] = dice.pick(&["0", "1000000", "1000000", "1000000"]).into();
            objects.push(bid("default", &name, dice.pick(&["0", "0.5", "1", "3", "100"])));
        }
        objects.push(queue(&name).spec(spec).into());
    }
    rig.create_all(objects);
    leaves
}

/// Its members are alike.
fn random_job(name: &str, leaf: &str, dice: &Dice) -> Vec<Pod> {
    let (size, priority) = (dice.pick(&[1, 1, 2, 3, 4, 6]), dice.pick(&[0, 0, 0, 100]));
    let (cpus, gpus) = (dice.int(1..=3), dice.pick(&[0, 0, 1, 2]));
    let (pool, min) = (dice.percent(40).then(|| dice.pick(&POOLS)), dice.percent(60).then(|| dice.int(1..=size)));
    let member = |index| {
        let it = pod(&format!("{name}-{index}")).queue(leaf).cpu(cpus).gpus(gpus).priority(priority);
        let it = pool.map_or(it.clone(), |pool| it.node_selector("berth.dev/pool", pool));
        min.map_or(it.clone(), |min| it.gang(name, min))
    };
    (0..size).map(member).collect()
}

fn claimant<'a>(pods: &[(PodId, PoolId)], cluster: &'a ClusterState) -> Claimant<'a> {
    let placings = Vec::from_iter(pods.iter().map(|(id, pool)| (Some(*id), &**cluster.pod(*id), *pool)));
    Claimant::new(&placings, cluster.ledger().unwrap()).unwrap()
}

/// The CPUs and GPUs of all borrowed work.
fn borrowed_total(protections: &foldhash::HashMap<PodId, Protection>, cluster: &ClusterState) -> i64 {
    let borrowed = protections.iter().filter(|(_, protection)| **protection == Protection::Borrowed);
    let requests = borrowed.flat_map(|(id, _)| cluster.pod(*id).shape.demand.requests.iter());
    requests.map(|(name, amount)| if *name == ResourceName::Cpu { amount / 1000 } else { amount }).sum()
}

/// Checks a plan as its first deletion goes out.
fn check_reclaim(engine: &Engine, effect: &Effect) {
    let (Effect::Note(Note::Preempting { pod, .. }), cluster) = (effect, engine.cache()) else { return };
    let Some(plan) = engine.evictor.plan_for(cluster.pod_id(&pod.uid).unwrap()) else { return };
    let reclaimed = plan.victims.iter().filter(|group| group.cause == Cause::Reclaim);
    let reclaimed = Vec::from_iter(reclaimed.flat_map(|group| group.pods.iter().copied()));
    for victim in plan.victim_ids() {
        assert_eq!(reclaimed.contains(&victim), !cluster.share_a_queue(pod, cluster.pod(victim)));
    }
    if reclaimed.is_empty() {
        return;
    }
    let pool_of = |node| cluster.ledger().unwrap().pools.of(cluster.nodes().find(node).unwrap()).unwrap();
    let pods = Vec::from_iter(plan.reservations.iter().map(|(id, node)| (*id, pool_of(node))));
    let [before, after] = claimant(&pods, cluster).protections(&Vec::from_iter(plan.victim_ids()), cluster);
    for victim in reclaimed {
        assert_eq!(before[&victim], Protection::Borrowed, "{} is evicted for {pod}", cluster.pod(victim));
    }
    assert!(
        borrowed_total(&after, cluster) < borrowed_total(&before, cluster),
        "the reclaim for {pod} does not lower the borrowed total"
    );
    RECLAIMS.fetch_add(1, Relaxed);
}

/// Whether the leaf's own guarantee, as its Queue object has it, covers the pods beside all that the leaf runs.
fn is_covered(pods: &[PodId], pool: PoolId, rig: &Rig) -> bool {
    let (cluster, ledger) = (rig.engine.cache(), rig.engine.cache().ledger().unwrap());
    let (first, pool_name) = (cluster.pod(pods[0]), &*ledger.pools[pool].name);
    let leaf = ledger.name(ledger.queue_of(first));
    let (guaranteed, report) =
        (&rig.store.get(queue(leaf)).unwrap()["spec"]["pools"][pool_name]["guaranteed"], rig.report(leaf));
    let number = |value: &Value| text(value).parse().unwrap_or(0);
    let asked = |name: &str| {
        first.shape.demand.takes(&ResourceName::parse(name).unwrap()) * pods.len() as i64
            / if name == "cpu" { 1000 } else { 1 }
    };
    let mut covered = RESOURCES.into_iter().filter(|name| asked(name) > 0 && !guaranteed[name].is_null()).peekable();
    let ask = Vec::from_iter(pods.iter().map(|id| (Some(*id), &**cluster.pod(*id))));
    covered.peek().is_some()
        && covered
            .all(|name| number(&report["pools"][pool_name]["used"][name]) + asked(name) <= number(&guaranteed[name]))
        && report["problem"].is_null()
        && ledger.exceeded_limit(&ask, pool).is_none()
}

/// Whether the pool's nodes would hold the pods, were all the borrowed work of other queues gone.
fn would_fit(pods: &[PodId], pool: PoolId, cluster: &ClusterState) -> bool {
    let (first, claim) = (cluster.pod(pods[0]), Vec::from_iter(pods.iter().map(|id| (*id, pool))));
    let [before, after] = claimant(&claim, cluster).protections(&[], cluster);
    let copies = |node| {
        let state = &cluster.nodes()[node];
        let stays =
            |id: &&PodId| before[*id] != Protection::Borrowed || cluster.share_a_queue(first, cluster.pod(**id));
        // The pods wait behind older work of their own queue that has room reserved on the node.
        let is_older_work = |pod: &crate::model::Pod| {
            cluster.share_a_queue(first, pod) && !pods.iter().any(|id| cluster.pod(*id).uid == pod.uid)
        };
        if cluster.active_reservations(node).any(|(_, pod)| is_older_work(pod)) {
            return 0;
        }
        let taken =
            |name| state.pods.iter().filter(stays).map(|id| cluster.pod(*id).shape.demand.takes(name)).sum::<i64>();
        let each = first
            .shape
            .demand
            .requests
            .iter()
            .map(|(name, amount)| (state.node.allocatable.get(name) - taken(name)) / amount);
        each.min().unwrap() as usize
    };
    let nodes = cluster.ledger().unwrap().pools[pool].nodes.and(&cluster.nodes().matching(&first.shape.node_rule));
    // A guarantee of one resource does not cover pods whose other resources would have to be borrowed.
    let borrows =
        after.iter().any(|(id, protection)| *protection == Protection::Borrowed && before.get(id) != Some(protection));
    !borrows && nodes.iter().map(copies).sum::<usize>() >= pods.len()
}

fn check_rest(rig: &Rig) {
    let cluster = rig.engine.cache();
    for id in cluster.pod_ids().filter(|id| cluster.node_of(*id).is_none()) {
        let gang = cluster.pod(id).gang().map(|key| cluster.gang_members(key)).filter(|gang| gang.placed.is_empty());
        let pods = gang.map_or(vec![id], |gang| gang.unplaced[..gang.min.unwrap()].to_vec());
        // A member above its gang's minimum has to join the others in their pool.
        let pools = &cluster.ledger().unwrap().pools;
        let mate = cluster.pod(id).gang().and_then(|key| cluster.gang_members(key).placed.pop());
        let is_open = |pool: &PoolId| mate.is_none_or(|mate| pools.of(cluster.node_of(mate).unwrap()) == Some(*pool));
        for pool in pools.ids().filter(is_open).filter(|pool| is_covered(&pods, *pool, rig)) {
            COVERED_JOBS.fetch_add(1, Relaxed);
            let name = &cluster.pod(id).name;
            assert!(!would_fit(&pods, pool, cluster), "{name} waits in pool {pool}: {:?}", rig.outcome(name));
        }
    }
}

/// Creates each victim again, as its controller would, until evictions have stopped for `quiet` seconds.
fn come_to_rest(rig: &mut Rig, templates: &BTreeMap<String, Value>, quiet: f64) {
    for _ in 0..40 {
        // Victims end at once here, so whoever evicted has its room by now, unless a higher priority has taken that.
        for (_, call) in &rig.calls {
            if let Call::Evict { preemptor, step: EvictStep::Delete, .. } = call
                && preemptor.priority() > 0
            {
                let is_bound = rig.binds().iter().any(|bind| bind.starts_with(&format!("{} ", preemptor.name)));
                assert!(is_bound, "{preemptor} has evicted pods in vain");
            }
        }
        let victims = rig.calls.drain(..).filter_map(|(_, call)| match call {
            Call::Evict { victim, step: EvictStep::Delete, .. } => Some(templates[&*victim.name].clone()),
            _ => None,
        });
        let victims = Vec::from_iter(victims);
        rig.create_all(victims);
        rig.wait(quiet);
        if !rig.calls.iter().any(|(_, call)| matches!(call, Call::Evict { .. })) {
            return;
        }
    }
    panic!("the evictions go on: {:?}", rig.victims());
}

fn run(seed: u64, is_traced: bool) {
    let (mut rig, dice, mut templates) = (Rig::unthrottled(), Dice::new(seed), BTreeMap::new());
    rig.engine.withhold_statuses();
    (rig.inspect, rig.is_traced) = (check_reclaim, is_traced);
    let leaves = create_queues(&mut rig, &dice);
    let pools = &POOLS[..dice.int(1..=2)];
    rig.create_all(
        (0..dice.int(2..=4))
            .map(|index| node(&format!("n{index}")).cpu(8).gpus(4).label("berth.dev/pool", dice.pick(pools))),
    );
    // The first queues fill the cluster before the others come.
    for index in 0..dice.int(5..=12) {
        let job = random_job(&format!("j{index}"), &dice.pick(&leaves[..leaves.len().min(1 + index / 3)]), &dice);
        let job = Vec::from_iter(job.into_iter().map(Value::from));
        templates.extend(job.iter().map(|pod| (text(&pod["metadata"]["name"]).to_owned(), pod.clone())));
        rig.create_all(job);
        come_to_rest(&mut rig, &templates, dice.pick(&[0.0, 2.0, 15.0]));
    }
    come_to_rest(&mut rig, &templates, 700.0);
    assert_eq!(rig.store.of(Kind::Pod).count(), templates.len());
    check_rest(&rig);
}

#[test]
fn each_reclaim_takes_only_borrowed_work_and_lowers_its_total_and_no_guaranteed_pod_is_left_waiting() {
    let worlds = for_each_seed(400, run);
    let [reclaims, covered] = [&RECLAIMS, &COVERED_JOBS].map(|count| count.load(Relaxed));
    println!("{worlds} worlds had {reclaims} reclaims, and left {covered} pods that a guarantee covers waiting");
    assert!(reclaims >= worlds / 2 && covered >= worlds / 20, "the worlds are too easy");
}

/// In each of these worlds, two plans count on the same node.
#[test]
fn nobody_is_evicted_in_vain_where_plans_meet() {
    [4727, 18363, 18410].into_iter().for_each(|seed| run(seed, false));
}
