//! Prometheus metrics. Those named `scheduler_` have kube-scheduler's labels and buckets.

use std::time::Duration;

use http::StatusCode;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result,
    TextEncoder, core::Collector, exponential_buckets,
};
use tokio::sync::{mpsc, oneshot};

use super::{packing_metrics::PackingMetrics, queue_metrics::QueueMetrics};
use crate::{
    engine::{BindAnswer, Engine, HookNews, Note, Outcome, QueueState},
    eviction::Cause,
    fairness::Ledger,
    model::Time,
};
use crate::{model::Kind, wire::Collection};

#[derive(Clone)]
pub(super) struct Metrics {
    pub exporter: Exporter,
    attempts: IntCounterVec,
    attempt_seconds: HistogramVec,
    pub algorithm_seconds: Histogram,
    point_seconds: HistogramVec,
    pod_attempts: Histogram,
    pod_seconds: HistogramVec,
    pending: IntGaugeVec,
    incoming: IntCounterVec,
    cache_size: IntGaugeVec,
    binds: IntCounterVec,
    events_dropped: IntCounter,
    preemption_attempts: IntCounter,
    preemption_victims: Histogram,
    collisions: IntCounter,
    watches: IntGaugeVec,
    unserved: IntGaugeVec,
    evictions: IntCounterVec,
    hook_calls: IntCounterVec,
    hook_skips: IntCounterVec,
    formula_errors: IntCounterVec,
    pub hook_breakers: IntGaugeVec,
    unmeasured: IntGauge,
    queues: QueueMetrics,
    packing: PackingMetrics,
    pub extender_errors: IntCounterVec,
    pub adoptions: IntCounterVec,
    pub config_reloads: IntCounterVec,
    pub config_valid: IntGauge,
    pub leader: IntGauge,
}

/// A scrape waits this long for the engine's latest figures, and then gives the last ones.
const REFRESH_LIMIT: Duration = Duration::from_secs(1);
const MAX_WAITING_SCRAPES: usize = 4;

/// It is answered once the gauges are up to date.
pub(super) type RefreshRequest = oneshot::Sender<()>;

/// Answers scrapes. The figures that take a look at every node or queue are worked out only for those.
#[derive(Clone)]
pub(super) struct Exporter {
    registry: Registry,
    refresh: mpsc::Sender<RefreshRequest>,
}

impl Exporter {
    pub async fn encode(&self) -> std::result::Result<String, (StatusCode, String)> {
        let (request, refreshed) = oneshot::channel();
        if self.refresh.try_send(request).is_ok() {
            _ = tokio::time::timeout(REFRESH_LIMIT, refreshed).await;
        }
        TextEncoder
            .encode_to_string(&self.registry.gather())
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
    }
}

pub(super) struct MetricFactory(Registry);

impl MetricFactory {
    pub fn add<M: Collector + Clone + 'static>(&self, metric: M) -> Result<M> {
        self.0.register(Box::new(metric.clone()))?;
        Ok(metric)
    }

    pub fn counters(&self, name: &str, labels: &[&str], help: &str) -> Result<IntCounterVec> {
        self.add(IntCounterVec::new(Opts::new(name, help), labels)?)
    }

    pub fn gauges(&self, name: &str, labels: &[&str], help: &str) -> Result<IntGaugeVec> {
        self.add(IntGaugeVec::new(Opts::new(name, help), labels)?)
    }

    /// Buckets double from `start`.
    fn histograms(
        &self,
        name: &str,
        labels: &[&str],
        (start, count): (f64, usize),
        help: &str,
    ) -> Result<HistogramVec> {
        self.add(HistogramVec::new(
            HistogramOpts::new(name, help).buckets(exponential_buckets(start, 2.0, count)?),
            labels,
        )?)
    }
}

const NO_LABELS: &[&str] = &[];

impl Metrics {
    /// Also returns the requests of scrapes for fresh figures.
    pub fn new() -> Result<(Self, mpsc::Receiver<RefreshRequest>)> {
        let (refresh, refreshes) = mpsc::channel(MAX_WAITING_SCRAPES);
        let m = MetricFactory(Registry::new());
        #[cfg(target_os = "linux")]
        m.0.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let build = m.gauges("berth_build_info", &["version"], "Always 1; the label is berth's version.")?;
        build.with_label_values(&[env!("CARGO_PKG_VERSION")]).set(1);
        let by_result = &["result", "profile"];
        let metrics = Self {
            attempts: m.counters("scheduler_schedule_attempts_total", by_result, "Attempts to schedule a pod.")?,
            attempt_seconds: m.histograms(
                "scheduler_scheduling_attempt_duration_seconds",
                by_result,
                (0.001, 15),
                "Length of an attempt, binding included.",
            )?,
            algorithm_seconds: m
                .histograms(
                    "scheduler_scheduling_algorithm_duration_seconds",
                    &[],
                    (0.001, 15),
                    "Time to choose a node.",
                )?
                .with_label_values(NO_LABELS),
            point_seconds: m.histograms(
                "scheduler_framework_extension_point_duration_seconds",
                &["extension_point", "status", "profile"],
                (0.0001, 12),
                "Time spent filtering, scoring and binding.",
            )?,
            pod_attempts: m
                .histograms("scheduler_pod_scheduling_attempts", &[], (1.0, 5), "Attempts that a bound pod took.")?
                .with_label_values(NO_LABELS),
            pod_seconds: m.histograms(
                "scheduler_pod_scheduling_sli_duration_seconds",
                &["attempts"],
                (0.01, 20),
                "Time from a pod's first attempt to its bind.",
            )?,
            pending: m.gauges("scheduler_pending_pods", &["queue"], "Pods waiting in each queue.")?,
            incoming: m.counters(
                "scheduler_queue_incoming_pods_total",
                &["queue", "event"],
                "Pods put in each queue.",
            )?,
            cache_size: m.gauges("scheduler_cache_size", &["type"], "Nodes and pods in the cache.")?,
            binds: m.counters("berth_binds_total", &["result"], "Bind requests: done, refused or unknown.")?,
            events_dropped: m.add(IntCounter::new("berth_events_dropped_total", "Events that were not written.")?)?,
            preemption_attempts: m
                .add(IntCounter::new("scheduler_preemption_attempts_total", "Tries at preemption.")?)?,
            preemption_victims: m
                .histograms("scheduler_preemption_victims", &[], (1.0, 7), "Victims of each preemption.")?
                .with_label_values(NO_LABELS),
            collisions: m.add(IntCounter::new(
                "berth_collisions_total",
                "Pods of other schedulers that overfilled a node within a minute of a bind of berth's.",
            )?)?,
            watches: m.gauges(
                "berth_watch_up",
                &["resource"],
                "1 while the objects of a resource are listed and watched.",
            )?,
            unserved: m.gauges(
                "berth_unserved_pods",
                &["scheduler"],
                "Pending pods that name a dropped or misspelt profile.",
            )?,
            evictions: m.counters("berth_evictions_total", &["cause"], "Pods evicted, by cause.")?,
            hook_calls: m.counters("berth_hook_calls_total", by_result, "Questions put to a scoring hook.")?,
            hook_skips: m.counters(
                "berth_hook_skips_total",
                &["profile"],
                "Attempts made with no answer from a hook.",
            )?,
            hook_breakers: m.gauges("berth_hook_breaker_open", &["profile"], "1 while no pod waits for a hook.")?,
            formula_errors: m.counters(
                "berth_formula_errors_total",
                &["profile"],
                "Evaluations that gave no value.",
            )?,
            unmeasured: m.add(IntGauge::new("berth_unmeasured_nodes", "Nodes whose requests stand in for load.")?)?,
            queues: m.add(QueueMetrics::new()?)?,
            packing: PackingMetrics::new(&m)?,
            extender_errors: m.counters("berth_extender_errors_total", &["call"], "Calls to extenders that failed.")?,
            adoptions: m.counters("berth_adoptions_total", &["result"], "Pods that the adoption webhook reviewed.")?,
            config_reloads: m.counters("berth_config_reloads_total", &["result"], "Edits of the config.")?,
            config_valid: m.add(IntGauge::new("berth_config_valid", "0 while the config's source is invalid.")?)?,
            leader: m.add(IntGauge::new("berth_leader", "1 on the replica that schedules.")?)?,
            exporter: Exporter { registry: m.0, refresh },
        };
        metrics.start_series();
        Ok((metrics, refreshes))
    }

    /// A series that starts at 0 lets `increase()` count its first increment.
    fn start_series(&self) {
        for outcome in ["done", "refused", "unknown"] {
            self.binds.with_label_values(&[outcome]);
        }
        for cause in [
            Cause::Priority,
            Cause::Reclaim,
            Cause::Override,
            Cause::Backfill,
            Cause::Release,
            Cause::Move,
            Cause::Orphan,
        ] {
            self.evictions.with_label_values(&[cause.as_str()]);
        }
        for result in ["success", "error"] {
            self.config_reloads.with_label_values(&[result]);
        }
        for result in super::adoption::RESULTS {
            self.adoptions.with_label_values(&[result]);
        }
    }

    pub fn extension_point(&self, point: &str, status: &str, profile: &str, took: Duration) {
        self.point_seconds.with_label_values(&[point, status, profile]).observe(took.as_secs_f64());
    }

    /// `placing` is the time that the engine just spent, if the note comes from choosing a node.
    pub fn record(&self, note: &Note, placing: Duration, now: Time) {
        match note {
            Note::Attempted { pod, outcome, binding } => {
                let result = match outcome {
                    Outcome::Scheduled { history, .. } => {
                        let attempts = if history.attempts < 15 { history.attempts.to_string() } else { "15+".into() };
                        let waited = now.saturating_sub(history.first_attempt);
                        self.pod_seconds.with_label_values(&[attempts]).observe(waited.as_secs_f64());
                        self.pod_attempts.observe(history.attempts.into());
                        "scheduled"
                    }
                    Outcome::Unschedulable(_) => "unschedulable",
                    Outcome::Error(_) => "error",
                };
                let labels = [result, &pod.shape.scheduler];
                self.attempts.with_label_values(&labels).inc();
                self.attempt_seconds.with_label_values(&labels).observe((placing + *binding).as_secs_f64());
            }
            Note::BindAnswered { profile, answer, took } => {
                let (outcome, status) = match answer {
                    BindAnswer::Done => ("done", "Success"),
                    BindAnswer::Refused => ("refused", "Error"),
                    BindAnswer::Unknown => ("unknown", "Error"),
                };
                self.binds.with_label_values(&[outcome]).inc();
                self.extension_point("Bind", status, profile, *took);
            }
            Note::EventDropped => self.events_dropped.inc(),
            Note::PreemptionTried => self.preemption_attempts.inc(),
            Note::Preempting { victims, .. } => self.preemption_victims.observe(*victims as f64),
            Note::Evicted { cause, .. } => self.evictions.with_label_values(&[cause.as_str()]).inc(),
            Note::Hook { profile, news } => match news {
                HookNews::Answered => self.hook_calls.with_label_values(&["success", profile]).inc(),
                HookNews::Failed(_) => self.hook_calls.with_label_values(&["error", profile]).inc(),
                HookNews::Skipped => self.hook_skips.with_label_values(&[&**profile]).inc(),
                HookNews::Breaker { is_open } => {
                    self.hook_breakers.with_label_values(&[&**profile]).set((*is_open).into());
                }
            },
            Note::Moved { .. } | Note::MovePlanEnded { .. } => self.packing.record(note),
            Note::Collision { .. } => self.collisions.inc(),
        }
    }

    /// Works out the figures that take a look at every node or queue.
    pub fn survey(&self, engine: &Engine, measures_load: bool, now: Time) {
        let cache = engine.cache();
        self.queues.publish(cache.ledger().map(Ledger::reports).unwrap_or_default(), cache.queues.resource_hours(now));
        self.unmeasured.set(if measures_load { cache.nodes().unmeasured() as i64 } else { 0 });
        self.packing.sample(engine);
    }

    /// Copies the engine's current counts into the gauges.
    pub fn sample(&self, engine: &mut Engine) {
        for (state, name) in QueueState::ALL {
            self.pending.with_label_values(&[name]).set(engine.waiting(state) as i64);
        }
        for ((state, cause), count) in engine.take_queue_arrivals() {
            self.incoming.with_label_values(&[QueueState::ALL[state as usize].1, cause]).inc_by(count);
        }
        for (profile, count) in engine.take_formula_failures() {
            self.formula_errors.with_label_values(&[&**profile]).inc_by(count);
        }
        // Anyone who can create a pod chooses these labels, so a series goes with its last pod.
        for (scheduler, count) in engine.take_unserved_counts() {
            match count {
                0 => _ = self.unserved.remove_label_values(&[&*scheduler]),
                _ => self.unserved.with_label_values(&[&*scheduler]).set(count as i64),
            }
        }
        for kind in Kind::ALL {
            self.watches.with_label_values(&[&Collection::title(kind)]).set(engine.is_watching(kind).into());
        }
        let cache = engine.cache();
        self.cache_size.with_label_values(&["nodes"]).set(cache.nodes().existing().len() as i64);
        self.cache_size.with_label_values(&["pods"]).set(cache.pod_ids().len() as i64);
    }
}
