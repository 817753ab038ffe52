//! The objects that were read, from which each simulation starts.

use std::{cell::LazyCell, time::Duration};

use foldhash::{HashMap, HashSet};
use k8s_openapi::api::{core::v1::ConfigMap, policy::v1::PodDisruptionBudgetSpec};

use super::resource_claims::{claim_object, generate_claims};
use crate::{
    engine::HookCaller,
    framework::ClusterState,
    model::{DEFAULT_SCHEDULER, Load, Name, Node, Object, Pod, Sym},
    placement::Profile,
};

/// A pod, and what a simulation needs to know about where it came from.
#[derive(Clone)]
pub(crate) struct InputPod {
    /// It has every field that scheduling needs, even if it already has a node.
    pub pod: Pod,
    /// Its controller's kind and name.
    pub controller: Option<(Sym, Sym)>,
    /// It came from a cluster, not from a manifest.
    pub is_real: bool,
    /// A workload in the input would make it.
    pub is_made: bool,
    pub lifetime: Lifetime,
}

/// What is known of a pod's course, in seconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lifetime {
    pub created: Option<u64>,
    /// It is deleted then, whether or not it has run.
    pub deleted: Option<u64>,
    /// How long it runs once it has a node.
    pub duration: Option<u64>,
    /// How many more pods its Job runs in its place, one after another.
    pub successors: u64,
}

impl InputPod {
    /// Whether it comes from a manifest that leaves the choice of a scheduler open.
    pub fn names_no_scheduler(&self) -> bool {
        !self.is_real && self.pod.shape.scheduler_or_default() == DEFAULT_SCHEDULER
    }
}

#[derive(Default)]
pub(crate) struct LoadedCluster {
    /// Every object other than the pods.
    pub objects: Vec<Object>,
    pub pods: Vec<InputPod>,
    pub loads: HashMap<Sym, Load>,
    /// The specs of the disruption budgets that come from manifests, and so have no status.
    pub budget_specs: HashMap<Name, PodDisruptionBudgetSpec>,
    /// Calls the scoring hooks, if that is allowed.
    pub call_hook: Option<HookCaller>,
    /// The ConfigMaps that may hold an installed berth's config.
    pub config_maps: Vec<ConfigMap>,
    /// The time since 1970 at which the input is judged.
    pub wall_clock: Option<Duration>,
    /// Notes for the user about how the input was read.
    pub notes: Vec<String>,
}

impl LoadedCluster {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.objects.iter().filter_map(|object| if let Object::Node(node) = object { Some(node) } else { None })
    }

    /// Whether a disruption budget forbids evicting the pod now.
    pub(super) fn eviction_is_blocked(&self) -> impl Fn(&Pod) -> bool {
        // Most simulations never ask, and matching every budget against every pod is slow.
        let blocked = LazyCell::new(|| {
            let spent = self.budgets().into_iter().filter(|budget| budget.allowed == 0);
            spent.flat_map(|budget| budget.pods).map(|input_pod| &input_pod.pod.uid).collect::<HashSet<_>>()
        });
        move |pod| blocked.contains(&pod.uid)
    }

    /// The cluster as it stands.
    pub fn cache(&self, profiles: &[Profile]) -> ClusterState {
        let mut cache = ClusterState::default();
        Profile::configure(profiles, &mut cache);
        cache.edit(|cache| cache.epoch = self.wall_clock);
        self.objects.iter().for_each(|object| cache.restore(object.clone()));
        for InputPod { pod, is_real, .. } in &self.pods {
            let mut pod = pod.clone();
            if !is_real {
                generate_claims(&mut pod, &cache).into_iter().for_each(|claim| cache.restore(claim_object(claim)));
            }
            cache.restore(Object::Pod(pod));
            cache.take_changes();
        }
        cache.edit(|cache| cache.measure(&self.loads));
        cache.rebuild_ledger();
        cache
    }

    /// Drops the stale measurements. For each of the others, records the requests of the pods on its node.
    pub(super) fn drop_stale_loads(&mut self, now: i64) {
        let now = self.loads.values().map(|load| load.at).fold(now, i64::max);
        self.loads.retain(|_, load| load.at >= now - Load::MAX_AGE_SECONDS);
        self.loads.values_mut().for_each(|load| load.requested = Some([0; 2]));
        for InputPod { pod, .. } in &self.pods {
            let sums = pod.node.as_ref().and_then(|node| self.loads.get_mut(node)?.requested.as_mut());
            for (sum, name) in sums.into_iter().flatten().zip(&Load::RESOURCES) {
                *sum = sum.saturating_add(pod.shape.demand.requests.get(name));
            }
        }
    }
}
