//! What `berth simulate` prints, and the picture of a cluster that it and `berth run --ui` show.
//!
//! The names of the serialized fields are a public format.

mod details;
mod jobs;
mod node_rows;
mod page;
mod picture;
mod pod_search;
mod pods;
mod queues;
mod resource_hours;
mod savings;
mod summary;
mod table;
mod timeline;

use std::collections::BTreeMap;

use serde::Serialize;

pub(crate) use self::{
    details::{Details, NodeDetails},
    jobs::JobList,
    page::{Panel, live_page},
    picture::Picture,
    pod_search::{Criterion, PodSearch},
    pods::{PodList, PodState},
    queues::QueueList,
    resource_hours::ResourceHours,
    savings::{Cost, Moved, Pinned, rounded},
    table::{Table, printable},
    timeline::Timeline,
};
use self::{picture::GangRow, summary::Summary};
use crate::{
    cache::Cache,
    fairness::{BuyerAccount, QueueReport},
    model::{Sym, Time},
    placement::Sale,
};

/// A note on nodes without measured load, for a config whose formulas read it.
pub(crate) fn fallback_note(cache: &Cache) -> Option<String> {
    let (lacking, all) = (cache.nodes().unmeasured(), cache.nodes().existing().len());
    (lacking > 0).then(|| {
        format!("{lacking} of {all} nodes have no fresh measurement, so their requests stand in for their load")
    })
}

#[derive(Serialize)]
pub(crate) struct PlacedPod {
    pub pod: String,
    pub node: Sym,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub auction: Option<Sale>,
}

#[derive(Serialize)]
pub(crate) struct Pending {
    pub pod: String,
    pub reason: Sym,
}

#[derive(Clone, Serialize)]
pub(crate) struct Evicted {
    pub pod: String,
    pub node: Sym,
    pub by: String,
    pub cause: &'static str,
    /// In a replay, how long after its start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds: Option<u64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Replay {
    pub seconds: u64,
    pub mean_nodes_used: f64,
    #[serde(flatten)]
    pub waits: Waits,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub queues: BTreeMap<Sym, Waits>,
    /// Each buyer's account at the end of the replay.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub accounts: BTreeMap<Sym, BuyerAccount>,
    pub resource_hours: ResourceHours,
    #[serde(skip)]
    pub timeline: Timeline,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Waits {
    pods_that_waited: usize,
    longest_wait_seconds: u64,
}

impl Waits {
    pub fn add(&mut self, wait: Time) {
        self.pods_that_waited += usize::from(!wait.is_zero());
        self.longest_wait_seconds = self.longest_wait_seconds.max(wait.as_secs());
    }
}

/// One simulation.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Run {
    /// `None` if each pod used its own `schedulerName`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    pub placements: Vec<PlacedPod>,
    pub pending: Vec<Pending>,
    pub evictions: Vec<Evicted>,
    pub nodes_freed: Vec<Sym>,
    pub cost: Cost,
    /// These two are set for `--consolidate`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moves: Option<Vec<Moved>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pinned: Option<Vec<Pinned>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes_added: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<Replay>,
    #[serde(flatten, serialize_with = "without_nodes")]
    pub picture: Picture,
}

fn without_nodes<S: serde::Serializer>(
    Picture { summary, queues, gangs, .. }: &Picture,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct PictureJson<'a> {
        summary: &'a Summary,
        queues: &'a [QueueReport],
        gangs: &'a [GangRow],
    }
    PictureJson { summary, queues, gangs }.serialize(serializer)
}

impl Run {
    fn title(&self) -> &str {
        self.profile.as_deref().unwrap_or("simulated")
    }
}

/// There is at least one run.
pub(crate) struct SimulationReport {
    pub before: Picture,
    pub runs: Vec<Run>,
    pub notes: Vec<String>,
}

impl Serialize for SimulationReport {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct ReportJson<'a> {
            #[serde(flatten)]
            first: &'a Run,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            profiles: &'a [Run],
            before: &'a Summary,
            notes: &'a [String],
        }
        let profiles = if self.runs.len() > 1 { &self.runs[..] } else { &[] };
        ReportJson { first: &self.runs[0], profiles, before: &self.before.summary, notes: &self.notes }
            .serialize(serializer)
    }
}

impl SimulationReport {
    /// The state before the simulation gets a column only if some pod was running.
    fn shown_before(&self) -> Option<&Picture> {
        Some(&self.before).filter(|before| before.summary.nodes_used > 0)
    }
}
