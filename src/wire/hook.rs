//! What a scoring hook is sent, and what it answers.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use serde::Deserialize;
use serde_json::json;

use crate::model::{Pod, Sym};

fn in_range(score: f64) -> Result<f64> {
    ensure!((0.0..=100.0).contains(&score), "it gave the score {score}, which is not from 0 to 100");
    Ok(score)
}

pub(crate) fn request(pod: &Pod, nodes: &[Sym]) -> Vec<u8> {
    let labels: BTreeMap<_, _> = pod.labels.iter().cloned().collect();
    let pod = json!({"namespace": pod.namespace(), "name": pod.name, "uid": &*pod.uid.0, "labels": labels});
    json!({"pod": pod, "nodes": nodes}).to_string().into()
}

/// A score for each of `nodes`, which is 0 for one that the reply leaves out.
pub(crate) fn reply(json: &[u8], nodes: &[Sym]) -> Result<Vec<f64>> {
    #[derive(Deserialize)]
    struct HookReplyJson {
        scores: HashMap<String, f64>,
    }
    let HookReplyJson { scores } = serde_json::from_slice(json).context("its reply is garbled")?;
    nodes.iter().map(|node| in_range(scores.get(&**node).copied().unwrap_or(0.0))).collect()
}

/// The score that a command printed.
pub(crate) fn printed(output: &[u8]) -> Result<f64> {
    let text = String::from_utf8_lossy(output);
    in_range(text.trim().parse().ok().with_context(|| format!("it printed {text:?}, which is not a number"))?)
}
