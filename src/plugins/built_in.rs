//! Plugins that are a line of logic, or whose work is part of the engine.

use crate::{
    config::{Field, Point, Result, Settings},
    framework::{Descriptor, PluginParts},
};

/// For a plugin that takes no arguments; kube-scheduler accepts any and ignores them.
#[expect(clippy::unnecessary_wraps, reason = "it ends a plugin's `build`")]
pub(super) fn no_args(args: &Field, plugin: PluginParts) -> Result<PluginParts> {
    args.unused("this plugin takes no arguments");
    Ok(plugin)
}

fn nothing(args: &Field, _: &Settings) -> Result<PluginParts> {
    no_args(args, PluginParts::default())
}

pub(super) const SCHEDULING_GATES: Descriptor = Descriptor::new("SchedulingGates", &[Point::PreEnqueue], |args, _| {
    no_args(args, PluginParts { gate: Some(|pod| pod.gated), ..PluginParts::default() })
});

/// The order of the one queue.
pub(super) const PRIORITY_SORT: Descriptor = Descriptor::new("PrioritySort", &[Point::QueueSort], nothing);

/// A pod that names a node is already bound, so this passes every pod that reaches it.
pub(super) const NODE_NAME: Descriptor =
    Descriptor::new("NodeName", &[Point::Filter], nothing).idle_at(&[Point::PreFilter]);

/// The engine's bind queue.
pub(super) const DEFAULT_BINDER: Descriptor = Descriptor::new("DefaultBinder", &[Point::Bind], nothing);

/// In kube-scheduler it preempts for the deferred resize of a running pod, which berth does not do.
pub(super) const DEFERRED_POD_SCHEDULING: Descriptor = Descriptor::new("DeferredPodScheduling", &[], nothing)
    .idle_at(&[Point::PreFilter, Point::Filter, Point::Permit, Point::Bind])
    .off_by_default();

/// Coscheduling keeps a gang within the topology of its PodGroup, with or without these two.
pub(super) const TOPOLOGY_PLACEMENT_GENERATOR: Descriptor =
    Descriptor::new("TopologyPlacementGenerator", &[], nothing).off_by_default();
pub(super) const POD_GROUP_PODS_COUNT: Descriptor = Descriptor::new("PodGroupPodsCount", &[], nothing).off_by_default();
