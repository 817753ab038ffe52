//! The page, in headless Chromium.

mod access;
mod live;
mod reports;
mod tasks;
mod troubled;

use std::path::PathBuf;

use berth_e2e::browser::Browser;
use berth_e2e::{Berth, Output, berth};
use serde_json::{Value, json};
use tempfile::TempDir;

/// The page of `berth simulate` with these arguments.
struct Report {
    path: PathBuf,
    table: String,
    _folder: TempDir,
}

impl Report {
    fn of(args: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("report.html");
        let table = Output::of(berth(["simulate"]).args(args).arg("--report").arg(&path)).success();
        Self { path, table, _folder: folder }
    }

    fn of_objects(objects: &[Value], args: &[&str]) -> Self {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, json!({"items": objects}).to_string()).unwrap();
        Self::of(&[&["-f", file.path().to_str().unwrap()], args].concat())
    }

    fn url(&self) -> String {
        format!("file://{}", self.path.display())
    }

    fn open(&self) -> Browser {
        let mut browser = Browser::start();
        browser.open(&self.url());
        browser
    }
}

const UI: [&str; 2] = ["--ui", "127.0.0.1:0"];

fn url_of(berth: &Berth) -> String {
    format!("http://{}/", berth.address("serving the picture"))
}
