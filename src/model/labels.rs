//! Labels and label selectors.

use std::{fmt, sync::LazyLock};

use serde::{Deserialize, Deserializer, de};

use super::{Shared, Sym};

pub(crate) const HOSTNAME: &str = "kubernetes.io/hostname";
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";

/// Label pairs, sorted by key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Labels(Shared<Box<[(Sym, Sym)]>>);

impl Default for Labels {
    fn default() -> Self {
        static NONE: LazyLock<Labels> = LazyLock::new(|| Labels(Shared::default()));
        NONE.clone()
    }
}

impl Labels {
    pub fn get(&self, key: &Sym) -> Option<&Sym> {
        self.iter().find(|(k, _)| k == key).map(|(_, value)| value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Sym, Sym)> {
        self.0.iter()
    }
}

impl FromIterator<(Sym, Sym)> for Labels {
    fn from_iter<I: IntoIterator<Item = (Sym, Sym)>>(pairs: I) -> Self {
        let mut pairs: Box<[_]> = pairs.into_iter().collect();
        pairs.sort_unstable();
        Self(Shared::new(pairs))
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = Labels;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map of labels")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Labels, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose()).collect()
            }
        }
        deserializer.deserialize_map(Visitor)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
pub(crate) enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

/// One test of one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
pub(crate) struct Requirement {
    pub key: Sym,
    pub operator: Operator,
    #[serde(default)]
    pub values: Vec<Sym>,
}

impl Requirement {
    pub fn equals(key: &Sym, value: &Sym) -> Self {
        Self { key: key.clone(), operator: Operator::In, values: vec![value.clone()] }
    }

    /// Whether the label's value, or its absence, passes.
    pub fn accepts(&self, value: Option<&Sym>) -> bool {
        let listed = || value.is_some_and(|value| self.values.contains(value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.bound()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(value, bound)| value > bound),
            Operator::Lt => numbers().is_some_and(|(value, bound)| value < bound),
        }
    }

    fn bound(&self) -> Option<i64> {
        match &self.values[..] {
            [only] => only.parse().ok(),
            _ => None,
        }
    }

    /// Why Kubernetes could not parse this as a label requirement.
    pub fn defect(&self) -> Option<String> {
        use Operator::{DoesNotExist, Exists, Gt, In, Lt, NotIn};
        let operator = self.operator;
        match operator {
            _ if !Self::is_key(&self.key) => Some(format!("{:?} is not a valid label key", self.key)),
            In | NotIn if self.values.is_empty() => Some(format!("{operator:?} needs at least one value")),
            Exists | DoesNotExist if !self.values.is_empty() => Some(format!("{operator:?} takes no values")),
            Gt | Lt if self.bound().is_none() => Some(format!("{operator:?} needs exactly one whole number")),
            _ => (self.values.iter())
                .find(|value| !value.is_empty() && !is_name(value))
                .map(|value| format!("{value:?} is not a valid label value")),
        }
    }

    /// Whether `key` has the syntax of a label key: a name, after an optional DNS prefix and a slash.
    pub fn is_key(key: &str) -> bool {
        let dns_part = |part| is_word(part, |c| c.is_ascii_lowercase() || c.is_ascii_digit(), b"-");
        match key.split_once('/') {
            Some((prefix, name)) => prefix.len() <= 253 && prefix.split('.').all(dns_part) && is_name(name),
            None => is_name(key),
        }
    }
}

/// As `kubectl -l` takes it.
impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (key, values) = (&self.key, Vec::from_iter(self.values.iter().map(|value| &**value)).join(","));
        match (self.operator, self.values.len()) {
            (Operator::In, 1) => write!(f, "{key}={values}"),
            (Operator::NotIn, 1) => write!(f, "{key}!={values}"),
            (Operator::In, _) => write!(f, "{key} in ({values})"),
            (Operator::NotIn, _) => write!(f, "{key} notin ({values})"),
            (Operator::Exists, _) => write!(f, "{key}"),
            (Operator::DoesNotExist, _) => write!(f, "!{key}"),
            (Operator::Gt, _) => write!(f, "{key}>{values}"),
            (Operator::Lt, _) => write!(f, "{key}<{values}"),
        }
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// Letters, with `joiners` allowed only between them.
fn is_word(text: &str, letter: fn(&u8) -> bool, joiners: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(letter)
        && bytes.last().is_some_and(letter)
        && bytes.iter().all(|c| letter(c) || joiners.contains(c))
}

/// Requirements that must all hold. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Selector(pub Vec<Requirement>);

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.accepts(labels.get(&requirement.key)))
    }

    /// Whether an object with no labels matches.
    pub fn matches_unlabelled(&self) -> bool {
        self.0.iter().all(|requirement| requirement.accepts(None))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<&Labels> for Selector {
    fn from(labels: &Labels) -> Self {
        Self(labels.iter().map(|(key, value)| Requirement::equals(key, value)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::{Operator::*, *};

    fn requirement(operator: Operator, values: &[&str]) -> Requirement {
        Requirement { key: "k".into(), operator, values: values.iter().map(|&v| v.into()).collect() }
    }

    #[test]
    fn operators_treat_missing_and_non_numeric_labels_as_kubernetes_does() {
        for (operator, values, label, expected) in [
            (In, &["a", "b"][..], Some("b"), true),
            (In, &["a"], None, false),
            (NotIn, &["a"], None, true),
            (NotIn, &["a"], Some("a"), false),
            (Exists, &[], Some(""), true),
            (DoesNotExist, &[], Some(""), false),
            (Gt, &["9"], Some("10"), true),
            (Gt, &["9"], Some("9"), false),
            (Lt, &["9"], Some("8x"), false),
            (Lt, &["9"], None, false),
        ] {
            let accepted = requirement(operator, values).accepts(label.map(Sym::from).as_ref());
            assert_eq!(accepted, expected, "{label:?} {operator:?} {values:?}");
        }
    }

    #[test]
    fn finds_requirements_that_do_not_parse() {
        assert_eq!(requirement(In, &["a", ""]).defect(), None);
        for (operator, values) in [(In, &[][..]), (Exists, &["a"]), (Gt, &["a"]), (NotIn, &["a b"])] {
            assert!(requirement(operator, values).defect().is_some(), "{operator:?} {values:?}");
        }
        assert!(Requirement::is_key("topology.kubernetes.io/zone"));
        for key in ["", "/a", "a/", "a/b/c", "UP.io/a", "-a"] {
            assert!(!Requirement::is_key(key), "{key}");
        }
    }
}
