//! The one decision: where some pods go, or why they wait.

use smallvec::{SmallVec, smallvec};

use super::{
    Advice, Diagnosis, Hints, PodSet, Profiles, Sale, Work,
    pod_set::{MemberKind, kind_of},
};
use crate::{
    cache::{NodeId, NodeSet, PodId},
    config::Point,
    framework::{Assignment, ClusterState},
    model::{Reason, Sym},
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
    /// It gets reserved room, since it will be gone in time or will give way.
    pub is_backfilled: bool,
}

/// The profiles and hints of one decision, and the work that it has done.
pub(crate) struct Placer<'a> {
    pub profiles: &'a mut dyn Profiles,
    hints: &'a dyn Hints,
    pub work: Work,
    /// A member that extenders were asked about may use only the nodes that they passed. Otherwise it may also use those
    /// that they were not asked about, as in a search for victims.
    pub(super) needs_advice: bool,
    /// The last search for an arrangement of a gang reached its limit.
    pub(super) has_given_up: bool,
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
        Self { profiles, hints, work: Work::default(), needs_advice: false, has_given_up: false }
    }

    fn place_pod(&mut self, id: PodId, cluster: &ClusterState, lap: &mut dyn FnMut(Point)) -> Decision {
        let pod = cluster.pod(id);
        if let Some(message) = pod.shape.unsupported.clone().or_else(|| cluster.defect_of_lone_pod(pod).map(Sym::from))
        {
            return Decision::Wait(Diagnosis::held(Reason::Unsupported, &message));
        }
        let mut feasible = self.profiles.of(pod).feasible(pod, cluster);
        lap(Point::Filter);
        let mut refusals = Vec::new();
        if let Some(advice) = self.hints.of(id).map(|hints| &hints.advice) {
            let passed = advice.passed(&feasible, cluster);
            if !passed.is_empty() {
                feasible = passed;
            } else if advice.covers(&feasible, cluster) {
                (refusals, feasible) = (advice.rejections(&feasible, cluster), NodeSet::default());
            }
        }
        let Some(node) = self.choose(id, &mut feasible, cluster.reserved_node(id), cluster) else {
            return Decision::Wait(self.profiles.of(pod).diagnose(pod, cluster, refusals));
        };
        let profile = self.profiles.of(pod);
        let sale = profile.sell(pod, node, &feasible, cluster);
        lap(Point::Score);
        let (assignment, is_backfilled) =
            (profile.assignment(pod, node, cluster), profile.would_be_backfilled(pod, node, cluster));
        Decision::Place(smallvec![Placement { pod: id, assignment, sale, is_backfilled }])
    }

    /// The nodes that pass the filters, among those `within` a set if one is given.
    pub fn feasible(&mut self, id: PodId, within: Option<&NodeSet>, cluster: &ClusterState) -> NodeSet {
        let pod = cluster.pod(id);
        let nodes =
            within.map_or_else(|| cluster.nodes().existing().clone(), |nodes| nodes.and(cluster.nodes().existing()));
        let feasible = self.profiles.of(pod).feasible_among(pod, nodes, cluster);
        self.work += Work::FILTERS;
        match self.advice(id) {
            Some(advice) if self.needs_advice => advice.passed(&feasible, cluster),
            Some(advice) => feasible.minus(&advice.refused(cluster)),
            None => feasible,
        }
    }

    pub(super) fn fits(&mut self, id: PodId, node: NodeId, cluster: &ClusterState) -> bool {
        !self.feasible(id, Some(&NodeSet::from_iter([node])), cluster).is_empty()
    }

    /// What extenders have said of a gang's member.
    pub(super) fn advice(&self, id: PodId) -> Option<&'a Advice> {
        self.hints.of(id).filter(|hints| hints.is_advised_member).map(|hints| &hints.advice)
    }

    /// Members of one kind can take each other's places. Extenders may have told each something else.
    pub(super) fn kind_of(&self, id: PodId, cluster: &ClusterState) -> MemberKind {
        let (shape, mounts, uid) = kind_of(cluster.pod(id));
        (shape, mounts, uid.or_else(|| self.advice(id).map(|_| cluster.pod(id).uid.clone())))
    }

    /// Whether trying the members one by one may miss a placement that exists.
    pub(super) fn may_need_search(&self, pods: &PodSet, cluster: &ClusterState) -> bool {
        pods.may_need_search(cluster) || pods.candidates().iter().skip(1).any(|id| self.advice(*id).is_some())
    }

    /// The nodes where extenders have refused evictions for a gang.
    pub fn vetoed_nodes(&self, pods: &PodSet) -> &'a [Sym] {
        self.hints.of(pods.leader()).map_or(&[], |hints| &hints.vetoed_nodes)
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
