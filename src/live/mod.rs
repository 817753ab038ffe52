//! Drives the engine from a real cluster.
//!
//! The engine, the informers and the writes share one thread, so they need no locks or thread switches.
//! The lease and the probes have another, with its own connections, so they never wait behind that work.

mod adoption;
mod api;
mod batcher;
mod cluster;
mod config_copy;
mod config_source;
mod discovery;
mod driver;
mod extenders;
mod feeds;
mod health;
mod hooks;
mod http_clients;
mod https;
mod informer;
mod lease;
mod load;
mod log;
mod metrics;
mod packing_metrics;
mod pager;
mod queue_metrics;
mod read_cluster;
mod read_lease;
mod reload;
mod replies;
mod secure_metrics;
mod server;
mod signals;
#[cfg(test)]
mod tests;
mod ui;
mod watch_reader;

use std::{path::PathBuf, sync::Arc, time::Instant};

use anyhow::anyhow;
use tokio::{
    runtime::{Builder, Handle},
    sync::{mpsc, watch},
    task::{JoinHandle, JoinSet},
};

pub(crate) use self::{
    adoption::AdoptionOptions,
    config_copy::{LAST_GOOD, NAME_LABEL},
    config_source::{ConfigSource, config_in},
    hooks::blocking as blocking_hooks,
    read_cluster::{Access, ObjectSink, Wanted, read_cluster},
    read_lease::{LeaseState, read_lease},
    secure_metrics::SecureMetricsOptions,
};
use self::{
    api::Api,
    batcher::ResponseBatcher,
    cluster::Cluster,
    config_copy::ConfigCopy,
    config_source::Version,
    driver::{EventLoop, ShutdownOutcome},
    extenders::Extenders,
    health::Health,
    hooks::{HookClient, HookThread},
    lease::{Candidacy, Elector, Role},
    metrics::Metrics,
    reload::Reloader,
    signals::Signals,
};
use crate::{
    config::{self, LeaderElection},
    engine::Engine,
    framework::Registry,
    wire::{ObjectReference, Requests},
};

pub(crate) struct Options {
    pub source: ConfigSource,
    pub kubeconfig: Option<PathBuf>,
    pub context: Option<String>,
    pub listen: String,
    /// Set if the metrics are served over HTTPS, and not on `listen`.
    pub secure_metrics: Option<SecureMetricsOptions>,
    pub ui: Option<String>,
    /// Set if the adoption webhook is on.
    pub adoption: Option<AdoptionOptions>,
    pub registry: Registry,
    /// Overrides the config.
    pub leader_elect: Option<bool>,
}

/// Schedules until SIGTERM or SIGINT, or until the lease is lost.
pub(crate) fn run(options: Options) -> anyhow::Result<()> {
    let side = Builder::new_multi_thread().worker_threads(1).thread_name("lease-and-probes").enable_all().build()?;
    let batcher = Arc::<ResponseBatcher>::default();
    let idle_batcher = batcher.clone();
    let main =
        Builder::new_current_thread().enable_all().on_thread_park(move || idle_batcher.sleep_if_busy()).build()?;
    let (_hook_thread, hooks) = HookThread::start()?;
    let result = main.block_on(schedule(options, side.handle(), hooks, batcher));
    // A name lookup that hangs must not delay the exit.
    main.shutdown_background();
    side.shutdown_background();
    result
}

async fn schedule(
    options: Options,
    side: &Handle,
    hooks: HookClient,
    batcher: Arc<ResponseBatcher>,
) -> anyhow::Result<()> {
    let Options { source, kubeconfig, context, listen, secure_metrics, ui, adoption, registry, leader_elect } = options;
    let mut signals = Signals::listen()?;
    let (health, (metrics, refresh_requests)) = (Arc::<Health>::default(), Metrics::new()?);

    let first = match &source {
        ConfigSource::BuiltIn => Some(Version { content: Ok(config::BUILT_IN.into()), uid: None }),
        ConfigSource::File(path) => Some(config_source::file_version(path)),
        ConfigSource::ConfigMap { .. } => None,
    };
    let local = first
        .as_ref()
        .map(|version| reload::load(version, &registry))
        .transpose()
        .map_err(|cause| anyhow!("{source}: {cause}"))?;
    let kubeconfig = kubeconfig.or_else(|| local.as_ref()?.settings.client.kubeconfig.clone());
    let cluster = Cluster::find(kubeconfig.as_deref(), context.as_deref()).await?;
    let api = Api::connect(&cluster)?;
    serve_probes(&listen, side, &health, secure_metrics.is_none().then_some(&metrics))?;
    let page_requests = serve_page(ui.as_deref(), &cluster, side, &health)?;
    secure_metrics.iter().try_for_each(|options| serve_secure_metrics(options, &cluster, side, &metrics))?;

    let in_force = first.clone().and_then(|version| version.content.ok()).unwrap_or_default();
    let (sender, versions) = watch::channel(first);
    let (to_copy, configs) = watch::channel(Vec::new());
    let copy = follow(&source, &api, sender, &health);
    copy.clone().into_iter().for_each(|copy| _ = tokio::spawn(copy.keep(configs.clone())));
    let own_namespace = env("POD_NAMESPACE").unwrap_or_else(|| cluster.config.default_namespace.clone());
    let election = local.as_ref().map(|config| config.settings.leader_election.clone()).unwrap_or_default();
    let requests =
        Arc::new(Requests { hostname: gethostname::gethostname().to_string_lossy().into(), ..Requests::default() });
    let subject = event_subject(&source, &own_namespace, &election);
    let mut reloader = Reloader {
        source,
        registry,
        versions,
        subject,
        api: api.clone(),
        requests: requests.clone(),
        metrics: metrics.clone(),
        in_force,
        to_copy,
    };
    let config = if let Some(config) = local {
        metrics.config_valid.set(1);
        config
    } else {
        tokio::select! {
            config = reloader.first(copy.as_ref(), &health) => config,
            () = signals.next() => return Ok(()),
        }
    };
    reload::log_start(&config, &reloader.source);
    let profile_names = watch::Sender::new(driver::profile_names(&config));
    if let Some(adoption) = &adoption {
        adoption::start(adoption, &cluster, &own_namespace, profile_names.subscribe(), &health, &metrics)?;
    }

    let settings = config.settings.clone();
    let election = &settings.leader_election;
    requests.move_log.get_or_init(|| {
        (election.namespace.clone().unwrap_or(own_namespace.clone()), format!("{}-moves", election.name))
    });
    let candidacy = watch::Sender::new(Candidacy::Running);
    let (role, elector) = if leader_elect.unwrap_or(election.enabled) {
        let (_on_side, namespace) = (side.enter(), election.namespace.as_ref().unwrap_or(&own_namespace));
        let candidate =
            Elector::new(Api::connect(&cluster)?, election.clone(), namespace, &requests.hostname, health.clone());
        let (sender, receiver) = watch::channel(Role::Starting);
        (Some(receiver), Some(side.spawn(candidate.run(sender, candidacy.subscribe()))))
    } else {
        (None, None)
    };

    let (extenders, keep) = (Extenders::new(metrics.extender_errors.clone()), driver::retained_fields(&config));
    let (mut engine, started, calls) = (Engine::new(config, 0), Instant::now(), JoinSet::new());
    adoption.iter().for_each(|_| engine.adopt_namespaces());
    let driver = EventLoop {
        engine,
        settings,
        extenders,
        hooks,
        keep,
        page_requests,
        changes: ui::RecentChanges::default(),
        refresh_requests,
        profile_names,
        api,
        requests,
        metrics,
        health,
        reloader,
        role,
        candidacy: candidacy.clone(),
        started,
        calls,
        batcher,
    };
    resign(Box::pin(driver.run(&mut signals)).await?, elector, &candidacy).await
}

/// Has the lease released, if no bind can still land.
async fn resign(
    outcome: ShutdownOutcome,
    elector: Option<JoinHandle<()>>,
    candidacy: &watch::Sender<Candidacy>,
) -> anyhow::Result<()> {
    match (outcome, elector) {
        (ShutdownOutcome::Settled, Some(elector)) => {
            candidacy.send_replace(Candidacy::Resigned);
            elector.await?;
        }
        (ShutdownOutcome::Settled, None) => {}
        (ShutdownOutcome::Unsettled, _) => tracing::warn!("some binds are unsettled, so the lease is left to run out"),
    }
    Ok(())
}

fn serve_probes(listen: &str, side: &Handle, health: &Arc<Health>, metrics: Option<&Metrics>) -> anyhow::Result<()> {
    let listener = server::listen("--listen", listen)?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    side.spawn(server::serve(listener, health.clone(), metrics.map(|it| it.exporter.clone())));
    Ok(())
}

/// Starts serving the page, if there is an address for it. Returns its requests.
fn serve_page(
    address: Option<&str>,
    cluster: &Cluster,
    side: &Handle,
    health: &Arc<Health>,
) -> anyhow::Result<mpsc::Receiver<ui::PageRequest>> {
    let (ask, requests) = mpsc::channel(1);
    if let Some(address) = address {
        let (_on_side, listener) = (side.enter(), server::listen("--ui", address)?);
        tracing::info!(address = %listener.local_addr()?, "serving the picture");
        side.spawn(ui::serve(listener, ask, health.clone(), Api::connect(cluster)?));
    }
    Ok(requests)
}

fn serve_secure_metrics(
    options: &SecureMetricsOptions,
    cluster: &Cluster,
    side: &Handle,
    metrics: &Metrics,
) -> anyhow::Result<()> {
    let (_on_side, listener) = (side.enter(), server::listen("--secure-metrics", &options.listen)?);
    let service = secure_metrics::SecureMetrics::new(options, Api::connect(cluster)?, metrics.exporter.clone())?;
    tracing::info!(address = %listener.local_addr()?, "serving the metrics over HTTPS");
    side.spawn(https::serve(tokio::net::TcpListener::from_std(listener)?, service));
    Ok(())
}

/// Starts sending each new version of the config. For a ConfigMap, it also returns the last good copy.
fn follow(
    source: &ConfigSource,
    api: &Api,
    versions: watch::Sender<Option<Version>>,
    health: &Arc<Health>,
) -> Option<ConfigCopy> {
    match source.clone() {
        ConfigSource::BuiltIn => {}
        ConfigSource::File(path) => _ = tokio::spawn(config_source::follow_file(path, versions)),
        ConfigSource::ConfigMap { namespace, name } => {
            let copy = ConfigCopy::of(api, &namespace, &name);
            tokio::spawn(config_source::follow_config_map(api.clone(), (namespace, name), versions, health.clone()));
            return Some(copy);
        }
    }
    None
}

fn env(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Events about the config go to its ConfigMap, else to berth's pod, else to its lease.
fn event_subject(source: &ConfigSource, own_namespace: &str, election: &LeaderElection) -> ObjectReference {
    let (api_version, kind, namespace, name) = match (source, env("POD_NAME")) {
        (ConfigSource::ConfigMap { namespace, name }, _) => ("v1", "ConfigMap", &**namespace, name.clone()),
        (_, Some(pod)) => ("v1", "Pod", own_namespace, pod),
        (_, None) => {
            let namespace = election.namespace.as_deref().unwrap_or(own_namespace);
            ("coordination.k8s.io/v1", "Lease", namespace, election.name.clone())
        }
    };
    ObjectReference { api_version, kind, namespace: namespace.into(), name, uid: None }
}
