//! What a formula can read of a pod and a node.

use crate::{
    cache::NodeState,
    model::{Extras, Labels, NodePreference, Pod, ResourceName, Shared, Sym},
};

/// A numeric input. Amounts are in cores, bytes or units.
#[derive(Clone, PartialEq)]
pub(super) enum NumericInput {
    Allocatable(ResourceName),
    Free(ResourceName),
    Usage(ResourceName),
    Pods,
    Measured,
    Requests(ResourceName),
    Priority,
    Preference,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Strings {
    NodeLabels,
    NodeAnnotations,
    PodLabels,
    PodAnnotations,
}

impl NumericInput {
    pub fn of(&self, pod: &Pod, node: &NodeState) -> f64 {
        let amount = |name: &ResourceName, amount: i64| amount as f64 / name.unit() as f64;
        match self {
            Self::Allocatable(name) => amount(name, node.room.level(name).allocatable),
            Self::Free(name) => amount(name, node.room.level(name).free()),
            Self::Usage(name) => amount(name, node.usage(name)),
            Self::Requests(name) => amount(name, pod.shape.demand.takes(name)),
            Self::Pods => node.pods.len() as f64,
            Self::Measured => node.load.is_some().into(),
            Self::Priority => pod.priority().into(),
            Self::Preference => {
                let (all, weight) = (|| pod.shape.node_preferences.iter(), |it: &NodePreference| f64::from(it.weight));
                let met: f64 = all().filter(|it| it.term.matches(&node.node)).map(weight).sum();
                met / all().map(weight).sum::<f64>().max(1.0)
            }
        }
    }
}

impl Strings {
    pub fn of<'a>(self, pod: &'a Pod, node: &'a NodeState) -> &'a Labels {
        match self {
            Self::NodeLabels => &node.node.labels,
            Self::NodeAnnotations => &node.node.annotations,
            Self::PodLabels => &pod.labels,
            Self::PodAnnotations => &pod.annotations,
        }
    }
}

/// The inputs that one formula uses.
#[derive(Default)]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub(super) struct UsedInputs {
    pub extras: Extras,
    /// Whether any of it changes as pods come and go.
    pub room: bool,
    pub namespace: bool,
    labels: Vec<Sym>,
    requests: Vec<ResourceName>,
    priority: bool,
    preferences: bool,
}

/// The values that one formula reads from one pod.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct View {
    texts: Vec<Option<Sym>>,
    numbers: Vec<i64>,
    preferences: Option<Shared<Vec<NodePreference>>>,
}

impl UsedInputs {
    pub fn note_numeric_input(&mut self, figure: &NumericInput) {
        match figure {
            NumericInput::Allocatable(_) => {}
            NumericInput::Free(_) | NumericInput::Pods => self.room = true,
            NumericInput::Usage(_) | NumericInput::Measured => (self.room, self.extras.load) = (true, true),
            NumericInput::Requests(name) => self.requests.push(name.clone()),
            NumericInput::Priority => self.priority = true,
            NumericInput::Preference => self.preferences = true,
        }
    }

    pub fn note_key(&mut self, strings: Strings, key: Sym) {
        match strings {
            Strings::NodeLabels => {}
            Strings::NodeAnnotations => _ = self.extras.node_annotations.insert(key),
            Strings::PodLabels => self.labels.push(key),
            Strings::PodAnnotations => _ = self.extras.pod_annotations.insert(key),
        }
    }

    pub fn view(&self, pod: &Pod) -> View {
        let labels = self.labels.iter().map(|key| pod.labels.get(key));
        let annotations = self.extras.pod_annotations.iter().map(|key| pod.annotations.get(key));
        let texts = labels.chain(annotations).chain(self.namespace.then(|| Some(pod.namespace())));
        let requests = self.requests.iter().map(|name| pod.shape.demand.takes(name));
        View {
            texts: texts.map(Option::<&Sym>::cloned).collect(),
            numbers: requests.chain(self.priority.then(|| pod.priority().into())).collect(),
            preferences: self.preferences.then(|| pod.shape.node_preferences.clone()),
        }
    }
}
