//! One contender's run of one workload, on a fresh control plane.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use berth_e2e::extender::Extender;
use berth_e2e::workload::{BACKLOG, HOOKED, PROFILE, Workload, node_name};
use berth_e2e::{Api, Cluster, Process, Saved, node, pod, text, upstream};
use http::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::report::Figures;
use crate::{alone, control};

/// The steady arrivals, slow enough for kube-scheduler to keep up with on two cores.
const ARRIVAL_GAP: Duration = Duration::from_millis(50);
const ARRIVALS: usize = 200;
/// berth writes conditions before events, so its events pause while many waiting pods get new conditions.
const END_OF_EVENTS: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Contender {
    Berth,
    /// berth, with a second profile whose hook is a server
    UrlHook,
    /// The same, with a command
    CommandHook,
    KubeScheduler,
    /// Posts ready-made bindings and events
    Control,
    /// berth's engine, with no API server
    Engine,
}

impl Contender {
    pub fn name(self) -> &'static str {
        match self {
            Self::Berth => "berth",
            Self::UrlHook => "url-hook",
            Self::CommandHook => "command-hook",
            Self::KubeScheduler => "kube-scheduler",
            Self::Control => "control",
            Self::Engine => "engine",
        }
    }

    pub fn suits(self, workload: &Workload) -> bool {
        match self {
            Self::UrlHook | Self::CommandHook => workload.hooked > 0,
            Self::KubeScheduler => workload.is_portable(),
            // Binds alone are no ceiling for a scheduler that also has to evict, or to write claims.
            Self::Control => !workload.preempts() && workload.devices == 0,
            Self::Berth | Self::Engine => true,
        }
    }

    fn start(self, workload: &Workload, cluster: &Cluster) -> Option<Process> {
        static SERVER: LazyLock<Extender> = LazyLock::new(|| {
            Extender::start(false, |_, _| {
                thread::sleep(Duration::from_millis(200));
                (200, json!({"scores": {}}).to_string())
            })
        });
        let hook = match self {
            Self::UrlHook => Some(json!({"url": SERVER.url})),
            Self::CommandHook => Some(json!({"command": ["sh", "-c", "sleep 0.2; echo 50"]})),
            _ => None,
        };
        let config = workload.config(hook.as_ref());
        match self {
            Self::Berth | Self::UrlHook | Self::CommandHook => Some(cluster.berth().config(&config).spawn().into()),
            Self::KubeScheduler => {
                Some(upstream::scheduler(cluster, &cluster.kubeconfig(), &Workload::kube_scheduler_config(), &[]))
            }
            Self::Control | Self::Engine => None,
        }
    }
}

/// The name of each newcomer that is bound from now on, and when that was seen.
fn watch_binds(api: &Api) -> Receiver<(String, Instant)> {
    // Little is decoded, since this shares the cores with what it measures.
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Part {
        object: Option<Box<Part>>,
        metadata: Option<Box<Part>>,
        spec: Option<Box<Part>>,
        name: Option<String>,
        node_name: Option<String>,
    }
    let bound = |line: &str| {
        let pod = serde_json::from_str::<Part>(line).expect("a watch event").object?;
        pod.spec?.node_name.and(pod.metadata?.name).filter(|name| name.starts_with(BACKLOG))
    };
    let (lines, (sender, binds)) = (api.watch("/api/v1/pods"), mpsc::channel());
    thread::spawn(move || {
        lines.filter_map(|line| bound(&line)).try_for_each(|name| sender.send((name, Instant::now())))
    });
    binds
}

/// Adds to `seen` until it has `count` pods.
fn await_binds(binds: &Receiver<(String, Instant)>, seen: &mut BTreeMap<String, Instant>, count: usize) -> Result<()> {
    while seen.len() < count {
        let next = binds.recv_timeout(Duration::from_mins(2));
        let (name, at) = next.with_context(|| format!("only {} of {count} pods were bound", seen.len()))?;
        seen.entry(name).or_insert(at);
    }
    Ok(())
}

/// How many events there are once no more come, and when the last came if that was after now.
fn await_events(api: &Api) -> (u64, Option<Instant>) {
    let count = || {
        let list = api.call(&Method::GET, "/api/v1/namespaces/default/events?limit=1", &Value::Null).expect("events");
        list["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) + berth_e2e::items(&list["items"]).len() as u64
    };
    let (mut known, mut last, start) = (count(), None, Instant::now());
    while last.unwrap_or(start).elapsed() < END_OF_EVENTS && start.elapsed() < Duration::from_mins(1) {
        thread::sleep(Duration::from_millis(50));
        let now = count();
        if now > known {
            (known, last) = (now, Some(Instant::now()));
        }
    }
    (known, last)
}

/// Has a node and a running pod come and go, until `stop` closes.
fn churn(api: &Api, per_second: u32, stop: &Receiver<()>) {
    while per_second > 0 && stop.recv_timeout(Duration::from_secs(1) / per_second) == Err(RecvTimeoutError::Timeout) {
        // Too small for any pod, so that none is left on a node that has gone.
        let objects: [Value; 2] = [node("passing").cpu("1m").into(), pod("passing").on(&node_name(0)).into()];
        objects.iter().for_each(|object| drop(api.create(object.clone())));
        objects.into_iter().for_each(|object| drop(api.delete(object)));
    }
}

/// The time from sending each steady arrival to seeing it bound, shortest first.
fn latencies(
    api: &Api,
    workload: &Workload,
    binds: &Receiver<(String, Instant)>,
    seen: &mut BTreeMap<String, Instant>,
) -> Result<Vec<Duration>> {
    let (start, first) = (Instant::now(), workload.backlog.count);
    let arrive = |step: usize| {
        thread::sleep((start + ARRIVAL_GAP * step as u32).saturating_duration_since(Instant::now()));
        let sent = Instant::now();
        (text(&api.create(workload.newcomer(first + step))["metadata"]["name"]).to_owned(), sent)
    };
    let sent: Vec<_> = (0..ARRIVALS.min(first).min(workload.spare_devices())).map(arrive).collect();
    await_binds(binds, seen, first + sent.len())?;
    let mut waits: Vec<_> = sent.iter().map(|(name, sent)| seen[name] - *sent).collect();
    waits.sort();
    Ok(waits)
}

/// What every contender starts from.
pub fn prepare(workload: &Workload) -> Saved {
    let cluster = Cluster::start();
    workload.load(&cluster, ARRIVALS);
    cluster.save()
}

pub fn run(
    workload: &Workload,
    objects: &LazyCell<Saved, impl FnOnce() -> Saved>,
    contender: Contender,
) -> Result<Figures> {
    if contender == Contender::Engine {
        let seconds = alone::time_per_pod(workload).as_secs_f64();
        return Ok(Figures { pods_per_second: 1.0 / seconds, cpu_ms: Some(seconds * 1000.0), ..Figures::default() });
    }
    let cluster = objects.start();
    let (api, count, mut seen) = (&*cluster, workload.backlog.count, BTreeMap::new());
    let per_pod = |cpu: Duration| cpu.as_secs_f64() * 1000.0 / count as f64;
    let requests = (contender == Contender::Control).then(|| control::requests(workload));
    let (binds, servers_before, start) = (watch_binds(api), cluster.cpu(), Instant::now());
    let process = contender.start(workload, &cluster);

    let (stop, stopped) = mpsc::channel();
    let posted = thread::scope(|scope| {
        scope.spawn(move || churn(api, workload.churn_per_second, &stopped));
        let post = |requests: [_; 2]| {
            requests.into_iter().for_each(|requests| api.post_all(requests, control::IN_FLIGHT));
            Instant::now()
        };
        let posting = requests.map(|requests| scope.spawn(move || post(requests)));
        let result = await_binds(&binds, &mut seen, count);
        drop(stop);
        result.map(|()| posting.map(|thread| thread.join().expect("the control's requests")))
    })?;
    let (first, last) = (*seen.values().min().expect("a bind"), *seen.values().max().expect("a bind"));
    let (events, last_event) = await_events(api);
    let mut figures = Figures {
        pods_per_second: count as f64 / (posted.or(last_event).unwrap_or(last) - first).as_secs_f64(),
        control_plane_cpu_ms: Some(per_pod(cluster.cpu().saturating_sub(servers_before))),
        events,
        ..Figures::default()
    };
    let Some(process) = process else { return Ok(figures) };

    figures.cpu_ms = Some(per_pod(process.usage().cpu));
    figures.first_bind_seconds = Some((first - start).as_secs_f64());
    let waits = latencies(api, workload, &binds, &mut seen)?;
    let percentile =
        |share: usize| Some(waits.get((waits.len() * share).div_ceil(100).checked_sub(1)?)?.as_secs_f64() * 1000.0);
    (figures.p50_ms, figures.p99_ms) = (percentile(50), percentile(99));
    if workload.relist {
        cluster.restart_api_server();
        cluster.place(pod("after-restart").scheduler(PROFILE));
    }
    figures.peak_rss_mib = Some(process.usage().peak_rss_bytes as f64 / f64::from(1 << 20));
    drop(process);

    let (nodes, pods) = (api.list("/api/v1/nodes"), api.pods());
    let by_hook = |pod: &Value| pod["spec"]["schedulerName"] == HOOKED && pod["spec"]["nodeName"].is_string();
    ensure!(
        !matches!(contender, Contender::UrlHook | Contender::CommandHook) || pods.iter().any(by_hook),
        "the hook placed no pod"
    );
    if workload.devices > 0 {
        let faults = berth_e2e::devices::allocation_faults(&Vec::from_iter(&api.resource_claims()), pods.iter());
        // kube-scheduler 1.34 now and then gives one device to two claims. Its figures still stand.
        ensure!(
            faults.is_empty() || matches!(contender, Contender::KubeScheduler),
            "illegal allocations:\n{}",
            faults.join("\n")
        );
        faults.iter().for_each(|fault| eprintln!("under kube-scheduler, {fault}"));
    }
    figures.evicted = workload.evicted(&pods);
    ensure!(figures.evicted == 0 || workload.preempts(), "{} pods were evicted without cause", figures.evicted);
    let faults = berth_e2e::overcommits(&nodes, &pods).into_iter().chain(berth_e2e::violations(&nodes, &pods));
    let faults: Vec<_> = faults.take(10).collect();
    ensure!(faults.is_empty(), "illegal placements:\n{}", faults.join("\n"));
    Ok(figures)
}
