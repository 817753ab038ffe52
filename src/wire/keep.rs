//! The parts of objects that are kept only for extenders and formulas.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::protobuf::schema::{self, Schema};
use crate::{
    config::Extender,
    engine::Input,
    model::{Extras, Kind, Labels, Object, RawObject, Sym},
};

/// A longer annotation counts as absent.
const MAX_ANNOTATION_BYTES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate switch")]
pub(crate) struct RetainedFields {
    // These are sent whole to extenders.
    waiting_pods: bool,
    placed_pods: bool,
    nodes: bool,
    pub extras: Extras,
    /// Whether the job objects of operators are watched.
    pub infers_gangs: bool,
}

pub(super) fn annotations(json: &str, is_wanted: impl Fn(&str) -> bool) -> Labels {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Part<'a> {
        #[serde(borrow)]
        metadata: Option<Box<Self>>,
        annotations: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    }
    let object: Part =
        json.contains("\"annotations\"").then(|| serde_json::from_str(json).ok()).flatten().unwrap_or_default();
    let all = object.metadata.into_iter().flat_map(|metadata| metadata.annotations);
    let kept = all.filter(|(key, value)| value.len() <= MAX_ANNOTATION_BYTES && is_wanted(key));
    kept.map(|(key, value)| (Sym::from(&*key), Sym::from(&*value))).collect()
}

/// For an object that is read before the config is known.
pub(crate) fn with_annotations(mut input: Input, json: &str) -> Input {
    match &mut input {
        Input::Apply(Object::Node(node)) => node.annotations = annotations(json, |_| true),
        Input::Apply(Object::Pod(pod)) => pod.annotations = annotations(json, |_| true),
        _ => {}
    }
    input
}

impl RetainedFields {
    pub fn new(extenders: &[Arc<Extender>], extras: Extras, infers_gangs: bool) -> Self {
        let mut keep = Self { extras, infers_gangs, ..Self::default() };
        for extender in extenders {
            let (sees_nodes, sees_victims) =
                (extender.filter.is_some() || extender.prioritize.is_some(), extender.preempt.is_some());
            keep.waiting_pods |= sees_nodes || sees_victims;
            keep.nodes |= sees_nodes && !extender.caches_nodes;
            keep.placed_pods |= sees_victims && !extender.caches_nodes;
        }
        keep
    }

    /// The protobuf fields that are enough for this kind, or `None` if it has to be read as JSON.
    pub fn schema(&self, kind: Kind) -> Option<Schema> {
        match kind {
            Kind::Pod if !self.waiting_pods => {
                Some(if self.extras.pod_annotations.is_empty() { schema::POD } else { schema::ANNOTATED_POD })
            }
            Kind::Node if !self.nodes => {
                Some(if self.extras.node_annotations.is_empty() { schema::NODE } else { schema::ANNOTATED_NODE })
            }
            _ => None,
        }
    }

    pub fn attach(&self, input: &mut Input, json: &str) {
        let (whole, is_sent, picked, keys) = match input {
            Input::Apply(Object::Node(node)) => {
                (&mut node.raw, self.nodes, &mut node.annotations, Some(&self.extras.node_annotations))
            }
            Input::Apply(Object::Pod(pod)) => {
                let (waits, keys) = (pod.node.is_none(), &self.extras.pod_annotations);
                (
                    &mut pod.raw,
                    self.placed_pods || (self.waiting_pods && waits),
                    &mut pod.annotations,
                    waits.then_some(keys),
                )
            }
            _ => return,
        };
        if is_sent {
            *whole = RawObject::new(json);
        }
        if let Some(keys) = keys.filter(|keys| !keys.is_empty()) {
            *picked = annotations(json, |key| keys.iter().any(|wanted| **wanted == *key));
        }
    }
}
