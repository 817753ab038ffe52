//! Sums a pod's requests: containers, sidecars, init containers, pod-level requests, overhead and resizes.

use std::{cmp::max, ops::Add};

use super::{
    meta::ResourceList,
    pod::{Container, PodSpecJson, PodStatusJson},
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

/// The requests of a running container. During a resize, they are the maximum of the desired, actual and allocated
/// ones.
fn running_requests(container: &Container, status: &PodStatusJson) -> ResourceList {
    let mut statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
    let reported = statuses.find(|status| status.name == container.name);
    let Some((actual, granted)) = reported.and_then(|s| Some((s.resources.as_ref()?, &s.allocated_resources))) else {
        return container.resources.requests.clone();
    };
    let infeasible = status.conditions.iter().any(|c| c.r#type == "PodResizePending" && c.reason == "Infeasible");
    let mut requests = if infeasible { ResourceList::default() } else { container.resources.requests.clone() };
    requests.merge(actual.requests.0.iter().chain(&granted.0), max);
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
    running
}

pub(super) fn demand(spec: &PodSpecJson, status: &PodStatusJson) -> Demand {
    let settable =
        |name: &ResourceName| matches!(name, ResourceName::Cpu | ResourceName::Memory) || name.is_huge_pages();
    let pod_level: Vec<_> = spec.resources.requests.0.iter().filter(|(name, _)| settable(name)).cloned().collect();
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
