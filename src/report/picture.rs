//! A cluster node by node, for the page.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::{Details, PodState, node_rows::NodeRow, pods::why_pending, summary::Summary};
use crate::{
    cache::{Cache, NodeId},
    fairness::{Ledger, QueueReport},
    framework::ClusterState,
    model::{Key, Pod, Sym, show_time},
};

const EXAMPLES: usize = 20;

/// The pods that wait for one reason.
#[derive(Serialize)]
pub(super) struct PendingGroup {
    pub reason: Sym,
    pub count: usize,
    /// The names of the first few pods.
    pub pods: Vec<String>,
}

#[derive(Serialize)]
struct SchedulerRow {
    scheduler: Sym,
    pods: usize,
    nodes: usize,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct GangRow {
    pub name: String,
    pub min_members: Option<usize>,
    pub placed: usize,
    pub pending: usize,
    /// These three are set for a gang that waits in line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place_in_line: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_start: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_unknown_because: Option<String>,
}

fn gangs(cache: &Cache) -> Vec<GangRow> {
    let row = |key: &Key| {
        let roll = cache.gang_members(key);
        let notice = roll.unplaced.first().map(|id| cache.pod(*id).line_notice()).unwrap_or_default();
        GangRow {
            name: key.full_name(),
            min_members: cache.gangs().size(key, cache),
            place_in_line: notice.place,
            expected_start: notice.known_start().map(show_time),
            start_unknown_because: notice.start.and_then(Result::err),
            placed: roll.placed.len(),
            pending: roll.unplaced.len(),
        }
    };
    let mut keys: Vec<_> = cache.gangs().keys().collect();
    keys.sort_unstable_by_key(|key| (key.name(), key.kind()));
    keys.into_iter().map(row).filter(|row| row.placed + row.pending > 0).collect()
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Picture {
    pub summary: Summary,
    nodes: Vec<NodeRow>,
    /// The labels that divide the nodes into racks and the like, from the widest to the narrowest.
    topology_levels: Vec<Sym>,
    schedulers: Vec<SchedulerRow>,
    pub(super) waits: Vec<PendingGroup>,
    pub(super) queues: Vec<QueueReport>,
    pub(super) gangs: Vec<GangRow>,
    /// Set for a report, which cannot ask for them later.
    #[serde(skip)]
    pub details: Option<Details>,
}

fn schedulers(cache: &Cache) -> Vec<SchedulerRow> {
    let mut shares = HashMap::<&Sym, (usize, usize, Option<NodeId>)>::default();
    for id in cache.nodes().occupied().iter() {
        for pod in cache.pods_on(id).filter(|pod| !pod.shape.is_daemon()) {
            let (pods, nodes, last) = shares.entry(&pod.shape.scheduler).or_default();
            *pods += 1;
            *nodes += usize::from(last.replace(id) != Some(id));
        }
    }
    let share = |(scheduler, (pods, nodes, _)): (&Sym, _)| SchedulerRow { scheduler: scheduler.clone(), pods, nodes };
    BTreeMap::from_iter(shares).into_iter().map(share).collect()
}

impl Picture {
    /// With no pod waiting.
    pub fn of(cache: &ClusterState) -> Self {
        let summary = Summary::of(cache);
        Self {
            nodes: NodeRow::all(&summary, cache),
            summary,
            topology_levels: Vec::new(),
            schedulers: schedulers(cache),
            waits: Vec::new(),
            queues: cache.ledger().map(Ledger::reports_with_terms).unwrap_or_default(),
            gangs: gangs(cache),
            details: None,
        }
    }

    /// With the pods waiting that `is_listed` picks, for the reasons in their status.
    pub fn with_conditions(cache: &ClusterState, profiles: &[Sym], is_listed: impl Fn(PodState) -> bool) -> Self {
        let mut picture = Self::of(cache);
        let unplaced = cache.pod_ids().filter(|id| cache.node_of(*id).is_none()).map(|id| &**cache.pod(id));
        let listed = unplaced.filter(|pod| is_listed(PodState::of_unplaced(pod, profiles)));
        let pending = Vec::from_iter(listed.map(|pod| (pod, why_pending(pod, profiles).message)));
        picture.set_pending(pending.iter().map(|(pod, message)| (*pod, message)));
        picture
    }

    pub fn set_topology(&mut self, levels: Vec<Sym>) {
        self.nodes.iter_mut().for_each(|row| row.set_domains(&levels));
        self.topology_levels = levels;
    }

    pub fn set_pending<'a>(&mut self, pending: impl Iterator<Item = (&'a Pod, &'a Sym)>) {
        let mut waits = BTreeMap::<&Sym, PendingGroup>::new();
        for (pod, reason) in pending {
            let wait = waits.entry(reason).or_insert_with(|| PendingGroup {
                reason: reason.clone(),
                count: 0,
                pods: Vec::new(),
            });
            wait.count += 1;
            wait.pods.extend((wait.count <= EXAMPLES).then(|| pod.to_string()));
        }
        self.waits = waits.into_values().collect();
        self.waits.sort_by_key(|wait| std::cmp::Reverse(wait.count));
    }

    pub(super) fn nodes_in_use(&self) -> impl Iterator<Item = &Sym> {
        self.nodes.iter().filter(|row| row.in_use).map(|row| &row.name)
    }

    /// The nodes that are here and not `before`.
    pub(super) fn added_since(&self, before: &Self) -> Vec<&Sym> {
        let old: HashSet<_> = before.nodes.iter().map(|row| &row.name).collect();
        self.nodes.iter().map(|row| &row.name).filter(|name| !old.contains(name)).collect()
    }

    /// The nodes that are in use here and not `after`.
    pub fn freed_in(&self, after: &Self) -> Vec<Sym> {
        let still: HashSet<_> = after.nodes_in_use().collect();
        self.nodes_in_use().filter(|name| !still.contains(name)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Node, Object};

    #[test]
    fn a_tile_is_in_the_pool_that_the_queues_see() {
        let labels =
            [("team", "ads"), ("karpenter.sh/nodepool", "spot")].map(|(key, value)| (key.into(), value.into()));
        let mut cache = ClusterState::default();
        cache.upsert(Object::Node(Node { name: "a".into(), labels: labels.into_iter().collect(), ..Node::default() }));
        assert_eq!(Picture::of(&cache).nodes[0].pool.as_deref(), Some("spot"));
        cache.queues.set_pool_label(Some("team".into()));
        assert_eq!(Picture::of(&cache).nodes[0].pool.as_deref(), Some("ads"));
    }
}
