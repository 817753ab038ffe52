//! An ExternalScore server: says how much of a pod's data is on each node, by a table that it reads for each request.
//!
//! ```sh
//! cargo run --example hook_server -- 127.0.0.1:8080 examples/steering/locality.txt
//! ```

use anyhow::{Context, Result};
use axum::{Router, http::StatusCode, routing::post};
use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Deserialize)]
struct Question {
    pod: Pod,
    nodes: Vec<String>,
}

#[derive(Deserialize)]
struct Pod {
    namespace: String,
    name: String,
}

/// A node that the answer leaves out gets 0.
async fn answer(table: &str, request: &str) -> Result<Value> {
    let Question { pod, nodes } = serde_json::from_str(request)?;
    let (pod, mut scores) = (format!("{}/{}", pod.namespace, pod.name), Map::new());
    for line in tokio::fs::read_to_string(table).await?.lines() {
        if let [prefix, node, score] = Vec::from_iter(line.split_whitespace())[..]
            && pod.starts_with(prefix)
            && nodes.iter().any(|asked| asked == node)
        {
            scores.insert(node.into(), score.parse::<f64>()?.into());
        }
    }
    Ok(json!({"scores": scores}))
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let (address, table) = args.next().zip(args.next()).context("usage: hook_server ADDRESS TABLE")?;
    let score = async move |request: String| match answer(&table, &request).await {
        Ok(scores) => (StatusCode::OK, scores.to_string()),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    };
    let listener = tokio::net::TcpListener::bind(address).await?;
    eprintln!("serving http://{}/score", listener.local_addr()?);
    Ok(axum::serve(listener, Router::new().route("/score", post(score))).await?)
}
