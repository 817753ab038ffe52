//! Which nodes can take a pod, why the others can't, and which changes could alter that.

use std::{borrow::Cow, collections::BTreeMap};

use super::{Diagnosis, FilterSet, Profile};
use crate::{
    cache::{Cache, Change, NodeId, NodeSet, NodeState},
    model::{Pod, Sym},
    plugins::{Filter, FilterContext, Rejection, Wake},
};

pub(super) struct FilterEntry {
    pub filter: Box<dyn Filter>,
    pub pre_filters: bool,
    pub filters: bool,
}

impl Profile {
    pub(super) fn pre_filter(&mut self, pod: &Pod, cache: &Cache, context: &mut FilterContext) {
        for (index, entry) in self.filters.iter_mut().enumerate().filter(|(_, entry)| entry.pre_filters) {
            context.enter(index);
            entry.filter.pre_filter(pod, cache, context);
        }
    }

    fn run_filters(&mut self, pod: &Pod, cache: &Cache, explain: bool) -> FilterContext {
        let mut context = FilterContext::new(cache.nodes().existing().clone(), explain);
        self.pre_filter(pod, cache, &mut context);
        for (index, entry) in self.filters.iter_mut().enumerate().filter(|(_, entry)| entry.filters) {
            if context.remaining().is_empty() {
                break;
            }
            context.enter(index);
            entry.filter.filter(pod, cache, &mut context);
        }
        context
    }

    /// Why those of `nodes` that have nominees would not take the pod once the nominees were there.
    fn promised(&mut self, pod: &Pod, nodes: &NodeSet, cache: &Cache) -> Vec<Rejection> {
        let has_nominees = |id: &NodeId| nodes.contains(*id) && cache.nominees_ahead_of(pod, *id).next().is_some();
        let nodes: NodeSet = cache.nominated_nodes().filter(has_nominees).collect();
        if nodes.is_empty() {
            return Vec::new();
        }
        let mut simulation = self.simulation(pod, &nodes, cache);
        let mut found = BTreeMap::<(usize, String), NodeSet>::new();
        for node in nodes.iter() {
            simulation.visit(node);
            simulation.object(&mut |filter, reason| found.entry((filter, reason.into())).or_default().set(node, true));
        }
        found.into_iter().map(|((filter, reason), nodes)| Rejection { filter, reason, nodes }).collect()
    }

    /// The nodes that pass every filter, and would with the pods that are nominated to them.
    pub fn feasible(&mut self, pod: &Pod, cache: &Cache) -> NodeSet {
        let mut feasible = self.run_filters(pod, cache, false).into_remaining();
        self.promised(pod, &feasible, cache).iter().for_each(|rejection| feasible.subtract(&rejection.nodes));
        feasible
    }

    /// The reasons, for a pod whose feasible nodes, if any, the extenders have turned down with `vetoes`.
    pub fn diagnose(&mut self, pod: &Pod, cache: &Cache, vetoes: &[(Sym, NodeSet)]) -> Diagnosis {
        let (nodes, context) = (cache.nodes().existing(), self.run_filters(pod, cache, true));
        let passed = context.remaining().clone();
        let mut findings = context.into_findings();
        if findings.refusal.is_none() {
            // Where there are nominees, the reasons are those with the nominees present.
            let promised = self.promised(pod, nodes, cache);
            for Rejection { nodes, .. } in &promised {
                findings.rejections.iter_mut().for_each(|rejection| rejection.nodes.subtract(nodes));
                findings.contested.unite(&passed.and(nodes));
            }
            findings.rejections.extend(promised);
        }
        let veto = |(reason, nodes): &(Sym, NodeSet)| Rejection {
            filter: FilterSet::EXTENDERS,
            reason: reason.to_string(),
            nodes: nodes.clone(),
        };
        findings.rejections.extend(vetoes.iter().map(veto));
        Diagnosis::new(findings, nodes.len())
    }

    fn rejecters(&self, set: FilterSet) -> impl Iterator<Item = &dyn Filter> {
        let members = self.filters.iter().enumerate().filter(move |(index, _)| set.contains(*index));
        members.map(|(_, entry)| &*entry.filter)
    }

    /// Whether the node, were it in this state, might take the pod once its nominees were there.
    pub(super) fn admits_beside_nominees(
        &self,
        pod: &Pod,
        id: NodeId,
        mut node: Cow<NodeState>,
        cache: &Cache,
    ) -> bool {
        // The pod stands for all those like it, so it counts too if it is one of them.
        cache.nominees_not_behind(pod, id).for_each(|nominee| node.to_mut().charge(&nominee.shape, 1));
        self.filters.iter().all(|entry| !entry.filters || entry.filter.admits(pod, &node))
    }

    /// Whether these filters would say the same of every pod of the same likeness.
    pub fn is_impersonal(&self, rejected_by: FilterSet) -> bool {
        !self.rejecters(rejected_by).any(Filter::reads_names)
    }

    /// Whether the arrival of some pod could wake a pod that these filters rejected.
    pub fn watches_arrivals(&self, rejected_by: FilterSet) -> bool {
        rejected_by.contains(FilterSet::EXTENDERS) || self.rejecters(rejected_by).any(Filter::watches_arrivals)
    }

    /// Whether `change` may let in a pod that these filters rejected, if need be by preemption.
    pub fn wakes(&self, pod: &Pod, rejected_by: FilterSet, change: &Change, cache: &Cache) -> bool {
        let admitted = |id| {
            cache.nodes().get(id).is_some_and(|node| self.admits_beside_nominees(pod, id, Cow::Borrowed(node), cache))
        };
        match change {
            Change::Reserved(_) | Change::Shares => false,
            Change::Queues => true,
            _ if rejected_by.contains(FilterSet::EXTENDERS) => true,
            _ if rejected_by == FilterSet::default() => matches!(change, Change::Node(_)),
            Change::Released(id) if admitted(*id) => true,
            _ if !rejected_by.contains(FilterSet::NOMINATED) && self.may_open_preemption(pod, change, cache) => true,
            _ => self.rejecters(rejected_by).any(|filter| match filter.wakes(pod, change, cache) {
                Wake::No => false,
                Wake::Yes => true,
                Wake::IfAdmitted(id) => admitted(id),
            }),
        }
    }
}
