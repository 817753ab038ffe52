//! Each node as the page's map shows it.

use serde::Serialize;

use super::summary::Summary;
use crate::{
    cache::{NodeId, ReservationKind},
    framework::ClusterState,
    model::{Labels, ResourceName, Sym, ZONE},
};

/// A node without the queues' pool label is shown in the pool named by the first of these labels that it has.
const POOL_LABELS: [&str; 5] = [
    "karpenter.sh/nodepool",
    "eks.amazonaws.com/nodegroup",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "node.kubernetes.io/instance-type",
];

const NOT_READY_TAINTS: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// A node that is in order has none of these.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
enum NodeFault {
    NotReady,
    /// Its pods request more of a resource than it has, or hold a device twice.
    OverAllocated,
    /// It or one of its pods could not be decoded, so its free room is not known.
    Unreadable,
    BeingRemoved,
    /// It runs as many pods as it may.
    NoPodSlot,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeRow {
    pub name: Sym,
    pub pool: Option<Sym>,
    zone: Option<Sym>,
    cordoned: bool,
    pub in_use: bool,
    pods: usize,
    max_pods: i64,
    levels: Levels,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    faults: Vec<NodeFault>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    taints: Vec<String>,
    /// The positions in `levels` of the resources whose free part no pod can use.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stranded: Vec<usize>,
    /// How many pods room is kept for, but for daemon pods.
    reserved: usize,
    /// Its value for each of the picture's topology levels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    domains: Vec<Option<Sym>>,
    #[serde(skip)]
    labels: Labels,
}

/// Requested and allocatable, for each of the summary's resources. Only those that the node has are stored.
struct Levels {
    count: usize,
    /// With the position of each in the summary, in order.
    present: Vec<(usize, (f64, i64))>,
}

impl Serialize for Levels {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut present = self.present.iter().peekable();
        let level = |position| present.next_if(|(own, _)| *own == position).map_or((0.0, 0), |(_, level)| *level);
        serializer.collect_seq((0..self.count).map(level))
    }
}

/// A resource that no node lists is left to someone else, such as an extender.
fn faults(id: NodeId, is_listed: impl Fn(&ResourceName) -> bool, cluster: &ClusterState) -> Vec<NodeFault> {
    let (state, devices) = (&cluster.nodes()[id], &cluster.devices().inventory);
    let is_over = state.room.levels().any(|(name, level)| !level.has(0) && (level.allocatable > 0 || is_listed(&name)))
        || devices.local_to(&state.node.name).iter().any(|device| devices.is_overcommitted(*device));
    let is_not_ready =
        state.node.is_not_ready || state.node.taints.iter().any(|it| NOT_READY_TAINTS.contains(&&*it.key));
    let all = [
        (NodeFault::NotReady, is_not_ready),
        (NodeFault::OverAllocated, is_over && !state.node.unreadable),
        (NodeFault::Unreadable, !state.is_readable()),
        (NodeFault::BeingRemoved, state.node.is_being_removed),
        (NodeFault::NoPodSlot, !state.room.level(&ResourceName::Pods).has(1) && !state.node.unreadable),
    ];
    all.into_iter().filter_map(|(fault, holds)| holds.then_some(fault)).collect()
}

impl NodeRow {
    /// By name.
    pub fn all(summary: &Summary, cluster: &ClusterState) -> Vec<Self> {
        let pools = Vec::from_iter([cluster.queues.pool_label()].into_iter().chain(POOL_LABELS.map(Sym::from)));
        let zone = Sym::from(ZONE);
        let is_listed =
            |name: &ResourceName| summary.position_of(name).is_some_and(|it| summary.resources[it].allocatable > 0);
        let row = |id: NodeId| {
            let state = &cluster.nodes()[id];
            let present = Vec::from_iter(state.room.levels().filter_map(|(name, level)| {
                Some((summary.position_of(&name)?, (level.requested as f64, level.allocatable)))
            }));
            let positions = present.iter().map(|(position, _)| *position);
            Self {
                name: state.node.name.clone(),
                pool: pools.iter().find_map(|key| state.node.labels.get(key)).cloned(),
                zone: state.node.labels.get(&zone).cloned(),
                cordoned: state.node.cordoned,
                in_use: state.workloads > 0,
                pods: state.pods.len(),
                max_pods: state.room.level(&ResourceName::Pods).allocatable,
                faults: faults(id, is_listed, cluster),
                taints: state.node.taints.iter().map(ToString::to_string).collect(),
                stranded: positions.filter(|position| summary.resources[*position].stranded_on.contains(id)).collect(),
                reserved: cluster.active_reservations(id).filter(|(it, _)| it.kind != ReservationKind::Daemon).count(),
                levels: Levels { count: summary.resources.len(), present },
                domains: Vec::new(),
                labels: state.node.labels.clone(),
            }
        };
        let mut rows = Vec::from_iter(cluster.nodes().existing().iter().map(row));
        rows.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        rows
    }

    pub fn set_domains(&mut self, levels: &[Sym]) {
        self.domains = levels.iter().map(|label| self.labels.get(label).cloned()).collect();
    }
}
