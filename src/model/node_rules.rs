//! What a pod asks of a node's labels, name and taints.

use super::{Node, Operator, Requirement, Selector, Sym, Taint, TaintEffect};

/// One term of a node affinity. A term with no requirement matches no node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeTerm {
    pub labels: Selector,
    /// Requirements on `metadata.name`.
    pub name: Vec<Requirement>,
}

impl NodeTerm {
    pub fn matches(&self, node: &Node) -> bool {
        !(self.labels.is_empty() && self.name.is_empty())
            && self.labels.matches(&node.labels)
            && self.name.iter().all(|requirement| requirement.accepts(Some(&node.name)))
    }
}

/// A `nodeSelector` and a required node affinity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct NodeRule {
    pub selector: Selector,
    /// One must match. `None` is no affinity; an empty list matches nothing.
    pub terms: Option<Vec<NodeTerm>>,
}

impl NodeRule {
    pub fn matches(&self, node: &Node) -> bool {
        self.selector.matches(&node.labels)
            && self.terms.as_ref().is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
    }

    pub fn is_empty(&self) -> bool {
        self.selector.is_empty() && self.terms.is_none()
    }

    /// The fewest requirements that a node would still have to meet.
    pub fn unmet<'a>(&'a self, node: &Node) -> Vec<&'a Requirement> {
        let on_labels = |selector: &'a Selector| selector.0.iter().filter(|r| !r.accepts(node.labels.get(&r.key)));
        let of_term = |term: &'a NodeTerm| {
            Vec::from_iter(on_labels(&term.labels).chain(term.name.iter().filter(|r| !r.accepts(Some(&node.name)))))
        };
        let usable = self.terms.iter().flatten().filter(|term| **term != NodeTerm::default());
        on_labels(&self.selector).chain(usable.map(of_term).min_by_key(Vec::len).unwrap_or_default()).collect()
    }

    /// The only nodes that can match, if every term names its node, as a DaemonSet's pods do.
    pub fn named_nodes(&self) -> Option<Vec<&Sym>> {
        let mut names = Vec::new();
        for term in self.terms.as_ref().filter(|terms| !terms.is_empty())? {
            let mut lists = term.name.iter().filter(|r| r.operator == Operator::In).map(|r| &r.values);
            let first = lists.next()?;
            names.extend(first.iter().filter(|name| lists.clone().all(|list| list.contains(name))));
        }
        Some(names)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct NodePreference {
    pub weight: i32,
    pub term: NodeTerm,
}

/// The values of a taint that a toleration covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ToleratedValues {
    Any,
    Equal(Sym),
    GreaterThan(i64),
    LessThan(i64),
}

impl ToleratedValues {
    /// `None` if it covers no value: the operator is unknown, or compares with something that is not a number.
    pub fn new(operator: &str, value: Sym) -> Option<Self> {
        match operator {
            "Exists" => Some(Self::Any),
            "" | "Equal" => Some(Self::Equal(value)),
            "Gt" => decimal_integer(&value).map(Self::GreaterThan),
            "Lt" => decimal_integer(&value).map(Self::LessThan),
            _ => None,
        }
    }

    fn include(&self, value: &Sym) -> bool {
        match self {
            Self::Any => true,
            Self::Equal(own) => own == value,
            Self::GreaterThan(bound) => decimal_integer(value).is_some_and(|number| number > *bound),
            Self::LessThan(bound) => decimal_integer(value).is_some_and(|number| number < *bound),
        }
    }
}

/// As in Kubernetes, a plus sign or a leading zero makes it no number.
fn decimal_integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

/// A toleration; `None` in a field stands for any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Toleration {
    pub key: Option<Sym>,
    pub values: ToleratedValues,
    pub effect: Option<TaintEffect>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Tolerations(pub Vec<Toleration>);

impl Tolerations {
    pub fn tolerate(&self, taint: &Taint) -> bool {
        self.0.iter().any(|toleration| {
            toleration.effect.is_none_or(|effect| effect == taint.effect)
                && toleration.key.as_ref().is_none_or(|key| *key == taint.key)
                && toleration.values.include(&taint.value)
        })
    }

    /// Whether they cover every taint that keeps pods off `node`.
    pub fn admit(&self, node: &Node) -> bool {
        (node.taints.iter()).all(|taint| taint.effect == TaintEffect::PreferNoSchedule || self.tolerate(taint))
    }
}
