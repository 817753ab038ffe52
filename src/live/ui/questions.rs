//! What the page asks, and how the engine's thread answers.

use std::time::{Duration, Instant};

use serde::Serialize;
use tokio::sync::oneshot;

use super::RecentChanges;
use crate::{
    config::Settings,
    engine::Engine,
    explain::{node_text, pod_text},
    live::reload::Reloader,
    model::{Pod, Sym},
    placement::Profile,
    report::{Criterion, NodeDetails, Panel, Picture, PodList, PodSearch, PodState, rounded},
};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Question {
    Picture,
    Pods(PodSearch),
    Node(Sym),
    /// The explanation for `NAMESPACE/NAME`.
    Pod(String),
}

/// For an hour, in `unit`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct NodeCosts {
    unit: &'static str,
    in_use: f64,
    /// The nodes that have only daemon pods, and that an autoscaler could remove.
    empty: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct LiveChanges {
    #[serde(flatten)]
    recent: RecentChanges,
    costs: NodeCosts,
    is_leader: bool,
}

/// It holds no reference to the engine, so another thread writes it out.
pub(super) enum Answer {
    Picture(Box<(Picture, LiveChanges)>),
    Pods(PodList),
    /// These are `None` if there is no such object.
    Node(Option<NodeDetails>),
    Pod(Option<String>),
}

impl Answer {
    pub fn to_json(&self) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Content<'a> {
            panels: [Panel<'a, &'a LiveChanges>; 1],
            notes: [String; 0],
        }
        match self {
            Self::Picture(both) => {
                let panel = Panel { title: "now", freed: None, picture: &both.0, changes: &both.1 };
                serde_json::to_vec(&Content { panels: [panel], notes: [] })
            }
            Self::Pods(pods) => serde_json::to_vec(pods),
            Self::Node(details) => serde_json::to_vec(details),
            Self::Pod(text) => serde_json::to_vec(text),
        }
    }
}

pub(in crate::live) struct PageRequest {
    pub(super) question: Question,
    /// The pod that is asked about, as the API server has it.
    pub(super) whole: Option<Pod>,
    /// It also gets how long the answer took.
    pub(super) reply: oneshot::Sender<(Answer, Duration)>,
}

fn picture(engine: &Engine, profiles: &[Sym], recent: RecentChanges) -> (Picture, LiveChanges) {
    let mut picture = Picture::with_conditions(engine.cache(), profiles, |state| state == PodState::Pending);
    picture.set_topology(Profile::rack_labels(engine.profiles()));
    let (nodes, mut prices) = (engine.cache().nodes(), Profile::prices(engine.profiles()));
    prices.follow(nodes);
    let empty = nodes.existing().minus(nodes.occupied()).iter().map(|id| prices.of(&nodes[id].node)).sum();
    let costs = NodeCosts { unit: prices.unit(), in_use: rounded(prices.total(nodes)), empty: rounded(empty) };
    (picture, LiveChanges { recent, costs, is_leader: engine.is_leading() })
}

impl PageRequest {
    pub fn answer(self, engine: &mut Engine, settings: &Settings, reloader: &Reloader, recent: &RecentChanges) {
        let began = Instant::now();
        // An explanation has profiles of its own, so that it changes nothing that the engine remembers.
        let is_synced = engine.is_synced();
        let config = || is_synced.then(|| reloader.config_in_force().ok()).flatten();
        let answer = match self.question {
            Question::Picture => Answer::Picture(Box::new(picture(engine, &settings.schedulers, recent.clone()))),
            Question::Pods(search) => Answer::Pods(search.run(&settings.schedulers, engine.cache())),
            Question::Node(name) => Answer::Node(engine.inspect(|cluster| {
                let node = cluster.nodes().find(&name)?;
                let mut details = NodeDetails::of(node, cluster);
                details.explanation = config().and_then(|mut config| node_text(node, &mut config, cluster));
                Some(details)
            })),
            Question::Pod(text) => Answer::Pod(engine.inspect(|cluster| {
                let id = PodSearch { by: Criterion::Pod, text, limit: 1 }.any(cluster)?;
                let is_known_in_full = self.whole.is_some() || cluster.pod(id).node.is_none();
                Some(pod_text(id, self.whole.as_ref(), &mut config().filter(|_| is_known_in_full)?, cluster))
            })),
        };
        _ = self.reply.send((answer, began.elapsed()));
    }
}
