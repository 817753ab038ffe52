//! The plugins, each under its kube-scheduler name, and the registry.

mod balanced_allocation;
mod built_in;
mod consolidation;
mod coscheduling;
mod daemon_set_room;
mod default_preemption;
mod dynamic_resources;
mod external_score;
mod image_locality;
mod inter_pod_affinity;
mod node_affinity;
mod node_auction;
mod node_declared_features;
mod node_formula;
mod node_ports;
mod node_readable;
mod node_resources_fit;
mod node_unschedulable;
mod node_volume_limits;
mod pod_topology_spread;
mod queues;
mod scored_resources;
mod taint_toleration;
mod tight_pack;
mod volume_binding;
mod volume_restrictions;
mod volume_zone;

pub(crate) use self::{
    coscheduling::{GANG_SCHEDULING, PLUGIN as COSCHEDULING},
    dynamic_resources::{DevicePluginsOnly, PLUGIN as DYNAMIC_RESOURCES},
    node_auction::SameRack,
    node_readable::NodeReadable,
};
use crate::framework::Descriptor;

/// Every plugin that a config may name, in the order of the default `multiPoint` list.
pub(crate) const BUILT_IN: &[Descriptor] = &[
    built_in::SCHEDULING_GATES,
    built_in::PRIORITY_SORT,
    node_unschedulable::PLUGIN,
    built_in::NODE_NAME,
    taint_toleration::PLUGIN,
    node_affinity::PLUGIN,
    node_ports::PLUGIN,
    node_resources_fit::PLUGIN,
    volume_restrictions::PLUGIN,
    node_volume_limits::PLUGIN,
    volume_binding::PLUGIN,
    volume_zone::PLUGIN,
    pod_topology_spread::PLUGIN,
    inter_pod_affinity::PLUGIN,
    dynamic_resources::PLUGIN,
    default_preemption::PLUGIN,
    balanced_allocation::PLUGIN,
    image_locality::PLUGIN,
    built_in::DEFAULT_BINDER,
    node_declared_features::PLUGIN,
    daemon_set_room::PLUGIN,
    coscheduling::PLUGIN,
    queues::PLUGIN,
    tight_pack::PLUGIN,
    node_formula::PLUGIN,
    external_score::PLUGIN,
    node_auction::PLUGIN,
    consolidation::PLUGIN,
    coscheduling::GANG_SCHEDULING,
    built_in::DEFERRED_POD_SCHEDULING,
    built_in::TOPOLOGY_PLACEMENT_GENERATOR,
    built_in::POD_GROUP_PODS_COUNT,
];
