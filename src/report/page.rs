//! The picture as one HTML file.

use serde::Serialize;
use serde_json::json;

use super::Picture;

/// One of the clusters that stand side by side.
#[derive(Serialize)]
pub(crate) struct Panel<'a> {
    pub title: &'a str,
    pub freed: Option<usize>,
    #[serde(flatten)]
    pub picture: &'a Picture,
}

/// With no panels and notes of its own, the page fetches them from `picture.json`, again and again.
pub(crate) fn page(content: Option<(&[Panel], &[String])>) -> String {
    let data = json!(content.map(|(panels, notes)| json!({"panels": panels, "notes": notes})));
    // No text from the cluster can then end the script element that holds it.
    let data = data.to_string().replace('<', "\\u003c");
    format!(include_str!("page.html"), style = include_str!("page.css"), script = include_str!("page.js"), data = data)
}
