//! The page, as one HTML file. A report has its data in it, and the live page asks berth for the same data.

use serde::Serialize;

use super::{Evicted, Moved, Picture, Pinned, Run, SimulationReport, Timeline, savings::Cost};
use crate::model::Sym;

/// They share one scope, in this order.
const SCRIPTS: [&str; 12] = [
    include_str!("dom.js"),
    include_str!("format.js"),
    include_str!("source.js"),
    include_str!("parts.js"),
    include_str!("node_map.js"),
    include_str!("overview.js"),
    include_str!("nodes.js"),
    include_str!("pods.js"),
    include_str!("queues.js"),
    include_str!("changes.js"),
    include_str!("search.js"),
    include_str!("main.js"),
];

/// One of the clusters that the page shows side by side, and what has changed there.
#[derive(Serialize)]
pub(crate) struct Panel<'a, Changes> {
    pub title: &'a str,
    pub freed: Option<usize>,
    #[serde(flatten)]
    pub picture: &'a Picture,
    pub changes: Changes,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RunChanges<'a> {
    evictions: &'a [Evicted],
    moves: Option<&'a [Moved]>,
    pinned: Option<&'a [Pinned]>,
    nodes_freed: &'a [Sym],
    nodes_added: Vec<&'a Sym>,
    cost: &'a Cost,
    timeline: Option<&'a Timeline>,
}

impl<'a> RunChanges<'a> {
    fn new(run: &'a Run, before: &Picture) -> Self {
        Self {
            evictions: &run.evictions,
            moves: run.moves.as_deref(),
            pinned: run.pinned.as_deref(),
            nodes_freed: &run.nodes_freed,
            nodes_added: run.picture.added_since(before),
            cost: &run.cost,
            timeline: run.replay.as_ref().map(|replay| &replay.timeline),
        }
    }
}

fn data_element(id: &str, data: &impl Serialize) -> serde_json::Result<String> {
    // This escaping keeps text from the cluster from closing the element that holds it.
    let json = serde_json::to_string(data)?.replace('<', "\\u003c");
    Ok(format!("<script id=\"{id}\" type=\"application/json\">{json}</script>\n"))
}

fn page(data: &str) -> String {
    format!(include_str!("page.html"), style = include_str!("page.css"), script = SCRIPTS.join("\n"), data = data)
}

pub(crate) fn live_page() -> String {
    page("")
}

impl SimulationReport {
    /// Each panel's details are an element of their own, which the page reads only when it needs them.
    pub fn page(&mut self) -> serde_json::Result<String> {
        #[derive(Serialize)]
        struct Content<'a> {
            panels: &'a [Panel<'a, Option<RunChanges<'a>>>],
            notes: &'a [String],
        }
        let pictures = self.runs.iter_mut().map(|run| &mut run.picture).chain([&mut self.before]);
        pictures.filter_map(|picture| picture.details.as_mut()).for_each(super::Details::sort);
        let before = self.shown_before().map(|picture| Panel { title: "now", freed: None, picture, changes: None });
        let runs = self.runs.iter().map(|run| Panel {
            title: run.title(),
            freed: Some(run.nodes_freed.len()),
            picture: &run.picture,
            changes: Some(RunChanges::new(run, &self.before)),
        });
        let panels = Vec::from_iter(before.into_iter().chain(runs));
        let mut data = data_element("data", &Content { panels: &panels, notes: &self.notes })?;
        for (index, panel) in panels.iter().enumerate() {
            data += &data_element(&format!("details-{index}"), &panel.picture.details)?;
        }
        Ok(page(&data))
    }
}
