//! `cargo bench --bench delay`: how long the engine's longest jobs hold up other pods, in a full cluster of 5,000 nodes.
//!
//! A small pod arrives every 10 ms of real time. Its delay runs from then until the engine has bound it.

use std::time::{Duration, Instant};

use berth::harness::{Harness, Records};
use berth_e2e::{
    Pod,
    config::{SPREAD, spreading, unthrottled},
    node, pod,
    tenancy::queue,
    workload::stored,
};
use serde_json::Value;

const NODES: usize = 5000;
const PROBE_EVERY: Duration = Duration::from_millis(10);

fn records(objects: impl IntoIterator<Item: Into<Value>>) -> Records {
    objects.into_iter().map(stored).collect()
}

/// Each node has 30 CPUs, and runs six 5-CPU pods.
fn full_cluster(has_queues: bool) -> Harness {
    let mut engine = Harness::new(&unthrottled(&[spreading(SPREAD)]));
    engine.feed(records((0..NODES).map(|index| node(&format!("n{index}")).cpu(30))));
    engine.feed(records(["a", "b"].map(queue).into_iter().filter(|_| has_queues)));
    engine.feed(records(
        (0..6 * NODES).map(|index| pod(&format!("low{index}")).queue("a").cpu(5).on(&format!("n{}", index / 6))),
    ));
    engine
}

fn gang(size: usize, queue: &str) -> Vec<Pod> {
    (0..size).map(|index| pod(&format!("g{index}")).cpu(30).queue(queue).gang("g", size)).collect()
}

fn measure(name: &str, mut engine: Harness, arrivals: Records, seconds: u64) {
    let probes = (0..seconds * 100).map(|index| records([pod(&format!("probe{index}")).memory("1Mi")]));
    let mut probes = Vec::from_iter(probes).into_iter();
    let (start, mut sent, mut delays, mut others) = (Instant::now(), 0, Vec::new(), 0);
    let mut last_step = start;
    engine.apply(arrivals);
    while delays.len() < seconds as usize * 100 {
        while PROBE_EVERY * sent <= start.elapsed()
            && let Some(probe) = probes.next()
        {
            engine.apply(probe);
            sent += 1;
        }
        let elapsed = std::mem::replace(&mut last_step, Instant::now()).elapsed();
        for bound in engine.step(elapsed) {
            match bound.strip_prefix("probe") {
                Some(index) => delays.push(start.elapsed().saturating_sub(PROBE_EVERY * index.parse().unwrap())),
                None => others += 1,
            }
        }
    }
    delays.sort();
    let [p99, longest] = [delays.len() * 99 / 100, delays.len() - 1].map(|index| delays[index].as_secs_f64() * 1e3);
    println!("{name:44}  {others:6}  {:7}  {p99:7.1}  {longest:10.1}", engine.evictions());
}

fn main() {
    println!("{:44}  {:>6}  {:>7}  {:>7}  {:>10}", "scenario", "bound", "evicted", "p99 ms", "longest ms");
    let urgent = |size| gang(size, "default").into_iter().map(|pod| pod.priority(100));
    let mut mistyped = gang(256, "b");
    mistyped[255] = mistyped[255].clone().node_selector("zoen", "a");
    measure("gang of 256, one with a mistyped selector", full_cluster(true), records(mistyped), 5);
    measure("gang of 256 that reclaims", full_cluster(true), records(gang(256, "b")), 10);
    measure("gang of 1,001 that preempts", full_cluster(false), records(urgent(1001)), 10);
    measure("gang of 5,001, one node short", full_cluster(false), records(urgent(NODES + 1)), 10);
}
