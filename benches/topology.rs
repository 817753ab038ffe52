//! `cargo bench --bench topology`: gangs of 4,096 that require one block, in a cluster of 5,000 nodes with 8 GPUs each.
//!
//! It times the decision for a gang that fits, and how much one that does not fit slows other pods.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use berth::harness::{Harness, Records};
use berth_e2e::{
    Pod, node, pod,
    training::{self, BLOCK, RACK, REQUIRED, RUNTIME},
    workload::stored,
};
use serde_json::{Value, json};

const NODES: usize = 5000;
const MEMBERS: usize = 4096;
const RUNS: usize = 5;
/// The other pods come in batches, and each batch replaces the one that came `BATCHES_ALIVE` before it.
const BATCHES: usize = 5000;
const BATCH_SIZE: usize = 20;
const BATCHES_ALIVE: usize = 100;
const BATCHES_PER_TURN: usize = 250;

fn records(objects: impl IntoIterator<Item: Into<Value>>) -> Records {
    objects.into_iter().map(stored).collect()
}

/// Racks have 25 nodes. Every `busy_every`th node runs a pod that uses all its GPUs for a day.
fn cluster(block_size: usize, busy_every: usize) -> Harness {
    let mut engine = Harness::new(&training::config(json!({})));
    engine.feed(records((0..NODES).map(|index| {
        let node = node(&format!("n{index}")).cpu(96).memory("1Ti").gpus(8);
        node.label(BLOCK, &format!("b{}", index / block_size)).label(RACK, &format!("r{}", index % block_size / 25))
    })));
    let busy = |index| pod(&format!("busy{index}")).gpus(8).annotation(RUNTIME, "24h").on(&format!("n{index}"));
    engine.feed(records((0..NODES).step_by(busy_every).map(busy)));
    engine
}

fn gang(gpus: u64) -> Records {
    let member = |rank| pod(&format!("g-{rank}")).cpu(8).gpus(gpus).gang("g", MEMBERS).annotation(REQUIRED, BLOCK);
    records((0..MEMBERS).map(member))
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1e3
}

/// From when the engine has the members, until it has sent their first binds and until they are all bound.
fn time_decision(name: &str, block_size: usize, gpus: u64) {
    let (mut decided, mut bound) = (Vec::new(), Vec::new());
    for run in 0..RUNS {
        let (mut engine, mut count) = (cluster(block_size, 20), 0);
        engine.apply(gang(gpus));
        let start = Instant::now();
        while count < MEMBERS {
            count += engine.step(Duration::from_micros(1)).len();
            decided.extend((count > 0 && decided.len() == run).then(|| start.elapsed()));
            assert!(start.elapsed() < Duration::from_mins(1), "the gang was not placed");
        }
        bound.push(start.elapsed());
    }
    println!("{name:44}  {:10.1}  {:12.1}", median(decided), median(bound));
}

/// The time that the engine takes for some of the batches. Its clock follows the real one.
fn time_other_pods(engine: &mut Harness, batches: &[Records], turn: Range<usize>) -> Duration {
    let start = Instant::now();
    let mut last_step = start;
    for index in turn {
        index.checked_sub(BATCHES_ALIVE).into_iter().for_each(|old| engine.remove(&batches[old]));
        engine.apply(batches[index].clone());
        let mut bound = 0;
        while bound < BATCH_SIZE {
            bound += engine.step(std::mem::replace(&mut last_step, Instant::now()).elapsed()).len();
        }
    }
    start.elapsed()
}

/// An engine with the gang and one without take turns, so that both meet the same noise and the same heap.
fn time_slowdown(name: &str, gpus: u64, batches: &[Records]) {
    let (mut alone, mut beside) = (vec![Duration::ZERO; RUNS], vec![Duration::ZERO; RUNS]);
    for run in 0..RUNS {
        let (mut without, mut with) = (cluster(625, 4), cluster(625, 4));
        assert_eq!(with.feed(gang(gpus)), 0);
        for first in (0..BATCHES).step_by(BATCHES_PER_TURN) {
            alone[run] += time_other_pods(&mut without, batches, first..first + BATCHES_PER_TURN);
            beside[run] += time_other_pods(&mut with, batches, first..first + BATCHES_PER_TURN);
        }
    }
    let (alone, beside) = (median(alone), median(beside));
    println!("{name:44}  {alone:10.0}  {beside:12.0}  {:5.2}", beside / alone);
}

fn main() {
    println!("{:44}  {:>10}  {:>12}", "a gang that fits", "decided ms", "all bound ms");
    time_decision("1 GPU a member, 8 blocks of 625 nodes", 625, 1);
    time_decision("8 GPUs a member, blocks of 4,500 and 500", 4500, 8);

    let small = |index: usize| -> Pod { pod(&format!("small{index}")).cpu(1).memory("1Gi") };
    let batches =
        Vec::from_iter((0..BATCHES).map(|batch| records((0..BATCH_SIZE).map(|it| small(batch * BATCH_SIZE + it)))));
    println!("\n{:44}  {:>10}  {:>12}  ratio", "100,000 other pods, and a gang that", "alone ms", "beside it ms");
    time_slowdown("is larger than any block", 8, &batches);
    time_slowdown("has to wait, and has a block reserved", 1, &batches);
}
