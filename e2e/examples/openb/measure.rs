//! One scheduler's run on the trace.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use berth_e2e::config::{PACK, SPREAD, packing, spreading, unthrottled};
use berth_e2e::storage::with;
use berth_e2e::{Cluster, Outcome, Process, Usage, text, upstream};
use serde_json::{Value, json};

use crate::Trace;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Scheduler {
    BerthSpread,
    BerthPack,
    #[value(name = "kube-scheduler")]
    Upstream,
}

impl Scheduler {
    fn name(self) -> &'static str {
        match self {
            Self::BerthSpread => SPREAD,
            Self::BerthPack => PACK,
            Self::Upstream => "kube-scheduler",
        }
    }

    fn start(self, cluster: &Cluster) -> Process {
        let config = unthrottled(&match self {
            Self::Upstream => vec![spreading(self.name())],
            _ => vec![spreading(SPREAD), packing(PACK)],
        });
        match self {
            Self::Upstream => upstream::scheduler(cluster, &cluster.kubeconfig(), &config, &[]),
            _ => cluster.berth().config(&config).spawn().into(),
        }
    }
}

pub struct Report {
    scheduler: Scheduler,
    placed: usize,
    pending: usize,
    nodes_used: usize,
    /// From the scheduler's start, so that its first lists count, to the last bind.
    elapsed: Duration,
    usage: Usage,
    /// A scheduler may drop events under pressure, which saves it work.
    events: usize,
    pub faults: Vec<String>,
}

impl Report {
    pub const HEADING: &str = "scheduler       placed  pending  nodes used  pods/s  CPU ms/pod  peak RSS MiB  events";
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { placed, pending, nodes_used, events, .. } = self;
        let name = self.scheduler.name();
        let rate = *placed as f64 / self.elapsed.as_secs_f64().max(f64::EPSILON);
        let cpu = self.usage.cpu.as_secs_f64() * 1000.0 / (placed + pending) as f64;
        let rss = self.usage.peak_rss_bytes as f64 / f64::from(1 << 20);
        write!(f, "{name:14} {placed:7} {pending:8} {nodes_used:11} {rate:7.0} {cpu:11.2} {rss:13.1} {events:7}")
    }
}

pub fn load(cluster: &Cluster, trace: &Trace, scheduler_name: &str) {
    let pods = trace.pods.iter().map(|pod| with(pod.clone(), json!({"spec": {"schedulerName": scheduler_name}})));
    let objects: Vec<Value> = trace.nodes.iter().cloned().chain(pods).collect();
    cluster.create_all(objects.len(), |index| objects[index].clone());
}

pub fn run(trace: &Trace, scheduler: Scheduler) -> Report {
    let cluster = Cluster::start();
    load(&cluster, trace, scheduler.name());

    let changes = cluster.watch("/api/v1/pods");
    let start = Instant::now();
    let process = scheduler.start(&cluster);
    let last_bind = await_decisions(changes, trace.pods.len()).unwrap_or(start);
    assert!(process.is_running(), "{} has exited", scheduler.name());
    let usage = usage_once_idle(&process);
    drop(process);

    let mut faults = cluster.overcommits();
    let (mut placed, mut nodes_used) = (0, BTreeSet::new());
    for pod in cluster.pods() {
        match Outcome::of(&pod) {
            Outcome::Bound(node) => {
                placed += 1;
                nodes_used.insert(node);
            }
            Outcome::Waiting(why) if why.reason == "Unschedulable" && !why.message.is_empty() => {}
            other => faults.push(format!("{}: {other:?}", text(&pod["metadata"]["name"]))),
        }
    }
    Report {
        scheduler,
        placed,
        pending: trace.pods.len() - placed,
        nodes_used: nodes_used.len(),
        elapsed: last_bind - start,
        usage,
        events: cluster.list("/api/v1/namespaces/default/events").len(),
        faults,
    }
}

/// Follows the watch until every pod is bound or turned down, or nothing happens any more. Gives the last bind's time.
fn await_decisions(changes: impl Iterator<Item = String>, pods: usize) -> Option<Instant> {
    let mut decided = BTreeSet::new();
    let mut last_bind = None;
    for line in changes {
        let change: Value = serde_json::from_str(&line).expect("a watch event");
        assert_ne!(change["type"], "ERROR", "{line}");
        match Outcome::of(&change["object"]) {
            Outcome::Bound(_) => last_bind = Some(Instant::now()),
            Outcome::Waiting(why) if why.reason == "Unschedulable" => {}
            _ => continue,
        }
        decided.insert(text(&change["object"]["metadata"]["name"]).to_owned());
        if decided.len() == pods {
            break;
        }
    }
    last_bind
}

/// Events trail behind the binds, and writing them is part of a pod's cost.
fn usage_once_idle(process: &Process) -> Usage {
    let deadline = Instant::now() + Duration::from_mins(2);
    loop {
        let before = process.usage();
        thread::sleep(Duration::from_secs(1));
        let now = process.usage();
        if now.cpu.saturating_sub(before.cpu) <= Duration::from_millis(10) || Instant::now() > deadline {
            return now;
        }
    }
}
