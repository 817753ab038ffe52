//! Pods as the page lists them.

use std::{hash::Hash, sync::Arc};

use foldhash::HashMap;
use serde::{Serialize, Serializer};

use super::jobs::job_of;
use crate::{
    cache::PodId,
    config::near_miss,
    fairness::Amounts,
    framework::ClusterState,
    model::{Condition, DEFAULT_SCHEDULER, LineNotice, Pod, Sym},
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum PodState {
    Placed,
    /// It waits for berth, or for a scheduler that seems not to exist.
    Pending,
    /// It waits for another scheduler.
    Foreign,
    Terminating,
}

impl PodState {
    pub(super) fn of_unplaced(pod: &Pod, profiles: &[Sym]) -> Self {
        if pod.terminating {
            Self::Terminating
        } else if profiles.contains(&pod.shape.scheduler) || has_no_scheduler(pod, profiles) {
            Self::Pending
        } else {
            Self::Foreign
        }
    }
}

fn has_no_scheduler(pod: &Pod, profiles: &[Sym]) -> bool {
    !profiles.contains(&pod.shape.scheduler)
        && pod.shape.scheduler_or_default() != DEFAULT_SCHEDULER
        && !pod.has_foreign_condition()
        && !pod.gated
}

/// The condition of a pod that has no node, or what is known in its place.
pub(super) fn why_pending(pod: &Pod, profiles: &[Sym]) -> Condition {
    let because = |reason: &str, message: &str| Condition { reason: reason.into(), message: message.into() };
    match pod.status.as_ref().and_then(|status| status.condition.clone()) {
        Some(condition) => condition,
        None if has_no_scheduler(pod, profiles) => {
            let name = &pod.shape.scheduler;
            let advice = near_miss(name, profiles).map_or(".".into(), |meant| format!("; did you mean {meant:?}?"));
            let message = format!("no scheduler has looked at the pod, and berth has no profile {name:?}{advice}");
            because("UnknownScheduler", &message)
        }
        None if pod.gated => because("SchedulingGated", "the pod has scheduling gates"),
        None => because("", "no reason has been given yet"),
    }
}

/// It holds no reference to the cache, so another thread can write it out.
pub(crate) struct ListedPod {
    pub(super) pod: Arc<Pod>,
    pub(super) state: PodState,
    /// Where it is or, if it waits, where room is kept for it.
    node: Option<Sym>,
    queue: Option<Sym>,
    /// These two are set if it waits.
    why: Option<Condition>,
    pool: Option<Sym>,
    /// How many of its job's pods it stands for.
    pub(super) count: usize,
}

impl ListedPod {
    pub(super) fn new(id: PodId, profiles: &[Sym], cluster: &ClusterState) -> Self {
        let (pod, node) = (cluster.pod(id), cluster.node_of(id));
        let state = match node {
            Some(_) if !pod.terminating => PodState::Placed,
            _ => PodState::of_unplaced(pod, profiles),
        };
        let waits = matches!(state, PodState::Pending | PodState::Foreign);
        Self {
            state,
            node: node.or_else(|| cluster.reserved_node(id)).map(|node| cluster.nodes().name(node).clone()),
            why: waits.then(|| why_pending(pod, profiles)),
            pool: cluster.ledger().filter(|_| waits).and_then(|ledger| ledger.booked_pool(id)).cloned(),
            ..Self::unplaced(pod.clone(), cluster)
        }
    }

    fn unplaced(pod: Arc<Pod>, cluster: &ClusterState) -> Self {
        let queue = cluster.ledger().map(|ledger| ledger.name(ledger.queue_of(&pod)).clone());
        Self { pod, state: PodState::Pending, node: None, queue, why: None, pool: None, count: 1 }
    }

    /// A pod that a simulation has left pending. It may have gone from the cluster since.
    pub(super) fn pending(pod: &Pod, message: &Sym, profiles: &[Sym], cluster: &ClusterState) -> Self {
        let known = cluster.pod_id(&pod.uid).map(|id| Self::new(id, profiles, cluster));
        let known = known.unwrap_or_else(|| Self::unplaced(Arc::new(pod.clone()), cluster));
        let reason = known.why.as_ref().map(|why| why.reason.clone()).unwrap_or_default();
        Self { state: PodState::Pending, why: Some(Condition { reason, message: message.clone() }), ..known }
    }
}

/// By namespace and name, with `web-2` before `web-10`.
pub(super) fn by_name(a: &Pod, b: &Pod) -> std::cmp::Ordering {
    let by_own_name = || natord::compare(&a.name, &b.name);
    if a.namespace() == b.namespace() { by_own_name() } else { natord::compare(a.namespace(), b.namespace()) }
}

/// Some pods. It is written as rows that refer to what many of them share.
#[derive(Default)]
pub(crate) struct PodList {
    pub(super) pods: Vec<ListedPod>,
    /// How many there would be with no limit.
    pub(super) total: usize,
}

/// Values, each kept once under its key.
struct Numbered<K, V> {
    positions: HashMap<K, usize>,
    values: Vec<V>,
}

impl<K: Eq + Hash, V> Numbered<K, V> {
    fn new() -> Self {
        Self { positions: HashMap::default(), values: Vec::new() }
    }

    fn position(&mut self, key: K, make: impl FnOnce() -> V) -> usize {
        *self.positions.entry(key).or_insert_with(|| {
            self.values.push(make());
            self.values.len() - 1
        })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TemplateJson<'a> {
    namespace: &'a str,
    scheduler: &'a str,
    priority: i32,
    queue: Option<&'a Sym>,
    job: Option<&'a str>,
    requests: Amounts,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct WhyJson<'a> {
    reason: &'a str,
    message: &'a str,
    pool: Option<&'a Sym>,
    place_in_line: Option<usize>,
    /// In seconds of Unix time.
    expected_start: Option<u32>,
}

impl Serialize for PodList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct PodListJson<'a, Row> {
            total: usize,
            nodes: Vec<&'a Sym>,
            templates: Vec<TemplateJson<'a>>,
            whys: Vec<WhyJson<'a>>,
            rows: Vec<Row>,
        }
        let (mut nodes, mut templates, mut whys) = (Numbered::new(), Numbered::new(), Numbered::new());
        let mut rows = Vec::with_capacity(self.pods.len());
        for ListedPod { pod, state, node, queue, why, pool, count } in &self.pods {
            let template = templates.position(&pod.shape, || TemplateJson {
                namespace: pod.namespace(),
                scheduler: pod.shape.scheduler_or_default(),
                priority: pod.priority(),
                queue: queue.as_ref(),
                job: job_of(pod),
                requests: Amounts::from_iter([&*pod.shape.demand]),
            });
            let why = why.as_ref().map(|Condition { reason, message }| {
                whys.position((reason, message, pool), || {
                    let notice = LineNotice::split(message).1;
                    WhyJson {
                        reason,
                        message,
                        pool: pool.as_ref(),
                        place_in_line: notice.place,
                        expected_start: notice.known_start(),
                    }
                })
            });
            let since = pod.running_since().or_else(|| Some(pod.status.as_ref()?.created).filter(|_| why.is_some()));
            let node = node.as_ref().map(|node| nodes.position(node, || node));
            rows.push((&pod.name, template, state, node, since.unwrap_or(0), why, count));
        }
        let (nodes, templates, whys) = (nodes.values, templates.values, whys.values);
        PodListJson { total: self.total, nodes, templates, whys, rows }.serialize(serializer)
    }
}
