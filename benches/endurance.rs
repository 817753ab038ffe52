//! `cargo bench --bench endurance -- failover|simulated|live`: how long a hand-over takes, and whether memory stays flat.

use std::collections::VecDeque;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use berth::harness::{Harness, Records};
use berth_e2e::realistic::plain_node;
use berth_e2e::tenancy::crd;
use berth_e2e::turnover::{home, passer_by};
use berth_e2e::workload::{PROFILE, Workload};
use berth_e2e::{Cluster, Signal, Usage, in_parallel, pod};
use serde_json::Value;

const MIB: f64 = (1 << 20) as f64;
const NODES: usize = 500;

/// From the signal to the bind of a pod that is made once the leader has ended, with the default lease of 15 seconds.
fn failover(mut workload: Workload) {
    workload.backlog.count = 0;
    let cluster = Cluster::start();
    workload.load(&cluster, 0);
    let file = cluster.write("config.json", workload.config(None).to_string());
    let start = || cluster.berth().config_file(&file).electing().start();
    let mut leader = start();
    for (round, (name, signal)) in
        [("SIGTERM", Signal::TERM), ("SIGKILL", Signal::KILL)].repeat(5).into_iter().enumerate()
    {
        let standby = start();
        // The lease is renewed every 2 seconds, and the rounds meet it at different moments.
        sleep(Duration::from_millis(2000 + 370 * round as u64));
        let began = Instant::now();
        leader.signal(signal);
        leader.await_exit();
        cluster.place(pod(&format!("after-{round}")).scheduler(PROFILE));
        println!("{name}  {:5.2} s", began.elapsed().as_secs_f64());
        leader = standby;
    }
}

/// A million pods, of which 5,000 exist at a time.
fn simulated(workload: &Workload) {
    let stored = |mut object: Value| {
        object["metadata"]["uid"] = object["metadata"]["name"].clone();
        object
    };
    let (mut engine, mut waves) = (Harness::new(&workload.config(None)), VecDeque::new());
    engine.feed((0..NODES).map(|index| plain_node(index).into()).chain([home()]).map(stored).collect());
    for wave in 1..=1000 {
        let pods: Records = ((wave - 1) * 1000..wave * 1000).map(|index| stored(passer_by(index).into())).collect();
        assert_eq!(engine.feed(pods.clone()), 980);
        waves.push_back(pods);
        waves.drain(..waves.len().saturating_sub(5)).for_each(|old| engine.remove(&old));
        if wave % 100 == 0 {
            let rss = Usage::of(std::process::id()).expect("this process").rss_bytes;
            println!("{:9} pods  {:6.1} MiB", wave * 1000, rss as f64 / MIB);
        }
    }
}

/// Ten minutes of as many pods as the control plane takes, of which 2,000 exist at a time.
fn live(workload: &Workload) {
    let cluster = Cluster::start();
    cluster.install(crd("queues"));
    cluster.create(home());
    cluster.create_all(NODES, plain_node);
    let (berth, began, mut made) = (cluster.berth().config(&workload.config(None)).start(), Instant::now(), 0);
    for minute in 1..=10 {
        while began.elapsed() < Duration::from_mins(minute) {
            cluster.create_all(100, |index| passer_by(made + index));
            made += 100;
            cluster.await_bound(&format!("p{}", made - 1));
            made.checked_sub(2100)
                .into_iter()
                .for_each(|old| in_parallel(4, 100, |index| drop(cluster.delete(passer_by(old + index)))));
        }
        println!("{minute:2} min  {made:7} pods  {:6.1} MiB", berth.usage().rss_bytes as f64 / MIB);
    }
}

fn main() -> Result<()> {
    let workload = Workload::find(&["basic".into()], 1.0)?.remove(0);
    match std::env::args().nth(1).as_deref() {
        Some("failover") => failover(workload),
        Some("simulated") => simulated(&workload),
        Some("live") => live(&workload),
        _ => bail!("name one of failover, simulated and live"),
    }
    Ok(())
}
