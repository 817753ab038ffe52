//! The plugins, each under its kube-scheduler name, and the registry.

mod api;
mod balanced_allocation;
mod built_in;
mod image_locality;
mod inert;
mod inter_pod_affinity;
mod node_affinity;
mod node_ports;
mod node_readable;
mod node_resources_fit;
mod node_unschedulable;
mod pod_topology_spread;
mod scored_resources;
mod sieve;
mod taint_toleration;
mod tight_pack;

pub(crate) use self::{
    api::{Descriptor, Feasible, Filter, LocalScore, POINT, Permit, Plugin, Score, Scorer, SetScore, Verdict, Wake},
    node_readable::NodeReadable,
    sieve::{Rejection, Sieve},
};

/// Every plugin that a config may name, in the order of the default `multiPoint` list.
pub(crate) const REGISTRY: &[Descriptor] = &[
    built_in::SCHEDULING_GATES,
    built_in::PRIORITY_SORT,
    node_unschedulable::PLUGIN,
    built_in::NODE_NAME,
    taint_toleration::PLUGIN,
    node_affinity::PLUGIN,
    node_ports::PLUGIN,
    node_resources_fit::PLUGIN,
    inert::VOLUME_RESTRICTIONS,
    inert::NODE_VOLUME_LIMITS,
    inert::VOLUME_BINDING,
    inert::VOLUME_ZONE,
    pod_topology_spread::PLUGIN,
    inter_pod_affinity::PLUGIN,
    inert::DYNAMIC_RESOURCES,
    inert::DEFAULT_PREEMPTION,
    balanced_allocation::PLUGIN,
    image_locality::PLUGIN,
    built_in::DEFAULT_BINDER,
    tight_pack::PLUGIN,
];
