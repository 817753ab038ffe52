//! Sums a pod's requests: containers, sidecars, init containers, pod-level requests, overhead, resizes, and what its
//! devices take of the node.

use std::{cmp::max, ops::Add};

use serde::Deserialize;

use super::{
    meta::ResourceList,
    pod::{Container, PodSpecJson, PodStatusJson, Requirements},
};
use crate::model::{Demand, Quantity, ResourceName, Resources};

/// What NodeResourcesFit scores for a container that names no amount.
const STAND_INS: [(ResourceName, Quantity); 2] =
    [(ResourceName::Cpu, Quantity::from_milli(100)), (ResourceName::Memory, Quantity::from_milli(1000 * (200 << 20)))];

impl ResourceList {
    fn names(&self, name: &ResourceName) -> bool {
        self.0.iter().any(|(own, _)| own == name)
    }

    fn merge<'a>(
        &mut self,
        other: impl IntoIterator<Item = &'a (ResourceName, Quantity)>,
        combine: fn(Quantity, Quantity) -> Quantity,
    ) {
        for (name, amount) in other {
            match self.0.iter_mut().find(|(own, _)| own == name) {
                Some((_, own)) => *own = combine(*own, *amount),
                None => self.0.push((name.clone(), *amount)),
            }
        }
    }
}

/// What one of a pod's resource claims takes of its node's own resources, such as CPU.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ClaimedResources {
    containers: Vec<serde::de::IgnoredAny>,
    /// Kubernetes 1.37 has the next two in its place.
    resources: ResourceList,
    mapping: Vec<MappedResource>,
    overhead: Vec<ClaimOverhead>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MappedResource {
    name: String,
    quantity: Quantity,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimOverhead {
    name: String,
    per_pod: Quantity,
    per_container: Quantity,
}

impl ClaimedResources {
    fn amounts(&self) -> Vec<(ResourceName, Quantity)> {
        let mapped = self.mapping.iter().map(|it| (&it.name, it.quantity));
        let overhead = self
            .overhead
            .iter()
            .map(|it| (&it.name, self.containers.iter().fold(it.per_pod, |sum, _| sum + it.per_container)));
        let named = mapped.chain(overhead).filter_map(|(name, amount)| Some((ResourceName::parse(name)?, amount)));
        named.chain(self.resources.0.iter().cloned()).collect()
    }
}

/// During a resize, requests are the maximum of the desired, the actual and the allocated ones. A resize that the node
/// has found infeasible will never happen.
fn resized_requests(
    desired: &Requirements,
    reported: Option<(&Requirements, &ResourceList)>,
    status: &PodStatusJson,
) -> ResourceList {
    let Some((actual, allocated)) = reported else { return desired.requests.clone() };
    let infeasible = status.conditions.iter().any(|c| c.r#type == "PodResizePending" && c.reason == "Infeasible");
    let mut requests = if infeasible { ResourceList::default() } else { desired.requests.clone() };
    requests.merge(actual.requests.0.iter().chain(&allocated.0), max);
    requests
}

fn running_requests(container: &Container, status: &PodStatusJson) -> ResourceList {
    let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
    let reported = statuses.find(|status| status.name == container.name);
    resized_requests(
        &container.resources,
        reported.and_then(|it| Some((it.resources.as_ref()?, &it.allocated_resources))),
        status,
    )
}

/// Only those that the spec sets at the pod's level, since the status also has the sums of the containers.
fn pod_level_requests(spec: &PodSpecJson, status: &PodStatusJson) -> Vec<(ResourceName, Quantity)> {
    if spec.resources.requests.0.is_empty() {
        return Vec::new();
    }
    let is_settable =
        |name: &ResourceName| matches!(name, ResourceName::Cpu | ResourceName::Memory) || name.is_huge_pages();
    let reported = status.resources.as_ref().map(|actual| (actual, &status.allocated_resources));
    let mut requests = resized_requests(&spec.resources, reported, status).0;
    requests.retain(|(name, _)| is_settable(name) && spec.resources.requests.names(name));
    requests
}

/// The most that the containers need at any one time.
fn containers_peak(spec: &PodSpecJson, status: &PodStatusJson, stand_ins: &[(ResourceName, Quantity)]) -> ResourceList {
    let pad = |mut requests: ResourceList| {
        requests.merge(stand_ins, |own, _| own);
        requests
    };
    let (mut running, mut peak) = (ResourceList::default(), ResourceList::default());
    for container in &spec.init_containers {
        if container.is_sidecar() {
            running.merge(&pad(running_requests(container, status)).0, Add::add);
        } else {
            let mut moment = pad(container.resources.requests.clone());
            moment.merge(&running.0, Add::add);
            peak.merge(&moment.0, max);
        }
    }
    for container in &spec.containers {
        running.merge(&pad(running_requests(container, status)).0, Add::add);
    }
    running.merge(&peak.0, max);
    for claim in &status.node_allocatable_resource_claim_statuses {
        running.merge(&claim.amounts(), Add::add);
    }
    running
}

pub(super) fn demand(spec: &PodSpecJson, status: &PodStatusJson) -> Demand {
    let pod_level = pod_level_requests(spec, status);
    let total = |stand_ins: &[_], pod_level: &[_]| {
        let mut total = containers_peak(spec, status, stand_ins);
        total.merge(pod_level, |_, pod_level| pod_level);
        total.merge(&spec.overhead.0, Add::add);
        total
    };
    let round = |list: ResourceList| Resources::from_iter(list.0);

    let requests = total(&[], &pod_level);
    let padded_containers = round(total(&STAND_INS, &[]));
    let padded = if pod_level.is_empty() {
        padded_containers.clone()
    } else {
        let lacking: Vec<_> = STAND_INS.into_iter().filter(|(name, _)| !requests.names(name)).collect();
        round(total(&lacking, &pod_level))
    };
    Demand { requests: round(requests), padded, padded_containers, devices: None }
}
