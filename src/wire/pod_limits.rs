//! Limits on the size of one pod's spec. Pods are placed one at a time, so a huge spec would delay all the others.

use std::collections::BTreeSet;

use super::{Defect, pod::PodSpecJson};
use crate::model::{NodeTerm, PodMatch, Selector, Shape};

const MAX_RULES: usize = 512;
const MAX_HOST_PORTS: usize = 4096;
const MAX_RESOURCES: usize = 256;
pub(super) const MAX_CLAIMS: usize = 64;

/// Says which limit a pending pod exceeds.
pub(super) fn excess(shape: &Shape) -> Option<String> {
    let of_nodes = |term: &NodeTerm| 1 + term.labels.0.len() + term.name.len();
    let of_pods = |pods: &PodMatch| {
        1 + pods.selector.iter().chain(&pods.namespace_selector).map(|Selector(all)| all.len()).sum::<usize>()
    };
    let node_terms = shape.node_rule.terms.iter().flatten().chain(shape.node_preferences.iter().map(|it| &it.term));
    let pod_terms = shape.affinity.iter().map(|it| &it.pods).chain(shape.spread.iter().flat_map(|it| &it.pods.all_of));
    let rules =
        shape.node_rule.selector.0.len() + node_terms.map(of_nodes).chain(pod_terms.map(of_pods)).sum::<usize>();
    let counts = [
        (rules, MAX_RULES, "terms and requirements in its placement rules"),
        (shape.ports.len(), MAX_HOST_PORTS, "host ports"),
    ];
    let (count, limit, what) = counts.into_iter().find(|(count, limit, _)| count > limit)?;
    Some(format!("the pod has {count} {what}, more than the limit of {limit}"))
}

/// This holds for a bound pod too, since even summing its requests would take too long.
pub(super) fn check_resources(spec: &PodSpecJson) -> Result<(), Defect> {
    let containers = spec.containers.iter().chain(&spec.init_containers);
    let names = containers
        .flat_map(|container| &container.resources.requests.0)
        .chain(&spec.resources.requests.0)
        .map(|(name, _)| name);
    if names.clone().nth(MAX_RESOURCES).is_some() && BTreeSet::from_iter(names).len() > MAX_RESOURCES {
        let path = format!("requests, of over {MAX_RESOURCES} kinds of resource");
        return Err(Defect { path, cause: "that is more than the limit".into() });
    }
    Ok(())
}
