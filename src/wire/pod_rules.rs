//! A pod's affinities, tolerations and spread constraints as JSON.

use serde::Deserialize;

use super::meta::{LabelSelector, Metadata};
use crate::model::{
    AffinityKind, AffinityTerm, NodePreference, NodeRule, NodeTerm, Operator, PodMatch, Requirement, Selector, Shared,
    SpreadConstraint, Sym, TaintEffect, ToleratedValues, Toleration,
};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Affinity {
    #[serde(rename = "nodeAffinity")]
    node: Rules<NodeSelector, WeightedNodeTerm>,
    #[serde(rename = "podAffinity")]
    near: Rules<Vec<PodTerm>, WeightedPodTerm>,
    #[serde(rename = "podAntiAffinity")]
    away: Rules<Vec<PodTerm>, WeightedPodTerm>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rules<Required: Default, Preferred: Default> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<Required>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution")]
    preferred: Vec<Preferred>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeSelector {
    node_selector_terms: Option<Vec<NodeTermJson>>,
}

impl From<NodeSelector> for Vec<NodeTerm> {
    fn from(json: NodeSelector) -> Self {
        json.node_selector_terms.into_iter().flatten().map(Into::into).collect()
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTermJson {
    match_expressions: Vec<Requirement>,
    match_fields: Vec<Requirement>,
}

impl From<NodeTermJson> for NodeTerm {
    /// A term that does not parse becomes an empty one, which matches nothing.
    fn from(json: NodeTermJson) -> Self {
        let names_node = |r: &Requirement| {
            &*r.key == "metadata.name" && matches!(r.operator, Operator::In | Operator::NotIn) && r.values.len() == 1
        };
        if json.match_expressions.iter().all(|r| r.defect().is_none()) && json.match_fields.iter().all(names_node) {
            Self { labels: Selector(json.match_expressions), name: json.match_fields }
        } else {
            Self::default()
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WeightedNodeTerm {
    weight: i32,
    preference: NodeTermJson,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodTerm {
    label_selector: Option<LabelSelector>,
    namespaces: Vec<Sym>,
    namespace_selector: Option<LabelSelector>,
    topology_key: Sym,
}

impl PodTerm {
    fn compile(mut self, kind: AffinityKind, namespace: &Sym) -> Shared<AffinityTerm> {
        if self.namespaces.is_empty() && self.namespace_selector.is_none() {
            self.namespaces.push(namespace.clone());
        }
        let pods = PodMatch {
            namespaces: self.namespaces,
            namespace_selector: self.namespace_selector.map(Into::into),
            selector: self.label_selector.map(Into::into),
        };
        Shared::new(AffinityTerm { kind, topology_key: self.topology_key, pods })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WeightedPodTerm {
    weight: i32,
    pod_affinity_term: PodTerm,
}

impl Affinity {
    pub fn take_node_rules(&mut self, selector: Selector) -> (NodeRule, Vec<NodePreference>) {
        let Rules { required, preferred } = std::mem::take(&mut self.node);
        let terms = required.map(Into::into);
        let preference = |json: WeightedNodeTerm| NodePreference { weight: json.weight, term: json.preference.into() };
        (NodeRule { selector, terms }, preferred.into_iter().map(preference).collect())
    }

    pub fn take_pod_terms(&mut self, namespace: &Sym) -> Vec<Shared<AffinityTerm>> {
        let mut terms = Vec::new();
        for (rules, kind, sign) in
            [(&mut self.near, AffinityKind::Required, 1), (&mut self.away, AffinityKind::RequiredAnti, -1)]
        {
            let Rules { required, preferred } = std::mem::take(rules);
            terms.extend(required.into_iter().flatten().map(|term| term.compile(kind, namespace)));
            terms.extend(preferred.into_iter().map(|WeightedPodTerm { weight, pod_affinity_term }| {
                pod_affinity_term.compile(AffinityKind::Preferred(weight.saturating_mul(sign)), namespace)
            }));
        }
        terms
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TolerationJson {
    key: Sym,
    operator: String,
    value: Sym,
    effect: Option<TaintEffect>,
}

impl TolerationJson {
    pub fn unknown_operator(&self) -> Option<&str> {
        (!matches!(&*self.operator, "" | "Equal" | "Exists" | "Gt" | "Lt")).then_some(&self.operator)
    }

    /// `None` if it tolerates no taint.
    pub fn compile(self) -> Option<Toleration> {
        let values = ToleratedValues::new(&self.operator, self.value)?;
        Some(Toleration { key: Some(self.key).filter(|key| !key.is_empty()), values, effect: self.effect })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct SpreadJson {
    max_skew: i32,
    topology_key: Sym,
    when_unsatisfiable: WhenUnsatisfiable,
    label_selector: Option<LabelSelector>,
    min_domains: Option<i32>,
    node_affinity_policy: Option<NodeInclusionPolicy>,
    node_taints_policy: Option<NodeInclusionPolicy>,
    #[serde(default)]
    match_label_keys: Vec<Sym>,
}

#[derive(Deserialize, PartialEq)]
enum WhenUnsatisfiable {
    DoNotSchedule,
    ScheduleAnyway,
}

#[derive(Deserialize, PartialEq)]
enum NodeInclusionPolicy {
    Honor,
    Ignore,
}

impl SpreadJson {
    pub fn compile(self, pod: &Metadata) -> SpreadConstraint {
        let selector = self.label_selector.map(|selector| {
            let mut selector = Selector::from(selector);
            let own = |key| Some(Requirement::equals(key, pod.labels.get(key)?));
            selector.0.extend(self.match_label_keys.iter().filter_map(own));
            selector
        });
        SpreadConstraint {
            hard: self.when_unsatisfiable == WhenUnsatisfiable::DoNotSchedule,
            topology_key: self.topology_key,
            max_skew: self.max_skew.max(1),
            min_domains: self.min_domains.unwrap_or(1),
            honor_node_affinity: self.node_affinity_policy != Some(NodeInclusionPolicy::Ignore),
            honor_taints: self.node_taints_policy == Some(NodeInclusionPolicy::Honor),
            pods: SpreadConstraint::query(&pod.namespace, selector),
        }
    }
}
