//! The evictions and moves that this process has made, for the page. They are stored nowhere.

use std::{collections::VecDeque, time::SystemTime};

use serde::Serialize;

use crate::{
    engine::{Call, Effect, NodeEvent, NodeEventKind, Note},
    model::Sym,
    report::{Evicted, Moved},
};

const KEPT: usize = 500;

#[derive(Clone, Serialize)]
struct Dated<T> {
    /// In seconds of Unix time.
    at: u64,
    #[serde(flatten)]
    what: T,
    why: Sym,
}

#[derive(Clone, Serialize)]
struct Latest<T> {
    /// The newest first.
    kept: VecDeque<Dated<T>>,
    total: usize,
}

impl<T> Default for Latest<T> {
    fn default() -> Self {
        Self { kept: VecDeque::new(), total: 0 }
    }
}

impl<T> Latest<T> {
    fn push(&mut self, what: T, why: Sym) {
        let at = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        self.kept.truncate(KEPT - 1);
        self.kept.push_front(Dated { at, what, why });
        self.total += 1;
    }
}

#[derive(Clone, Serialize)]
struct NodeStep {
    node: Sym,
    /// The reason of the node's event.
    step: String,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(in crate::live) struct RecentChanges {
    evictions: Latest<Evicted>,
    moves: Latest<Moved>,
    node_steps: Latest<NodeStep>,
    nodes_emptied: usize,
}

impl RecentChanges {
    pub fn record(&mut self, effect: &Effect) {
        match effect {
            Effect::Note(Note::Evicted { victim, node, by, cause, why }) => {
                let (pod, node, by) = (victim.to_string(), node.clone(), by.to_string());
                self.evictions.push(Evicted { pod, node, by, cause: cause.as_str(), seconds: None }, why.clone());
            }
            Effect::Note(Note::Moved { pod, from, to, .. }) => {
                self.moves.push(Moved { pod: pod.to_string(), from: from.clone(), to: to.clone() }, Sym::default());
            }
            Effect::Call(_, Call::NodeEvent(NodeEvent { node, kind, message, .. })) => {
                self.node_steps
                    .push(NodeStep { node: node.clone(), step: format!("{kind:?}") }, message.as_str().into());
                self.nodes_emptied += usize::from(*kind == NodeEventKind::Emptied);
            }
            _ => {}
        }
    }
}
