//! `berth simulate`. Only `cluster.rs` needs a control plane.

mod cluster;
mod drains;
mod files;
mod jobs;
mod manifests;
mod what_ifs;

use std::collections::BTreeMap;

use berth_e2e::{Output, berth, items, text};
use serde_json::Value;

/// Runs a command with `-f` and a file of this name and content.
pub fn on_file(args: &[&str], name: &str, content: impl AsRef<[u8]>) -> Output {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join(name), content).unwrap();
    Output::of(berth(args).args(["-f", name]).current_dir(dir.path()))
}

pub fn documents(objects: &[Value]) -> String {
    Vec::from_iter(objects.iter().map(|object| serde_saphyr::to_string(object).unwrap())).join("---\n")
}

#[track_caller]
fn simulate(objects: &[Value], flags: &[&str]) -> Value {
    parsed(on_file(&[&["simulate", "-o", "json"], flags].concat(), "in.yaml", documents(objects)))
}

#[track_caller]
pub fn parsed(output: Output) -> Value {
    serde_json::from_str(&output.success()).unwrap()
}

/// One field of a result's list, by the names of the pods, less `default/`.
fn by_pod<'a>(list: &'a Value, field: &str) -> BTreeMap<&'a str, &'a str> {
    items(list).iter().map(|entry| (text(&entry["pod"]).trim_start_matches("default/"), text(&entry[field]))).collect()
}

fn placements(result: &Value) -> BTreeMap<&str, &str> {
    by_pod(&result["placements"], "node")
}

fn pending(result: &Value) -> BTreeMap<&str, &str> {
    by_pod(&result["pending"], "reason")
}

macro_rules! objects {
    ($($object:expr),* $(,)?) => { [$(serde_json::Value::from($object)),*] };
}
pub(crate) use objects;
