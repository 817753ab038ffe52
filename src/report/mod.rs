//! What `berth simulate` prints, and the picture of a cluster that it and `berth run --ui` show.
//!
//! The names of the serialized fields are a public format.

mod page;
mod picture;
mod summary;
mod table;

use serde::Serialize;

use self::summary::Summary;
pub(crate) use self::{
    page::{Panel, page},
    picture::Picture,
    table::{Table, printable},
};
use crate::model::Sym;

#[derive(Serialize)]
pub(crate) struct Placement {
    pub pod: String,
    pub node: Sym,
}

#[derive(Serialize)]
pub(crate) struct Pending {
    pub pod: String,
    pub reason: Sym,
}

#[derive(Serialize)]
pub(crate) struct Evicted {
    pub pod: String,
    pub node: Sym,
    pub by: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Replay {
    pub seconds: u64,
    pub mean_nodes_used: f64,
    pub pods_that_waited: usize,
    pub longest_wait_seconds: u64,
}

/// One simulation.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Run {
    /// `None` if each pod had its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    pub placements: Vec<Placement>,
    pub pending: Vec<Pending>,
    pub evictions: Vec<Evicted>,
    pub nodes_freed: Vec<Sym>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nodes_added: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replay: Option<Replay>,
    #[serde(rename = "summary", serialize_with = "only_summary")]
    pub picture: Picture,
}

fn only_summary<S: serde::Serializer>(picture: &Picture, serializer: S) -> Result<S::Ok, S::Error> {
    picture.summary.serialize(serializer)
}

impl Run {
    fn title(&self) -> &str {
        self.profile.as_deref().unwrap_or("simulated")
    }
}

/// There is at least one run.
pub(crate) struct Report {
    pub before: Picture,
    pub runs: Vec<Run>,
    pub notes: Vec<String>,
}

impl Serialize for Report {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Shown<'a> {
            #[serde(flatten)]
            first: &'a Run,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            profiles: &'a [Run],
            before: &'a Summary,
            notes: &'a [String],
        }
        let profiles = if self.runs.len() > 1 { &self.runs[..] } else { &[] };
        Shown { first: &self.runs[0], profiles, before: &self.before.summary, notes: &self.notes }.serialize(serializer)
    }
}

impl Report {
    /// The cluster as it stands is worth a column only if something runs there.
    fn shown_before(&self) -> Option<&Picture> {
        Some(&self.before).filter(|before| before.summary.nodes_used > 0)
    }

    pub fn page(&self) -> String {
        let before = self.shown_before().map(|picture| Panel { title: "now", freed: None, picture });
        let runs = self.runs.iter().map(|run| Panel {
            title: run.title(),
            freed: Some(run.nodes_freed.len()),
            picture: &run.picture,
        });
        page(Some((&Vec::from_iter(before.into_iter().chain(runs)), &self.notes)))
    }
}
