//! What `berth jobs` prints: the gangs and other jobs, waiting ones first, in their order in line.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    fmt::{self, Display, Formatter},
};

use serde::Serialize;

use super::{Table, printable};
use crate::{
    cache::PodId,
    fairness::Amounts,
    framework::ClusterState,
    model::{LineNotice, Pod, Sym, show_duration, show_time},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum JobState {
    /// Some of its pods wait.
    Waiting,
    /// It has no node yet, and fits now.
    Starting,
    Running,
}

/// The names of the serialized fields are a public format.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JobRow {
    namespace: Sym,
    name: String,
    queue: Option<Sym>,
    state: JobState,
    priority: i32,
    placed: usize,
    pending: usize,
    requests: Amounts,
    place_in_line: Option<usize>,
    /// How long it has waited or, if no pod waits, has run.
    seconds: Option<u32>,
    expected_start: Option<String>,
    start_unknown_because: Option<String>,
    expected_end: Option<String>,
    /// These two are from the condition of a pod that waits.
    reason: Option<Sym>,
    message: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct JobList {
    jobs: Vec<JobRow>,
}

/// The pod's gang, else its job or its controller.
pub(super) fn job_of(pod: &Pod) -> Option<&str> {
    let membership = &pod.shape.membership;
    pod.gang().or(membership.job.as_ref()).map(|key| key.name().1).or(membership.application.as_deref())
}

impl JobRow {
    fn new(name: String, ids: &[PodId], would_start: &dyn Fn(&Pod) -> bool, cluster: &ClusterState) -> Self {
        let pods = || ids.iter().map(|id| &**cluster.pod(*id));
        let (placed, pending): (Vec<_>, Vec<_>) = pods().partition(|pod| pod.node.is_some());
        let first = pending.first().unwrap_or_else(|| &placed[0]);
        let reported = pending.iter().filter_map(|pod| Some((pod.scheduler_condition()?, pod.line_notice())));
        let (condition, notice) = reported.min_by_key(|(_, notice)| notice.place.unwrap_or(usize::MAX)).unzip();
        let notice = notice.unwrap_or_default();
        let is_gated = condition.is_none() && pending.iter().any(|pod| pod.gated);
        let state = match () {
            () if pending.is_empty() => JobState::Running,
            () if pending.iter().all(|pod| would_start(pod)) => JobState::Starting,
            () => JobState::Waiting,
        };
        let since = match state {
            JobState::Running => placed.iter().filter_map(|pod| pod.running_since()).min(),
            _ => pending.iter().filter_map(|pod| cluster.created(pod)).min().map(|created| created.as_secs() as u32),
        };
        let ends: Option<Vec<u32>> = placed.iter().map(|pod| cluster.expected_end(pod)).collect();
        let message = condition.map(|it| LineNotice::split(&it.message).0);
        Self {
            namespace: first.namespace().clone(),
            name,
            queue: cluster.ledger().map(|ledger| ledger.name(ledger.queue_of(first)).clone()),
            state,
            priority: first.priority(),
            placed: placed.len(),
            pending: pending.len(),
            requests: pods().map(|pod| &*pod.shape.demand).collect(),
            place_in_line: notice.place,
            seconds: since.map(|since| cluster.unix_seconds().saturating_sub(since)),
            expected_start: notice.known_start().map(show_time),
            start_unknown_because: notice.start.and_then(Result::err),
            expected_end: ends
                .filter(|_| state == JobState::Running)
                .and_then(|ends| ends.into_iter().max())
                .map(show_time),
            reason: condition.map(|it| it.reason.clone()).or(is_gated.then(|| "SchedulingGated".into())),
            message: message
                .or(is_gated.then_some("its pods have scheduling gates, as they do until Kueue admits them"))
                .map(Into::into),
        }
    }

    /// Its devices or, if it has none, its CPUs.
    fn size(&self) -> String {
        let has_devices = self.requests.iter().any(|(name, _)| name.is_device());
        let shown = self
            .requests
            .iter()
            .filter(|(name, _)| if has_devices { name.is_device() } else { name.as_str() == "cpu" });
        Vec::from_iter(shown.map(|(name, amount)| format!("{name}={}", name.show_sum(amount)))).join(",")
    }

    fn cells(&self) -> Vec<String> {
        let or_dash = |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or("-".into());
        let unknown = self.start_unknown_because.as_ref().map(|_| "unknown".into());
        vec![
            or_dash(self.place_in_line.map(|place| place.to_string())),
            format!("{}/{}", self.namespace, self.name),
            or_dash(self.queue.as_ref().map(ToString::to_string)),
            format!("{:?}", self.state),
            format!("{}/{}", self.placed, self.placed + self.pending),
            or_dash(Some(self.size())),
            or_dash(self.reason.as_ref().map(ToString::to_string)),
            or_dash(self.seconds.map(|seconds| show_duration(seconds.into()))),
            or_dash(self.expected_start.clone().or(unknown)),
            or_dash(self.expected_end.clone()),
        ]
    }
}

impl JobList {
    /// The pods that `is_listed` picks, but for those of services that run. `would_start` is asked of pods with no node.
    pub fn of(cluster: &ClusterState, is_listed: impl Fn(&Pod) -> bool, would_start: impl Fn(&Pod) -> bool) -> Self {
        let mut by_job = BTreeMap::<(&Sym, String), Vec<PodId>>::new();
        for (id, pod) in
            cluster.pod_ids().map(|id| (id, cluster.pod(id))).filter(|(_, pod)| !pod.terminating && is_listed(pod))
        {
            if pod.node.is_none() || !pod.shape.is_service() || pod.gang().is_some() {
                by_job.entry((pod.namespace(), job_of(pod).unwrap_or(&pod.name).into())).or_default().push(id);
            }
        }
        let mut jobs =
            Vec::from_iter(by_job.into_iter().map(|((_, name), ids)| JobRow::new(name, &ids, &would_start, cluster)));
        jobs.sort_by_key(|job| (job.state, job.place_in_line.unwrap_or(usize::MAX), Reverse(job.seconds)));
        Self { jobs }
    }
}

impl Display for JobList {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.jobs.is_empty() {
            return writeln!(f, "No job of berth's profiles waits or runs.");
        }
        let heading = ["PLACE", "JOB", "QUEUE", "STATE", "PODS", "REQUESTS", "REASON", "TIME", "START", "END"];
        let rows =
            [heading.map(String::from).to_vec()].into_iter().chain(self.jobs.iter().map(JobRow::cells)).collect();
        write!(f, "{}", Table { rows, text_columns: heading.len() })?;
        for (job, message) in self.jobs.iter().filter_map(|job| Some((job, job.message.as_ref()?))) {
            let notice = LineNotice { start: job.start_unknown_because.clone().map(Err), ..LineNotice::default() };
            writeln!(f, "\n{}", printable(&format!("{}/{}: {message}{notice}", job.namespace, job.name)))?;
        }
        Ok(())
    }
}
