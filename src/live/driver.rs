//! The loop that feeds the engine and carries out its effects.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::bail;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tracing::{info, warn};

use super::{
    api::{Api, asking_for_protobuf},
    batcher::ResponseBatcher,
    extenders::Extenders,
    feeds::Informers,
    health::Health,
    hooks::HookClient,
    lease::{Candidacy, Role},
    log::log,
    metrics::{Metrics, RefreshRequest},
    reload::Reloader,
    replies::reply,
    signals::Signals,
    ui::{PageRequest, RecentChanges},
};
use crate::{
    config::{Config, Point, Settings},
    engine::{Call, CallId, Effect, Engine, FeedEvent, Input, Reply},
    model::{Kind, Sym, Time},
    placement::Profile,
    wire::{Requests, RetainedFields},
};

const CALL_LIMIT: Duration = Duration::from_secs(10);
/// How long the engine may place pods before watch events and replies are handled again.
const TIME_SLICE: Duration = Duration::from_millis(5);
/// The engine's counts are copied at each scrape, and this often in any case, so that they do not pile up there.
const SAMPLE_EVERY: Duration = Duration::from_secs(10);
/// However often the metrics are scraped, surveys of the cluster take at most one part in this many of the thread.
const SURVEY_SHARE: u32 = 50;
const MAX_IDLE: Duration = Duration::from_secs(1);
/// On shutdown, how long to wait for binds in flight, and then for conditions and events to be written.
const BIND_GRACE: Duration = Duration::from_secs(15);
const REPORT_GRACE: Duration = Duration::from_secs(1);

pub(super) struct EventLoop {
    pub engine: Engine,
    pub settings: Settings,
    pub extenders: Extenders,
    pub hooks: HookClient,
    pub keep: RetainedFields,
    pub page_requests: mpsc::Receiver<PageRequest>,
    pub changes: RecentChanges,
    pub refresh_requests: mpsc::Receiver<RefreshRequest>,
    /// The profiles in force, for the adoption webhook.
    pub profile_names: watch::Sender<Vec<Sym>>,
    pub api: Api,
    pub requests: Arc<Requests>,
    pub metrics: Metrics,
    pub health: Arc<Health>,
    pub reloader: Reloader,
    /// `None` without an election.
    pub role: Option<watch::Receiver<Role>>,
    pub candidacy: watch::Sender<Candidacy>,
    pub started: Instant,
    pub calls: JoinSet<(CallId, Reply)>,
    pub batcher: Arc<ResponseBatcher>,
}

/// How a shutdown went.
#[derive(PartialEq, Eq)]
pub(super) enum ShutdownOutcome {
    Settled,
    /// A bind may still succeed, so the next leader should not start at once.
    Unsettled,
}

pub(super) fn retained_fields(config: &Config<Profile>) -> RetainedFields {
    RetainedFields::new(
        &config.settings.extenders,
        Profile::extras(&config.profiles),
        config.profiles.iter().any(Profile::infers_gangs),
    )
}

pub(super) fn profile_names(config: &Config<Profile>) -> Vec<Sym> {
    config.profiles.iter().map(|profile| profile.name.clone()).collect()
}

async fn next_role(role: &mut Option<watch::Receiver<Role>>) -> Role {
    let Some(role) = role else { return std::future::pending().await };
    if role.changed().await.is_ok() { *role.borrow_and_update() } else { Role::Deposed }
}

impl EventLoop {
    fn now(&self) -> Time {
        self.started.elapsed()
    }

    fn handle(&mut self, input: Input) {
        self.engine.handle(input, self.now());
    }

    pub async fn run(mut self, signals: &mut Signals) -> anyhow::Result<ShutdownOutcome> {
        // A replica that is leader from the start must list objects only after it has the lease.
        let mut feeds: Option<Informers> = None;
        let mut leading = self.role.is_none();
        self.set_epoch();
        if leading {
            self.handle(Input::Lead { until: Time::MAX });
            feeds = Some(self.take_over());
        }
        let mut stop_at: Option<Time> = None;
        let (mut synced, mut sampled, mut next_survey) = (false, Time::ZERO, Time::ZERO);
        loop {
            if self.role.is_some() && !self.review_candidacy() && std::mem::take(&mut leading) {
                feeds = Some(self.step_down()?);
            }
            let busy = self.run_time_slice();
            let now = self.now();
            self.health.record_heartbeat(self.started + now, self.engine.is_synced());
            if !synced && self.engine.is_synced() {
                synced = true;
                let cache = self.engine.cache();
                info!(nodes = cache.nodes().existing().len(), pods = cache.pod_ids().len(), "synced");
            }
            let mut wake_at = self.engine.next_deadline(now).unwrap_or(Time::MAX).min(now + MAX_IDLE);
            if now >= sampled + SAMPLE_EVERY {
                self.metrics.sample(&mut self.engine);
                sampled = now;
            }
            if let Some(stop_at) = stop_at {
                let unsettled = self.engine.has_unsettled_binds();
                let until = stop_at + if unsettled { BIND_GRACE } else { REPORT_GRACE };
                if now >= until || !(unsettled || self.engine.has_writes()) {
                    return Ok(if unsettled { ShutdownOutcome::Unsettled } else { ShutdownOutcome::Settled });
                }
                wake_at = wake_at.min(until);
            }

            tokio::select! {
                biased;
                () = signals.next(), if stop_at.is_none() => {
                    info!("shutting down");
                    self.health.stopping();
                    self.handle(Input::Stop);
                    stop_at = Some(self.now());
                }
                role = next_role(&mut self.role) => match role {
                    Role::Starting => {}
                    Role::Standby => _ = feeds.get_or_insert_with(|| self.start_feeds()),
                    // It was sent before the elector heard that this replica has stepped down.
                    Role::Leader { .. } if *self.candidacy.borrow() != Candidacy::Running => {}
                    Role::Leader { until } => {
                        if !std::mem::replace(&mut leading, true) {
                            feeds = Some(self.take_over());
                        }
                        self.handle(Input::Lead { until: until.saturating_duration_since(self.started) });
                    }
                    Role::Deposed => bail!("lost the lease"),
                },
                () = self.reloader.changed() => {
                    let config = self.reloader.take(Some(&self.settings), leading);
                    if config.is_some_and(|config| self.reconfigure(config, leading)) && feeds.is_some() {
                        feeds = Some(self.relist());
                    }
                }
                Some(scrape) = self.refresh_requests.recv() => {
                    self.refresh_metrics(&mut next_survey);
                    _ = scrape.send(());
                }
                Some(request) = self.page_requests.recv() => {
                    // The page is told that the cluster has not been read yet, by the lack of an answer.
                    if synced {
                        request.answer(&mut self.engine, &self.settings, &self.reloader, &self.changes);
                    }
                }
                Some(batch) = async { feeds.as_mut()?.inputs.recv().await } => {
                    batch.into_iter().for_each(|input| self.handle(input));
                }
                Some(ended) = self.calls.join_next() => {
                    let (id, reply) = ended?;
                    self.handle(Input::Reply(id, reply));
                }
                () = tokio::task::yield_now(), if busy => {}
                () = tokio::time::sleep_until((self.started + wake_at).into()) => {}
            }
            // All inputs that have arrived are handled before the next pod is placed.
            while let Some(batch) = feeds.as_mut().and_then(|feeds| feeds.inputs.try_recv().ok()) {
                batch.into_iter().for_each(|input| self.handle(input));
            }
            while let Some(ended) = self.calls.try_join_next() {
                let (id, reply) = ended?;
                self.handle(Input::Reply(id, reply));
            }
        }
    }

    fn refresh_metrics(&mut self, next_survey: &mut Time) {
        self.metrics.sample(&mut self.engine);
        let now = self.now();
        if now >= *next_survey && self.engine.is_synced() {
            self.metrics.survey(&self.engine, self.keep.extras.load, now);
            *next_survey = now + self.now().saturating_sub(now) * SURVEY_SHARE;
        }
    }

    /// Returns whether the new config needs parts of objects that the cache has not kept.
    fn reconfigure(&mut self, config: Config<Profile>, leading: bool) -> bool {
        if leading {
            self.reloader.keep_copy();
        }
        for (profile, uses) in self.engine.used_profiles_except(&config.settings.schedulers) {
            self.reloader.warn_of_dropped(&profile, uses, leading);
        }
        let old = std::mem::replace(&mut self.keep, retained_fields(&config));
        self.profile_names.send_replace(profile_names(&config));
        self.extenders.http_clients.reset();
        self.hooks.http_clients.reset();
        self.metrics.hook_breakers.reset();
        self.handle(Input::Configure(Box::new(config)));
        old != self.keep
    }

    /// Lists everything again: a standby's watches may not have shown the old leader's last binds yet.
    fn take_over(&mut self) -> Informers {
        info!("became the leader");
        self.metrics.leader.set(1);
        self.reloader.keep_copy();
        self.relist()
    }

    fn set_epoch(&mut self) {
        self.handle(Input::Epoch(SystemTime::UNIX_EPOCH.elapsed().ok().map(|wall| wall.saturating_sub(self.now()))));
    }

    /// Tells the elector whether this replica should have the lease, and returns that.
    fn review_candidacy(&self) -> bool {
        let wish = if self.health.is_fit_to_lead() { Candidacy::Running } else { Candidacy::Suspended };
        self.candidacy.send_if_modified(|old| std::mem::replace(old, wish) != wish);
        wish == Candidacy::Running
    }

    /// Becomes a standby. Its engine is a new one, since another leader will outdate what this one had planned.
    fn step_down(&mut self) -> anyhow::Result<Informers> {
        warn!("cannot list or watch pods or nodes, so another replica should lead");
        self.metrics.leader.set(0);
        let adopts_namespaces = self.engine.cache().adopts_namespaces;
        (self.engine, self.calls) = (Engine::new(self.reloader.config_in_force()?, 0), JoinSet::new());
        if adopts_namespaces {
            self.engine.adopt_namespaces();
        }
        self.set_epoch();
        Ok(self.start_feeds())
    }

    fn start_feeds(&self) -> Informers {
        Informers::start(&self.api, &self.health, &self.requests, &self.keep)
    }

    fn relist(&mut self) -> Informers {
        for kind in Kind::ALL {
            self.handle(Input::Feed(kind, FeedEvent::Interrupted));
        }
        self.start_feeds()
    }

    /// Runs the engine for one time slice. Returns whether it has more to do.
    fn run_time_slice(&mut self) -> bool {
        self.carry_out(Duration::ZERO);
        let began = Instant::now();
        loop {
            let start = Instant::now();
            let mut lap_start = start;
            let tried = self.engine.step(start - self.started, &mut |profile, point| {
                let took = std::mem::replace(&mut lap_start, Instant::now()).elapsed();
                let point = if point == Point::Filter { "Filter" } else { "Score" };
                self.metrics.extension_point(point, "Success", profile, took);
            });
            let took = start.elapsed();
            self.carry_out(took);
            if !tried {
                return false;
            }
            self.metrics.algorithm_seconds.observe(took.as_secs_f64());
            if start - began > TIME_SLICE {
                return true;
            }
        }
    }

    fn carry_out(&mut self, placing: Duration) {
        let now = self.now();
        for effect in self.engine.effects() {
            self.changes.record(&effect);
            match effect {
                Effect::Call(id, Call::Score(question)) => {
                    let hooks = self.hooks.clone();
                    self.calls.spawn_on(async move { (id, hooks.answer(&question).await) }, &self.hooks.thread);
                }
                Effect::Call(id, call) => {
                    if call.is_for_extenders() {
                        let extenders = self.extenders.clone();
                        self.calls.spawn(async move { (id, extenders.answer(&call).await) });
                        continue;
                    }
                    let (api, batcher) = (self.api.clone(), self.batcher.clone());
                    let mut request = self.requests.build(&call, now, jiff::Timestamp::now());
                    // The server sends the whole object back, which berth does not read. It is cheaper to write as protobuf.
                    if matches!(call, Call::Event(_) | Call::Status { .. }) {
                        request = request.map(asking_for_protobuf);
                    }
                    self.calls
                        .spawn(async move { (id, reply(&call, batcher.track(api.call(request, CALL_LIMIT)).await)) });
                }
                Effect::Note(note) => {
                    self.metrics.record(&note, placing, now);
                    log(&note);
                }
            }
        }
    }
}
