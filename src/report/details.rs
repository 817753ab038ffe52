//! What the page shows of a node or a pod once it is opened.

use std::collections::BTreeMap;

use serde::Serialize;

use super::pods::{ListedPod, PodList, PodState, by_name};
use crate::{
    cache::{DeviceId, NodeId, ReservationKind, ReservationOwner},
    fairness::Amounts,
    framework::ClusterState,
    model::{Pod, Sym},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct DeviceRow {
    name: Sym,
    driver: Sym,
    /// The part of it that claims have left, in thousandths.
    free: i64,
    /// Why it cannot be allocated, if claims are not the cause.
    problem: Option<String>,
    /// The node's pods that hold it.
    pods: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ReservationRow {
    kind: &'static str,
    pod: String,
    /// If not, `pod` is the one that will be replaced, or a DaemonSet's template.
    exists: bool,
    requests: Amounts,
    /// In seconds of Unix time.
    expected_start: Option<u32>,
}

#[derive(Serialize)]
pub(crate) struct NodeDetails {
    labels: BTreeMap<Sym, Sym>,
    devices: Vec<DeviceRow>,
    reservations: Vec<ReservationRow>,
    /// What `berth explain node/NAME` prints.
    pub explanation: Option<String>,
}

fn device_row(id: DeviceId, node: NodeId, cluster: &ClusterState) -> DeviceRow {
    let (inventory, claims) = (&cluster.devices().inventory, &cluster.devices().claims);
    let device = &inventory[id].device;
    let holds = |pod: &&Pod| {
        let allocations = claims.related_to(&pod.uid).filter_map(|(_, claim)| claim.allocation());
        allocations.flat_map(|it| &it.results).any(|result| result.device == device.key)
    };
    let free = inventory.used(id).free_thousandths(device);
    let problem = match (&inventory.pool(inventory[id].pool).fault, device.unsupported) {
        _ if inventory.is_overcommitted(id) => Some("claims hold more of it than there is".into()),
        (Some(fault), _) => Some(format!("its pool {fault}")),
        (_, Some(field)) => Some(format!("berth does not implement its {field}")),
        _ if !inventory.has_counters_for(id) => Some("other partitions use its counters".into()),
        _ => (inventory.free_thousandths(id) < free).then(|| "it is tainted".into()),
    };
    let pods = cluster.pods_on(node).filter(holds).map(ToString::to_string).collect();
    DeviceRow { name: device.key.name.clone(), driver: device.key.driver.clone(), free, problem, pods }
}

impl NodeDetails {
    pub fn of(id: NodeId, cluster: &ClusterState) -> Self {
        let node = &cluster.nodes()[id].node;
        let reservations = cluster.active_reservations(id).map(|(reservation, pod)| ReservationRow {
            kind: match reservation.kind {
                ReservationKind::Nomination => "nomination",
                ReservationKind::Starvation { .. } => "line",
                ReservationKind::Daemon => "daemon",
                ReservationKind::Move => "move",
            },
            pod: pod.to_string(),
            exists: matches!(reservation.owner, ReservationOwner::Pod(_)),
            requests: Amounts::from_iter([&*pod.shape.demand]),
            expected_start: reservation.kind.start().filter(|start| *start > 0),
        });
        let devices = cluster.devices().inventory.local_to(&node.name).iter();
        Self {
            labels: node.labels.iter().cloned().collect(),
            devices: devices.map(|device| device_row(*device, id, cluster)).collect(),
            reservations: reservations.collect(),
            explanation: None,
        }
    }
}

/// What `berth explain` prints for some pods.
#[derive(Default, Serialize)]
pub(crate) struct PodExplanations {
    /// Each with the pod that it is about.
    pub texts: Vec<(String, String)>,
    /// For each pod, the position of its own text, or of that for a pod which is like it.
    pub positions: BTreeMap<String, usize>,
}

/// All the nodes and pods of a report's panel.
#[derive(Serialize)]
pub(crate) struct Details {
    pods: PodList,
    pub nodes: BTreeMap<Sym, NodeDetails>,
    pub explanations: PodExplanations,
}

impl Details {
    pub fn of(cluster: &ClusterState, profiles: &[Sym]) -> Self {
        let nodes = cluster
            .nodes()
            .existing()
            .iter()
            .map(|id| (cluster.nodes().name(id).clone(), NodeDetails::of(id, cluster)));
        let pods = Vec::from_iter(cluster.pod_ids().map(|id| ListedPod::new(id, profiles, cluster)));
        Self { pods: PodList { pods, total: 0 }, nodes: nodes.collect(), explanations: PodExplanations::default() }
    }

    /// Has these be the pods that wait. `cluster` may be from a later time than the rest.
    pub fn set_pending(&mut self, pending: &[(&Pod, Sym)], profiles: &[Sym], cluster: &ClusterState) {
        self.pods.pods.retain(|it| matches!(it.state, PodState::Placed | PodState::Terminating));
        self.pods.pods.extend(pending.iter().map(|(pod, message)| ListedPod::pending(pod, message, profiles, cluster)));
    }

    pub(super) fn sort(&mut self) {
        self.pods.pods.sort_unstable_by(|a, b| by_name(&a.pod, &b.pod));
        self.pods.total = self.pods.pods.len();
    }
}
