//! The picture as one HTML file.

use serde::Serialize;
use serde_json::json;

use super::Picture;

/// One of the clusters that the page shows side by side.
#[derive(Serialize)]
pub(crate) struct Panel<'a> {
    pub title: &'a str,
    pub freed: Option<usize>,
    #[serde(flatten)]
    pub picture: &'a Picture,
}

/// If it is given no panels and notes, the page polls `picture.json` for them.
pub(crate) fn page(content: Option<(&[Panel], &[String])>) -> String {
    let data = json!(content.map(|(panels, notes)| json!({"panels": panels, "notes": notes})));
    // This escaping keeps text from the cluster from closing the script element that holds it.
    let data = data.to_string().replace('<', "\\u003c");
    format!(include_str!("page.html"), style = include_str!("page.css"), script = include_str!("page.js"), data = data)
}
