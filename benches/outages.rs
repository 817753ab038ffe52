//! `cargo bench --bench outages -- faults|watch`: how soon pods are bound again after a fault in the network or the API server.

use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use berth_e2e::config::{spreading, unthrottled};
use berth_e2e::proxy::{Call, Fault, Proxy, Relay};
use berth_e2e::storage::with;
use berth_e2e::workload::{PROFILE, Workload};
use berth_e2e::{Cluster, Outcome, Process, node, pod, upstream};
use serde_json::json;

const SCHEDULERS: [&str; 2] = ["berth", "kube-scheduler"];
/// A scheduler has to live through a fault for this long, which is two leases.
const LASTS: Duration = Duration::from_secs(30);
const GIVE_UP_AFTER: Duration = Duration::from_secs(90);
/// A difference that is smaller is noise.
const MARGIN: Duration = Duration::from_millis(500);

type Injection = fn(&Proxy, &Relay);

const FAULTS: [(&str, Injection); 7] = [
    ("silent connections", |_, relay| relay.silence_connections()),
    ("every request takes 1 s more", |proxy, _| drop(proxy.always(|_| true, Fault::Delay(Duration::from_secs(1))))),
    ("lease requests take 2.2 s", |proxy, _| {
        drop(proxy.always(Call::is_about_lease, Fault::Delay(Duration::from_millis(2200))))
    }),
    ("lease requests take 4 s", |proxy, _| {
        drop(proxy.always(Call::is_about_lease, Fault::Delay(Duration::from_secs(4))))
    }),
    ("one kind gets 429s", |proxy, _| {
        proxy.always(|call| call.reads("replicationcontrollers"), Fault::Throttle(1));
        proxy.cut_watches();
    }),
    ("the pods' watch and list expire", |proxy, _| {
        proxy.once(|call| call.is_watch("pods"), Fault::Expire);
        proxy.once(|call| call.is_list("pods"), Fault::Refuse(410));
        proxy.cut_watches();
    }),
    ("a rotated authority", |_, relay| relay.rotate_authority()),
];

/// From a pod's creation to its bind. `None` if that does not come.
fn time_to_bind(cluster: &Cluster, name: &str, scheduler: &str, process: &Process) -> Option<Duration> {
    let began = Instant::now();
    cluster.create(pod(name).scheduler(scheduler));
    while !matches!(cluster.outcome(name), Outcome::Bound(_)) {
        if !process.is_running() || began.elapsed() > GIVE_UP_AFTER {
            return None;
        }
        sleep(Duration::from_millis(10));
    }
    Some(began.elapsed())
}

/// The longest wait of the pods that come, one after another, from the start of the fault on.
fn longest_wait(cluster: &Cluster, scheduler: &str, (name, inject): (&str, Injection)) -> Option<Duration> {
    let proxy = Proxy::start(cluster);
    // Straight to the API server, kube-scheduler has HTTP/2, whose pings find a silent connection.
    let relay =
        Relay::start(cluster, &if name == FAULTS[0].0 { cluster.kubeconfig() } else { proxy.kubeconfig().into() });
    let config = with(unthrottled(&[spreading(scheduler)]), json!({"leaderElection": {"resourceName": scheduler}}));
    let process = match scheduler {
        "berth" => cluster.berth().kubeconfig(relay.kubeconfig()).config(&config).electing().start().into(),
        _ => upstream::scheduler(cluster, relay.kubeconfig(), &config, &["--leader-elect=true"]),
    };
    time_to_bind(cluster, &format!("{scheduler}-before"), scheduler, &process).expect("a bind before the fault");
    sleep(Duration::from_secs(3));
    inject(&proxy, &relay);
    let (began, mut waits) = (Instant::now(), Vec::new());
    while began.elapsed() < LASTS {
        waits.push(time_to_bind(cluster, &format!("{scheduler}-{}", waits.len()), scheduler, &process)?);
        sleep(Duration::from_secs(1));
    }
    waits.into_iter().max()
}

/// Both schedulers meet each fault at once, on one control plane.
fn faults() -> Result<()> {
    let mut is_never_worse = true;
    println!("{:34}{:>16}{:>16}", "the longest wait for a bind", SCHEDULERS[0], SCHEDULERS[1]);
    for fault in FAULTS {
        let cluster = &Cluster::start();
        cluster.create(node("a"));
        let waits = scope(|scope| {
            SCHEDULERS
                .map(|name| scope.spawn(move || longest_wait(cluster, name, fault)))
                .map(|thread| thread.join().expect("a trial"))
        });
        let [own, peer] =
            waits.map(|wait| wait.map_or("no bind".into(), |wait| format!("{:.2} s", wait.as_secs_f64())));
        println!("{:34}{own:>16}{peer:>16}", fault.0);
        is_never_worse &= waits[0].is_some_and(|own| waits[1].is_none_or(|peer| own <= peer + MARGIN));
    }
    ensure!(is_never_worse, "berth did worse than kube-scheduler");
    Ok(())
}

/// Drops every watch of a large cluster, and times the bind of a pod that is made just after.
fn dropped_watch() -> Result<()> {
    let mut workload = Workload::find(&["basic".into()], 1.0)?.remove(0);
    (workload.running.count, workload.backlog.count) = (150_000, 0);
    let cluster = Cluster::start();
    workload.load(&cluster, 0);
    let proxy = Proxy::start(&cluster);
    let berth = cluster.berth().kubeconfig(proxy.kubeconfig()).config(&workload.config(None)).start();
    let lists = || proxy.calls(|call| call.is_list("pods") || call.is_list("nodes")).len();
    let (before, pods) = (lists(), berth.metric(r#"scheduler_cache_size{type="pods"}"#));
    for round in 0..10 {
        sleep(Duration::from_secs(3));
        proxy.cut_watches();
        let wait = time_to_bind(&cluster, &format!("after-{round}"), PROFILE, &berth);
        println!("{pods} pods: bound after {wait:.2?}, with {} new lists", lists() - before);
    }
    Ok(())
}

fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        Some("faults") => faults(),
        Some("watch") => dropped_watch(),
        _ => bail!("name one of faults and watch"),
    }
}
