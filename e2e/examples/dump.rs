//! Prints a made-up cluster as `kubectl get -o json` or `-o yaml` would, to measure `berth simulate` on.
//!
//! ```sh
//! cargo run --release --package berth-e2e --example dump -- NODES PODS json|yaml
//! ```

use std::io::{BufWriter, Write, stdout};

use anyhow::{Result, bail};
use berth_e2e::pod;
use berth_e2e::realistic::{dress_node, dress_pod, plain_node, sized};
use serde_json::{Value, json};

const APP_SIZE: usize = 50;

fn main() -> Result<()> {
    let [_, nodes, pods, format] = &Vec::from_iter(std::env::args())[..] else {
        bail!("usage: dump NODES PODS json|yaml")
    };
    let (nodes, pods): (usize, usize) = (nodes.parse()?, pods.parse()?);
    let node =
        |index| dress_node(plain_node(index), index).with(json!({"metadata": {"uid": format!("node-{index}")}})).into();
    let pod = |index: usize| {
        let app = format!("app-{}", index / APP_SIZE);
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true});
        let pod =
            sized(pod(&format!("{app}-{index}")), index / APP_SIZE).label("app", &app).scheduler("default-scheduler");
        let known = json!({"metadata": {"uid": format!("{index:036}"), "ownerReferences": [owner]}, "status": {"phase": "Running"}});
        dress_pod(pod, &app).on(&format!("node-{:05}", index % nodes)).with(known).into()
    };
    let objects = (0..nodes).map::<Value, _>(node).chain((0..pods).map(pod));

    let mut out = BufWriter::new(stdout().lock());
    if format == "yaml" {
        writeln!(out, "apiVersion: v1\nitems:")?;
        for object in objects {
            writeln!(out, "- {}", serde_saphyr::to_string(&object)?.trim_end().replace('\n', "\n  "))?;
        }
        writeln!(out, "kind: List")?;
    } else {
        write!(out, "{{\n  \"apiVersion\": \"v1\",\n  \"items\": [")?;
        for (index, object) in objects.enumerate() {
            write!(
                out,
                "{}\n    {}",
                if index == 0 { "" } else { "," },
                format!("{object:#}").replace('\n', "\n    ")
            )?;
        }
        writeln!(out, "\n  ],\n  \"kind\": \"List\"\n}}")?;
    }
    Ok(out.flush()?)
}
