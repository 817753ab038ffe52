//! The filter that a profile without DynamicResources has in its place, so that no pod starts without its devices.

use crate::{
    cache::{Change, NodeId},
    framework::{ClusterState, Filter, FilterContext, Wake, WhatIf, wakes_when_freed},
    model::{Pod, Reason},
    plugins::node_resources_fit::{fit_of, shortage},
};

pub(crate) struct DevicePluginsOnly;

impl Filter for DevicePluginsOnly {
    fn pre_filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        if !pod.resource_claims().is_empty() {
            let message = "the pod has a resource claim, and its profile does not enable DynamicResources";
            return context.refuse_as(Reason::Unsupported, message);
        }
        for (name, ..) in pod.shape.demand.devices.iter().flat_map(|devices| &devices.extended) {
            let lacks_plugin = |id: &NodeId| cluster.nodes()[*id].node.reported().get(name) == 0;
            context.remove(&context.remaining().iter().filter(lacks_plugin).collect(), &shortage(name));
        }
    }

    fn filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        if let Some(mut what_if) = self.what_if(pod, cluster) {
            context.remove_objected(context.remaining().to_vec(), &mut *what_if);
        }
    }

    fn what_if<'a>(&self, pod: &'a Pod, cluster: &'a ClusterState) -> Option<Box<dyn WhatIf + 'a>> {
        let asked = pod.shape.demand.devices.as_ref()?.extended.iter();
        Some(fit_of(asked.map(|(name, amount, _)| (name, *amount)), cluster))
    }

    fn wakes(&self, pod: &Pod, change: &Change, cluster: &ClusterState) -> Wake {
        wakes_when_freed(self, pod, change, cluster)
    }
}
