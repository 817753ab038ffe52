//! The one decision: where some pods go, or why they wait.

use smallvec::{SmallVec, smallvec};

use super::{Diagnosis, Hints, PodSet, Profiles, Sale, Work};
use crate::{
    cache::{NodeId, NodeSet, PodId},
    config::Point,
    framework::{Assignment, ClusterState},
    model::Reason,
};

pub(crate) enum Decision {
    /// One for each pod that has to start. They hold in this order: a later one may count on an earlier one.
    Place(SmallVec<[Placement; 1]>),
    Wait(Diagnosis),
}

pub(crate) struct Placement {
    pub pod: PodId,
    pub assignment: Assignment,
    pub sale: Option<Sale>,
}

/// The profiles and hints of one decision, and the work that it has done.
pub(crate) struct Placer<'a> {
    pub profiles: &'a mut dyn Profiles,
    hints: &'a dyn Hints,
    pub work: Work,
}

/// Decides for a pod or a gang, as the cluster stands. It evicts nobody, and leaves the cluster as it found it.
///
/// `lap` is told when filtering and scoring end, for a caller that times them.
pub(crate) fn decide(
    cluster: &mut ClusterState,
    placer: &mut Placer,
    pods: &PodSet,
    lap: &mut dyn FnMut(Point),
) -> Decision {
    match &pods.gang {
        Some(key) => placer.place_gang(key, pods, cluster).map_or_else(Decision::Wait, Decision::Place),
        None => placer.place_pod(pods.leader(), cluster, lap),
    }
}

impl<'a> Placer<'a> {
    pub fn new(profiles: &'a mut dyn Profiles, hints: &'a dyn Hints) -> Self {
        Self { profiles, hints, work: Work::default() }
    }

    fn place_pod(&mut self, id: PodId, cluster: &ClusterState, lap: &mut dyn FnMut(Point)) -> Decision {
        let pod = cluster.pod(id);
        if let Some(message) = &pod.shape.unsupported {
            return Decision::Wait(Diagnosis::held(Reason::Unsupported, message));
        }
        let mut feasible = self.profiles.of(pod).feasible(pod, cluster);
        lap(Point::Filter);
        let mut refusals = Vec::new();
        if let Some(advice) = self.hints.of(id).map(|hints| &hints.advice) {
            let passed = advice.passed(&feasible, cluster);
            if !passed.is_empty() {
                feasible = passed;
            } else if let Some(of_all) = advice.refusals(&feasible, cluster) {
                (refusals, feasible) = (of_all, NodeSet::default());
            }
        }
        let Some(node) = self.choose(id, &mut feasible, cluster.reserved_node(id), cluster) else {
            return Decision::Wait(self.profiles.of(pod).diagnose(pod, cluster, &refusals));
        };
        let profile = self.profiles.of(pod);
        let sale = profile.sell(pod, node, &feasible, cluster);
        lap(Point::Score);
        Decision::Place(smallvec![Placement { pod: id, assignment: profile.assignment(pod, node, cluster), sale }])
    }

    /// The nodes that pass the filters, among those `within` a set if one is given.
    pub fn feasible(&mut self, id: PodId, within: Option<&NodeSet>, cluster: &ClusterState) -> NodeSet {
        let pod = cluster.pod(id);
        let mut feasible = self.profiles.of(pod).feasible(pod, cluster);
        within.into_iter().for_each(|nodes| feasible.intersect(nodes));
        self.work += Work::FILTERS;
        feasible
    }

    /// The node that was `reserved` for the pod, or else the best of those that are not being emptied and have not failed it before.
    ///
    /// It leaves in `feasible` the nodes that the choice was made from.
    pub fn choose(
        &mut self,
        id: PodId,
        feasible: &mut NodeSet,
        reserved: Option<NodeId>,
        cluster: &ClusterState,
    ) -> Option<NodeId> {
        let reserved = reserved.filter(|node| feasible.contains(*node));
        if reserved.is_some() || feasible.is_empty() {
            return reserved;
        }
        let emptying = cluster.emptying_nodes();
        if feasible.straddles(&emptying) {
            feasible.subtract(&emptying);
        }
        let (pod, hints) = (cluster.pod(id), self.hints.of(id));
        hints.into_iter().for_each(|hints| hints.avoid_failures(feasible, cluster));
        let (profile, bonus) = (self.profiles.of(pod), hints.map(|hints| hints.bonus(cluster)).unwrap_or_default());
        profile.prefer_racks_of_gang(pod, feasible, cluster);
        profile.prefer(pod, feasible, cluster);
        profile.choose(pod, feasible, cluster, &bonus, self.hints.seed())
    }

    /// Takes out the nodes that have failed the pod, unless they all have.
    pub(super) fn avoid_failures(&self, id: PodId, feasible: &mut NodeSet, cluster: &ClusterState) {
        self.hints.of(id).into_iter().for_each(|hints| hints.avoid_failures(feasible, cluster));
    }

    pub fn assignment(&mut self, id: PodId, node: NodeId, cluster: &ClusterState) -> Assignment {
        let pod = cluster.pod(id);
        self.work += Work::moves(1);
        self.profiles.of(pod).assignment(pod, node, cluster)
    }
}
