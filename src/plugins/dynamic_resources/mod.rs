//! DynamicResources: a node must have devices for the pod's resource claims, and for its extended resources that a class backs.

mod allocator;
mod disabled;
mod nearest_miss;
mod needs;
mod node_fit;
mod results;
mod search;

use std::{cell::RefCell, collections::BTreeMap, sync::Arc, time::Duration};

pub(crate) use self::disabled::DevicePluginsOnly;
use self::{
    allocator::DeviceAllocator,
    nearest_miss::DeviceTally,
    needs::{Needs, Obstacle, selector_error},
    node_fit::{Fit, Misfit, NodeFit, Preference},
    search::MAX_STEPS,
};
use crate::{
    cache::{Change, Cursor, Memo, NodeId, NodeSet},
    config::Point::{self, PostFilter, PreBind, PreEnqueue, PreFilter, Reserve},
    framework::{ClusterState, Descriptor, Filter, FilterContext, PluginParts, Wake, WhatIf},
    model::{DeviceDemand, ExtendedRequest, Pod, Reason, Shared},
};

pub(crate) const PLUGIN: Descriptor = Descriptor::new(
    "DynamicResources",
    &[PreEnqueue, PreFilter, Point::Filter, PostFilter, Reserve, PreBind],
    |args, _| {
        let [timeout, binding_timeout] = args.args(["filterTimeout", "bindingTimeout"])?;
        let binding_limit = binding_timeout.duration()?.unwrap_or(Duration::from_mins(10));
        binding_timeout.require(binding_limit >= Duration::from_secs(1), "must be at least 1s")?;
        if timeout.duration()?.is_some() {
            timeout.unused("berth bounds the search for devices by its steps, not by time");
        }
        Ok(PluginParts {
            allocator: Some(Arc::new(DeviceAllocator { timeout: binding_limit })),
            ..PluginParts::filter(DynamicResources::default())
        })
    },
)
.idle_at(&[Point::Score]);

/// Once the searches for one pod have taken this many steps, each further node gets only a few.
const STEPS_PER_POD: usize = 20 * MAX_STEPS;
const FEW_STEPS: usize = 500;

/// The nodes that can meet some needs, by how much a pod would like their devices.
#[derive(Default)]
struct FittingNodes {
    cursor: Cursor,
    by_preference: BTreeMap<Preference, NodeSet>,
}

#[derive(Default)]
struct DynamicResources {
    /// For pods none of whose claims is allocated.
    fitting: Memo<(Shared<DeviceDemand>, Shared<Vec<ExtendedRequest>>), FittingNodes>,
    /// For the last pod that has one allocated. That leaves it few nodes.
    of_last_pod: FittingNodes,
}

/// Judges one node after another, within the steps that one pod may take.
fn judge<'a>(fit: &RefCell<NodeFit<'a>>) -> impl FnMut(NodeId) -> Fit<'a> {
    let mut spent = 0;
    move |node| {
        let allowed = if spent < STEPS_PER_POD { MAX_STEPS } else { FEW_STEPS };
        let mut steps = allowed;
        let found = fit.borrow_mut().fit_on(node, &mut steps);
        spent += allowed - steps;
        found
    }
}

/// `None` for a pod that has no use for devices.
fn node_fit<'a>(pod: &'a Pod, cluster: &'a ClusterState) -> Option<Result<NodeFit<'a>, Obstacle>> {
    pod.shape.demand.devices.as_ref()?;
    Some(Needs::of(pod, cluster).map(|needs| NodeFit::new(pod, needs, cluster)))
}

impl DynamicResources {
    /// It is right at least for the nodes `among`.
    fn fitting(&mut self, fit: &RefCell<NodeFit>, among: &NodeSet, cluster: &ClusterState) -> &FittingNodes {
        let (pod, nodes) = (fit.borrow().pod, cluster.nodes());
        let record = |by_preference: &mut BTreeMap<Preference, NodeSet>, node, found: Option<Preference>| {
            by_preference.values_mut().for_each(|nodes| nodes.set(node, false));
            found.into_iter().for_each(|preference| by_preference.entry(preference).or_default().set(node, true));
        };
        // Two entries that name one claim are allocated once, and the key does not say that.
        let is_shared = |devices: &&Shared<DeviceDemand>| {
            let needs = &fit.borrow().needs;
            needs.allocated.is_empty() && needs.unallocated.len() == devices.claims.len()
        };
        let (key, mut judge) = (pod.shape.demand.devices.as_ref().filter(is_shared).cloned(), judge(fit));
        if let Some(devices) = key {
            let known = self.fitting.get_or(&(devices, pod.shape.extended_requests.clone()), FittingNodes::default);
            nodes.all_changes().catch_up(&mut known.cursor, |node| {
                record(&mut known.by_preference, node, nodes.get(node).and_then(|_| judge(node).ok()));
            });
            return known;
        }
        self.of_last_pod.by_preference.clear();
        among.iter().for_each(|node| record(&mut self.of_last_pod.by_preference, node, judge(node).ok()));
        &self.of_last_pod
    }
}

/// Gives the reason for each node that fails, and says which came nearest.
fn explain(fit: &RefCell<NodeFit>, failing: &NodeSet, cluster: &ClusterState, context: &mut FilterContext) {
    let (mut reasons, mut contested, mut nearest) = (BTreeMap::<String, NodeSet>::new(), NodeSet::default(), None);
    let mut judge = judge(fit);
    for node in failing.iter() {
        let misfit =
            judge(node).err().unwrap_or(Misfit::Short(search::Shortage { gave_up: true, ..Default::default() }));
        let (fit, name) = (fit.borrow(), cluster.nodes().name(node));
        reasons.entry(fit.reason(misfit, node)).or_default().set(node, true);
        contested.set(node, matches!(misfit, Misfit::Insufficient(_)));
        let Misfit::Short(shortage) = misfit else { continue };
        for request in &fit.short_request(shortage, node).1 {
            let tally = DeviceTally::new(request, node, cluster);
            contested.set(node, contested.contains(node) || (tally.has_enough_in_all() && !shortage.gave_up));
            let distance = (tally.distance(), name);
            if nearest.as_ref().is_none_or(|(best, _)| distance < *best) {
                nearest = Some((distance, format!("Nearest miss: node {name} {}.", tally.describe())));
            }
        }
    }
    reasons.iter().for_each(|(reason, nodes)| context.note(nodes, reason));
    context.contest(&contested);
    nearest.into_iter().for_each(|(_, sentence)| context.note_nearest_miss(sentence));
}

impl Filter for DynamicResources {
    fn pre_filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        let fit = match node_fit(pod, cluster) {
            None => return,
            Some(Err(Obstacle(reason, message))) => return context.refuse_as(reason, &message),
            Some(Ok(fit)) => fit,
        };
        // Such a pod finds no node anyway, so this is asked only for its reason.
        let mut claims = fit.needs.unallocated.iter().filter(|_| context.explains());
        if let Some(error) = claims.find_map(|claim| selector_error(claim, cluster)) {
            context.refuse_as(Reason::SchedulerError, &error);
        }
    }

    fn filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        let fit = match node_fit(pod, cluster) {
            None => return,
            Some(Err(Obstacle(reason, message))) => return context.refuse_as(reason, &message),
            Some(Ok(fit)) => RefCell::new(fit),
        };
        let mut passing = NodeSet::default();
        self.fitting(&fit, context.remaining(), cluster).by_preference.values().for_each(|nodes| passing.unite(nodes));
        if context.explains() {
            explain(&fit, &context.remaining().minus(&passing), cluster, context);
        }
        context.keep_noted(&passing);
    }

    fn prefer(&mut self, pod: &Pod, feasible: &mut NodeSet, cluster: &ClusterState) {
        let Some(Ok(fit)) = node_fit(pod, cluster) else { return };
        let fitting = self.fitting(&RefCell::new(fit), feasible, cluster);
        if let Some(best) = fitting.by_preference.values().find(|nodes| nodes.overlaps(feasible)) {
            feasible.intersect(best);
        }
    }

    fn what_if<'a>(&self, pod: &'a Pod, cluster: &'a ClusterState) -> Option<Box<dyn WhatIf + 'a>> {
        Some(Box::new(node_fit(pod, cluster)?.ok()?))
    }

    fn gaps(&self, pod: &Pod, node: NodeId, cluster: &ClusterState) -> Vec<String> {
        let Some(Ok(mut fit)) = node_fit(pod, cluster) else { return Vec::new() };
        let Err(Misfit::Short(shortage)) = fit.fit_on(node, &mut MAX_STEPS.clone()) else { return Vec::new() };
        fit.short_request(shortage, node)
            .1
            .iter()
            .map(|request| DeviceTally::new(request, node, cluster).describe())
            .collect()
    }

    /// A change to one of the pod's own claims wakes it without this.
    fn wakes(&self, pod: &Pod, change: &Change, cluster: &ClusterState) -> Wake {
        let node = match change {
            Change::Devices(None) => return Wake::Yes,
            Change::Devices(Some(node)) | Change::Node(node) => *node,
            Change::PodLeft(left, node) if left.shape.demand.devices.is_some() => *node,
            _ => return Wake::No,
        };
        match node_fit(pod, cluster) {
            _ if cluster.nodes().get(node).is_none() => Wake::No,
            // The pod stands for others like it, whose claims may be in another state.
            None | Some(Err(_)) => (!pod.has_unique_claims() || cluster.are_devices_down()).into(),
            // What a pod that has left still holds makes no room yet, but spares another pod its eviction.
            Some(Ok(mut fit)) => {
                fit.visit(node);
                fit.free_abandoned();
                fit.fit(&mut MAX_STEPS.clone()).is_ok().into()
            }
        }
    }
}
