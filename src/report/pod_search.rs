//! Finds the pods that the live page asks for. `page/source.js` does the same among the pods of a report.

use std::{cmp::Ordering, collections::BinaryHeap};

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

/// The longest list that the engine's thread sorts for the page. `page/source.js` has the same figure.
const MOST_LISTED: usize = 10_000;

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
    fn matches<'a>(&'a self, profiles: &'a [Sym], cluster: &'a ClusterState) -> impl Iterator<Item = PodId> + 'a {
        let (text, halves) = (&*self.text, self.text.split_once('/'));
        let is_part = move |namespace: &str, name: &str| {
            name.contains(text)
                || namespace.contains(text)
                || halves.is_some_and(|(end, start)| namespace.ends_with(end) && name.starts_with(start))
        };
        let mut by_shape = HashMap::default();
        let is_meant = move |id: &PodId| {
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
        let is_by_node = self.by == Criterion::Node;
        let node = is_by_node.then(|| cluster.nodes().find(&text.into())).flatten();
        let on_node = node.into_iter().flat_map(|node| cluster.nodes()[node].pods.iter().copied());
        on_node.chain((!is_by_node).then(|| cluster.pod_ids()).into_iter().flatten()).filter(is_meant)
    }

    /// The lowest are listed first: the pod that has exactly this name, or the job that is next in line.
    fn rank(&self, pod: &Pod, name: &str) -> usize {
        match self.by {
            Criterion::PartOfName => usize::from(*pod.name != *name),
            Criterion::PendingJobs => pod.line_notice().place.unwrap_or(usize::MAX),
            _ => 0,
        }
    }

    /// The first pod that matches, whichever that is.
    pub fn any(&self, cluster: &ClusterState) -> Option<PodId> {
        self.matches(&[], cluster).next()
    }

    pub fn run(&self, profiles: &[Sym], cluster: &ClusterState) -> PodList {
        let name = self.text.split_once('/').map_or(&*self.text, |(_, name)| name);
        let matches = self.matches(profiles, cluster).map(|id| {
            let pod = &**cluster.pod(id);
            Found { rank: self.rank(pod, name), pod, id, count: 1 }
        });
        let limit = self.limit.min(MOST_LISTED);
        let (found, total) = match self.by {
            Criterion::PartOfJobName | Criterion::PendingJobs => first(limit, one_for_each_job(matches)),
            _ => first(limit, matches),
        };
        let mut pods = Vec::from_iter(found.iter().map(|it| ListedPod::new(it.id, profiles, cluster)));
        pods.iter_mut().zip(&found).for_each(|(pod, found)| pod.count = found.count);
        PodList { pods, total }
    }
}

struct Found<'a> {
    rank: usize,
    pod: &'a Pod,
    id: PodId,
    count: usize,
}

impl Ord for Found<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.rank.cmp(&other.rank).then_with(|| by_name(self.pod, other.pod))
    }
}

impl PartialOrd for Found<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Found<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Found<'_> {}

/// For each job, the pod that is listed first, with the number of its pods that match.
fn one_for_each_job<'a>(matches: impl Iterator<Item = Found<'a>>) -> Vec<Found<'a>> {
    let (mut found, mut jobs) = (Vec::<Found>::new(), HashMap::default());
    for next in matches {
        let key = job_of(next.pod).map(|job| (next.pod.namespace(), job));
        let position = key.map_or(found.len(), |key| *jobs.entry(key).or_insert(found.len()));
        match found.get_mut(position) {
            Some(known) if known.rank <= next.rank => known.count += 1,
            Some(known) => *known = Found { count: known.count + 1, ..next },
            None => found.push(next),
        }
    }
    found
}

/// The first `limit` in order, and how many there are in all. Most are compared only once, as they are found.
fn first<'a>(limit: usize, all: impl IntoIterator<Item = Found<'a>>) -> (Vec<Found<'a>>, usize) {
    let (mut kept, mut total) = (BinaryHeap::new(), 0);
    for next in all {
        total += 1;
        if kept.len() < limit {
            kept.push(next);
        } else if let Some(mut last) = kept.peek_mut().filter(|last| next < **last) {
            *last = next;
        }
    }
    (kept.into_sorted_vec(), total)
}
