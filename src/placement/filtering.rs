//! Which nodes can take a pod, why the others can't, and which changes could alter that.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::{
    Diagnosis, FilterSet, Profile,
    reservations::{Respected, plainly_nominated, respected},
};
use crate::{
    cache::{Change, NodeId, NodeSet, NodeState},
    framework::{ClusterState, Filter, FilterContext, Rejection, Wake},
    model::{Kind, Pod, PodMatch, ResourceName},
};

pub(super) struct FilterEntry {
    pub filter: Box<dyn Filter>,
    pub pre_filters: bool,
    pub filters: bool,
}

impl Profile {
    pub(super) fn pre_filter(&mut self, pod: &Pod, cluster: &ClusterState, context: &mut FilterContext) {
        for (index, entry) in self.filters.iter_mut().enumerate().filter(|(_, entry)| entry.pre_filters) {
            context.enter(index);
            entry.filter.pre_filter(pod, cluster, context);
        }
    }

    fn run_filters(&mut self, pod: &Pod, mut context: FilterContext, cluster: &ClusterState) -> FilterContext {
        self.pre_filter(pod, cluster, &mut context);
        for (index, entry) in self.filters.iter_mut().enumerate().filter(|(_, entry)| entry.filters) {
            if context.remaining().is_empty() {
                break;
            }
            context.enter(index);
            entry.filter.filter(pod, cluster, &mut context);
        }
        context
    }

    /// For a plain pod, the filters see to most nominations, and this also returns the nodes where they have.
    fn run_filters_with_nominees(
        &mut self,
        pod: &Pod,
        mut context: FilterContext,
        cluster: &ClusterState,
    ) -> (FilterContext, Option<NodeSet>) {
        if !self.is_plain_beside_reservations(pod, cluster) {
            return (self.run_filters(pod, context, cluster), None);
        }
        context.nominated = plainly_nominated(pod, context.remaining(), cluster);
        let mut context = self.run_filters(pod, context, cluster);
        let nominated = std::mem::take(&mut context.nominated);
        (context, Some(nominated))
    }

    /// The nodes that pass every filter, and still would with the pods that room is reserved for there.
    pub fn feasible(&mut self, pod: &Pod, cluster: &ClusterState) -> NodeSet {
        self.feasible_among(pod, cluster.nodes().existing().clone(), cluster)
    }

    pub fn is_feasible(&mut self, pod: &Pod, node: NodeId, cluster: &ClusterState) -> bool {
        !self.feasible_among(pod, NodeSet::from_iter([node]).and(cluster.nodes().existing()), cluster).is_empty()
    }

    pub(super) fn feasible_among(&mut self, pod: &Pod, nodes: NodeSet, cluster: &ClusterState) -> NodeSet {
        let (context, nominated) = self.run_filters_with_nominees(pod, FilterContext::new(nodes, false), cluster);
        let mut feasible = context.into_remaining();
        self.remove_reserved(pod, &mut feasible, nominated.as_ref(), cluster);
        feasible
    }

    /// Narrows the feasible nodes to those that the pod itself would rather have.
    pub(super) fn prefer(&mut self, pod: &Pod, feasible: &mut NodeSet, cluster: &ClusterState) {
        self.filters.iter_mut().for_each(|entry| entry.filter.prefer(pod, feasible, cluster));
    }

    /// The reasons, for a pod whose feasible nodes, if any, are ruled out by `others`, such as extenders.
    pub fn diagnose(&mut self, pod: &Pod, cluster: &ClusterState, others: Vec<Rejection>) -> Diagnosis {
        let context = FilterContext::new(cluster.nodes().existing().clone(), true);
        let (context, nominated) = self.run_filters_with_nominees(pod, context, cluster);
        let (nominated, passed) = (nominated.unwrap_or_default(), context.remaining().clone());
        let mut findings = context.into_findings();
        let (mut kept_out, filters) = match findings.refusal {
            None => self.explain_reserved(pod, &passed, &nominated, &mut findings, cluster),
            Some(_) => Default::default(),
        };
        if !nominated.is_empty() {
            let without_nominees = self.run_filters(pod, FilterContext::new(nominated.minus(&passed), false), cluster);
            self.name_nominees(pod, without_nominees.remaining(), &mut kept_out, cluster);
        }
        findings.rejections.extend(others);
        let mut diagnosis = Diagnosis::new(findings, cluster.nodes().existing().len());
        diagnosis.rejected_by.unite(filters);
        (diagnosis.retry_at, diagnosis.awaits_daemon_room) = (kept_out.lapses_at, kept_out.lapses_at.is_some());
        diagnosis.is_kept_out_by_move = kept_out.by_move;
        if let Some(sentence) = kept_out.sentence() {
            diagnosis.message = format!("{} {sentence}", diagnosis.message).into();
        }
        diagnosis
    }

    fn rejecters(&self, set: FilterSet) -> impl Iterator<Item = &dyn Filter> {
        let members = self.filters.iter().enumerate().filter(move |(index, _)| set.contains(*index));
        members.map(|(_, entry)| &*entry.filter)
    }

    /// Whether the node, were it in this state, might take the pod beside its reservations.
    pub fn admits(&self, pod: &Pod, id: NodeId, mut node: Cow<NodeState>, cluster: &ClusterState) -> bool {
        // The pod stands for all those like it, so its own reservation counts too.
        for reservation in respected(pod, id, self.daemon_hold, cluster).filter(Respected::counts_in_evictions) {
            node.to_mut().charge(&reservation.pod.shape, 1);
        }
        self.filters.iter().all(|entry| !entry.filters || entry.filter.admits(pod, &node))
    }

    /// Those of the pod's requests that a node must have free. The filters may leave others to an extender, or to nobody.
    pub fn required_free(&self, pod: &Pod) -> SmallVec<[(ResourceName, i64); 4]> {
        let is_required = |name| self.filters.iter().any(|entry| entry.filters && entry.filter.requires_free(name));
        let requests = pod.shape.demand.plain_requests().filter(|(name, _)| is_required(*name));
        requests.map(|(name, amount)| (name.clone(), amount)).collect()
    }

    /// A kind that berth cannot watch, and without which the pod might be placed wrongly.
    pub fn outage_for(&self, pod: &Pod, cluster: &ClusterState) -> Option<Kind> {
        cluster.outages().find(|kind| self.filters.iter().any(|entry| entry.filter.needs(*kind, pod, cluster)))
    }

    /// Whether these filters would say the same of every pod with the same equivalence key.
    pub fn ignores_names(&self, rejected_by: FilterSet) -> bool {
        !self.rejecters(rejected_by).any(Filter::reads_names)
    }

    /// The pods whose arrival could wake a pod that these filters rejected.
    pub fn awaited_arrivals(&self, pod: &Pod, rejected_by: FilterSet) -> Vec<PodMatch> {
        if rejected_by.contains(FilterSet::EXTENDERS) {
            return vec![PodMatch::any()];
        }
        self.rejecters(rejected_by).flat_map(|filter| filter.awaited_arrivals(pod)).collect()
    }

    /// Whether `change` may let in a pod that these filters rejected.
    pub fn wakes(&self, pod: &Pod, rejected_by: FilterSet, change: &Change, cluster: &ClusterState) -> bool {
        let admitted =
            |id| cluster.nodes().get(id).is_some_and(|node| self.admits(pod, id, Cow::Borrowed(node), cluster));
        match change {
            Change::Reserved(_) | Change::Shares | Change::PodTerms(_) => false,
            Change::Queues | Change::WatchRestored => true,
            _ if rejected_by.contains(FilterSet::EXTENDERS) => true,
            _ if rejected_by == FilterSet::default() => matches!(change, Change::Node(_)),
            // The pod may now be refused for another reason, and may preempt.
            Change::Released(_) if rejected_by.contains(FilterSet::RESERVATIONS) => true,
            Change::Released(id) if admitted(*id) => true,
            _ => self.rejecters(rejected_by).any(|filter| match filter.wakes(pod, change, cluster) {
                Wake::No => false,
                Wake::Yes => true,
                Wake::IfAdmitted(id) => admitted(id),
            }),
        }
    }
}
