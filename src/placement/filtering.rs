//! Which nodes can take a pod, why the others can't, and which changes could alter that.

use std::borrow::Cow;

use super::{
    Diagnosis, FilterSet, Profile,
    reservations::{Respected, respected},
};
use crate::{
    cache::{Change, NodeId, NodeSet, NodeState},
    framework::{ClusterState, Filter, FilterContext, Rejection, Wake},
    model::{Kind, Pod},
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

    fn run_filters(&mut self, pod: &Pod, nodes: NodeSet, cluster: &ClusterState, explain: bool) -> FilterContext {
        let mut context = FilterContext::new(nodes, explain);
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

    /// The nodes that pass every filter, and still would with the pods that room is reserved for there.
    pub fn feasible(&mut self, pod: &Pod, cluster: &ClusterState) -> NodeSet {
        self.feasible_among(pod, cluster.nodes().existing().clone(), cluster)
    }

    pub(super) fn feasible_among(&mut self, pod: &Pod, nodes: NodeSet, cluster: &ClusterState) -> NodeSet {
        let mut feasible = self.run_filters(pod, nodes, cluster, false).into_remaining();
        self.remove_reserved(pod, &mut feasible, cluster);
        feasible
    }

    /// Narrows the feasible nodes to those that the pod itself would rather have.
    pub(super) fn prefer(&mut self, pod: &Pod, feasible: &mut NodeSet, cluster: &ClusterState) {
        self.filters.iter_mut().for_each(|entry| entry.filter.prefer(pod, feasible, cluster));
    }

    /// The reasons, for a pod whose feasible nodes, if any, are ruled out by `others`, such as extenders.
    pub fn diagnose(&mut self, pod: &Pod, cluster: &ClusterState, others: Vec<Rejection>) -> Diagnosis {
        let context = self.run_filters(pod, cluster.nodes().existing().clone(), cluster, true);
        let passed = context.remaining().clone();
        let mut findings = context.into_findings();
        let (kept_out, filters) = match findings.refusal {
            None => self.explain_reserved(pod, &passed, &mut findings, cluster),
            Some(_) => Default::default(),
        };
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

    /// A kind that berth cannot watch, and without which the pod might be placed wrongly.
    pub fn outage_for(&self, pod: &Pod, cluster: &ClusterState) -> Option<Kind> {
        cluster.outages().find(|kind| self.filters.iter().any(|entry| entry.filter.needs(*kind, pod, cluster)))
    }

    /// Whether these filters would say the same of every pod with the same equivalence key.
    pub fn ignores_names(&self, rejected_by: FilterSet) -> bool {
        !self.rejecters(rejected_by).any(Filter::reads_names)
    }

    /// Whether the arrival of some pod could wake a pod that these filters rejected.
    pub fn watches_arrivals(&self, rejected_by: FilterSet) -> bool {
        rejected_by.contains(FilterSet::EXTENDERS) || self.rejecters(rejected_by).any(Filter::watches_arrivals)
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
