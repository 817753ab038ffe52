//! When pods are expected to end. A `u32` here is in seconds of Unix time.

use std::time::Duration;

use super::{Cache, PodId};
use crate::model::{Pod, PodGroup, Time};

impl Cache {
    /// It counts from 0 if the time of day is not known.
    pub fn unix_seconds(&self) -> u32 {
        (self.epoch.unwrap_or_default() + self.now).as_secs().try_into().unwrap_or(u32::MAX)
    }

    /// The engine's time at a Unix time, or 0 if that was before the engine began.
    pub fn time_at(&self, unix_time: Duration) -> Time {
        unix_time.saturating_sub(self.epoch.unwrap_or_default())
    }

    /// When a waiting pod was created, if that is known. A clock that is ahead does not put it in the future.
    pub fn created(&self, pod: &Pod) -> Option<Duration> {
        let seconds = pod.status.as_ref().map(|status| status.created).filter(|seconds| *seconds > 0)?;
        Some(Duration::from_secs(seconds.into()).min(self.wall_clock()?))
    }

    /// The PodGroup and the jobs that the pod belongs to, the nearest first.
    fn groups_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a PodGroup> {
        let membership = &pod.shape.membership;
        [&membership.batch_job, &membership.gang, &membership.job]
            .into_iter()
            .flatten()
            .filter_map(|key| self.gangs.pod_group(key))
    }

    /// Why berth cannot do what a pod that is in no gang, or its job, asks for.
    pub fn defect_of_lone_pod(&self, pod: &Pod) -> Option<String> {
        let membership = Some(&pod.shape.membership).filter(|it| it.gang.is_none())?;
        if membership.asks.needs_gang || self.groups_of(pod).any(|job| job.asks.needs_gang) {
            let advice =
                if membership.job.is_some() { "; Coscheduling's inferGangs would make one of its job" } else { "" };
            return Some(format!(
                "the pod or its job has a berth.dev/topology annotation, but the pod is in no gang{advice}"
            ));
        }
        self.groups_of(pod).find_map(|job| Some(format!("on its job, {}", job.asks.defect.as_ref()?)))
    }

    /// When Kubernetes would stop the pod, were it to start at `start`. A job's deadline counts from the job's start.
    pub fn deadline(&self, pod: &Pod, start: u32) -> Option<u32> {
        let of_job = |job: &PodGroup| Some(job.started.unwrap_or(start).saturating_add(job.asks.deadline?));
        let own = pod.shape.membership.asks.deadline.map(|seconds| start.saturating_add(seconds));
        own.into_iter().chain(self.groups_of(pod).filter_map(of_job)).min()
    }

    /// When the pod would end, were it to start at `start`. `None` if it has neither a deadline nor an estimate.
    pub fn end_if_started(&self, pod: &Pod, start: u32) -> Option<u32> {
        let estimate =
            || pod.shape.membership.asks.estimate.or_else(|| self.groups_of(pod).find_map(|it| it.asks.estimate));
        self.deadline(pod, start).or_else(|| Some(start.saturating_add(estimate()?)))
    }

    /// A pod whose start is not known is taken to start now.
    pub fn running_since(&self, pod: &Pod) -> u32 {
        pod.running_since().unwrap_or_else(|| self.unix_seconds())
    }

    /// When a placed pod should end. That may have passed.
    pub fn expected_end(&self, pod: &Pod) -> Option<u32> {
        self.end_if_started(pod, self.running_since(pod))
    }

    pub fn is_preemptible(&self, pod: &Pod) -> bool {
        pod.shape.membership.asks.is_preemptible || self.groups_of(pod).any(|group| group.asks.is_preemptible)
    }

    /// The annotation of its bind says so. One that an extender binds gets none, so the cache remembers it too.
    pub fn is_backfilled(&self, id: PodId) -> bool {
        self.pod(id).is_backfilled || self.backfilled.contains(&id)
    }

    pub fn set_backfilled(&mut self, id: PodId, is_backfilled: bool) {
        if is_backfilled {
            self.backfilled.insert(id);
        } else {
            self.backfilled.remove(&id);
        }
    }
}
