//! What a pod asks about other pods: affinity and spreading.

use super::{Labels, Pod, Selector, Shared, Sym};

/// A choice of pods by namespace and labels.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodMatch {
    pub namespaces: Vec<Sym>,
    /// Chooses more namespaces by their labels.
    pub namespace_selector: Option<Selector>,
    /// `None` matches no pod.
    pub selector: Option<Selector>,
}

impl PodMatch {
    pub fn in_namespace(namespace: &Sym, selector: Option<Selector>) -> Self {
        Self { namespaces: vec![namespace.clone()], namespace_selector: None, selector }
    }

    /// `namespace_labels` are those of the pod's namespace, if it is known.
    pub fn matches(&self, pod: &Pod, namespace_labels: Option<&Labels>) -> bool {
        let chosen = |selector: &Selector| {
            namespace_labels.map_or_else(|| selector.matches_unlabelled(), |labels| selector.matches(labels))
        };
        (self.namespaces.contains(pod.namespace()) || self.namespace_selector.as_ref().is_some_and(chosen))
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
    }
}

/// The pods that a count covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PodQuery {
    pub all_of: Vec<PodMatch>,
    pub skip_terminating: bool,
}

impl PodQuery {
    pub fn matches(&self, pod: &Pod, namespace_labels: Option<&Labels>) -> bool {
        !(self.skip_terminating && pod.terminating)
            && self.all_of.iter().all(|choice| choice.matches(pod, namespace_labels))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum AffinityKind {
    Required,
    RequiredAnti,
    /// The weight is negative for anti-affinity.
    Preferred(i32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct AffinityTerm {
    pub kind: AffinityKind,
    pub topology_key: Sym,
    pub pods: PodMatch,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SpreadConstraint {
    /// `DoNotSchedule`, as opposed to `ScheduleAnyway`.
    pub hard: bool,
    pub topology_key: Sym,
    pub max_skew: i32,
    pub min_domains: i32,
    pub honor_node_affinity: bool,
    pub honor_taints: bool,
    pub pods: Shared<PodQuery>,
}

impl SpreadConstraint {
    /// The pods that a constraint counts: those that `selector` chooses in `namespace`, unless terminating.
    pub fn query(namespace: &Sym, selector: Option<Selector>) -> Shared<PodQuery> {
        // kube-scheduler counts no pod for an empty selector.
        let selector = selector.filter(|selector| !selector.is_empty());
        Shared::new(PodQuery { all_of: vec![PodMatch::in_namespace(namespace, selector)], skip_terminating: true })
    }
}
