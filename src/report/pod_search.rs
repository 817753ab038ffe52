//! Finds the pods that the live page asks for. `page/source.js` does the same among the pods of a report.

use foldhash::HashMap;
use serde::Deserialize;

use super::{
    jobs::job_of,
    pods::{ListedPod, PodList, PodState, by_name, why_pending},
};
use crate::{
    cache::PodId,
    framework::ClusterState,
    model::{Pod, Sym},
};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Criterion {
    /// The text is the node's name.
    Node,
    /// These two take `NAMESPACE/NAME`.
    Pod,
    Job,
    /// The text is the message of pods that wait.
    Message,
    /// The text is a part of the pod's `NAMESPACE/NAME`, in lower case.
    PartOfName,
    /// The same for the job's name. This and the next give one pod for each job.
    PartOfJobName,
    PendingJobs,
}

#[derive(Clone, PartialEq, Eq, Hash, Deserialize)]
pub(crate) struct PodSearch {
    pub by: Criterion,
    pub text: String,
    pub limit: usize,
}

impl PodSearch {
    fn matches(&self, profiles: &[Sym], cluster: &ClusterState) -> Vec<PodId> {
        let (text, halves) = (&*self.text, self.text.split_once('/'));
        let is_part = |namespace: &str, name: &str| {
            name.contains(text)
                || namespace.contains(text)
                || halves.is_some_and(|(end, start)| namespace.ends_with(end) && name.starts_with(start))
        };
        let mut by_shape = HashMap::default();
        let is_meant = |id: &PodId| {
            let pod = cluster.pod(*id);
            let is_unplaced = || cluster.node_of(*id).is_none() && !pod.terminating;
            match self.by {
                Criterion::Node => true,
                Criterion::Pod => {
                    halves.is_some_and(|(namespace, name)| *pod.name == *name && **pod.namespace() == *namespace)
                }
                Criterion::Job => *by_shape
                    .entry(&pod.shape)
                    .or_insert_with(|| halves == job_of(pod).map(|job| (&**pod.namespace(), job))),
                Criterion::Message => is_unplaced() && *why_pending(pod, profiles).message == *text,
                Criterion::PartOfName => is_part(pod.namespace(), &pod.name),
                Criterion::PartOfJobName => *by_shape
                    .entry(&pod.shape)
                    .or_insert_with(|| job_of(pod).is_some_and(|job| is_part(pod.namespace(), &job.to_lowercase()))),
                Criterion::PendingJobs => is_unplaced() && PodState::of_unplaced(pod, profiles) == PodState::Pending,
            }
        };
        if self.by == Criterion::Node {
            return cluster
                .nodes()
                .find(&text.into())
                .map(|node| cluster.nodes()[node].pods.clone())
                .unwrap_or_default();
        }
        cluster.pod_ids().filter(is_meant).collect()
    }

    /// The lowest are listed first: an exact match, or the job that is next in line.
    fn rank(&self, pod: &Pod) -> usize {
        let name = self.text.split_once('/').map_or(&*self.text, |(_, name)| name);
        match self.by {
            Criterion::PartOfName => usize::from(*pod.name != *name),
            Criterion::PendingJobs => pod.line_notice().place.unwrap_or(usize::MAX),
            _ => 0,
        }
    }

    /// The first pod that matches, whichever that is.
    pub fn any(&self, cluster: &ClusterState) -> Option<PodId> {
        self.matches(&[], cluster).into_iter().next()
    }

    pub fn run(&self, profiles: &[Sym], cluster: &ClusterState) -> PodList {
        let is_by_job = matches!(self.by, Criterion::PartOfJobName | Criterion::PendingJobs);
        let (mut found, mut jobs) = (Vec::<(usize, &Pod, PodId, usize)>::new(), HashMap::default());
        for id in self.matches(profiles, cluster) {
            let pod = &**cluster.pod(id);
            let job = is_by_job.then(|| job_of(pod)).flatten();
            let position = job.map_or(found.len(), |job| *jobs.entry((pod.namespace(), job)).or_insert(found.len()));
            match found.get_mut(position) {
                Some((rank, _, _, count)) if *rank <= self.rank(pod) => *count += 1,
                Some(known) => *known = (self.rank(pod), pod, id, known.3 + 1),
                None => found.push((self.rank(pod), pod, id, 1)),
            }
        }
        let order = |a: &(usize, &Pod, _, _), b: &(usize, &Pod, _, _)| a.0.cmp(&b.0).then_with(|| by_name(a.1, b.1));
        let total = found.len();
        if total > self.limit {
            found.select_nth_unstable_by(self.limit, order);
            found.truncate(self.limit);
        }
        found.sort_unstable_by(order);
        let mut pods = Vec::from_iter(found.iter().map(|(_, _, id, _)| ListedPod::new(*id, profiles, cluster)));
        pods.iter_mut().zip(&found).for_each(|(pod, (.., count))| pod.count = *count);
        PodList { pods, total }
    }
}
