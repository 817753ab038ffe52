//! A `berth` binary with one more plugin, which filters, scores and permits.
//!
//! ```sh
//! cargo run --example plugin -- simulate -f examples/shop --config examples/plugin.yaml
//! ```

use std::{process::ExitCode, time::Duration};

use berth::plugin::{Cluster, Node, Plugin, Pod, Point, Registry, Verdict};
use serde::Deserialize;

/// Limits the copies of an app on one node, favours one zone, and can hold an app back until another has a node.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HouseRules {
    max_per_node: usize,
    favourite_zone: String,
    /// Each is an app, and the app that has to come first.
    #[serde(default)]
    after: Vec<(String, String)>,
}

impl Plugin for HouseRules {
    const NAME: &str = "HouseRules";
    const POINTS: &[Point] = &[Point::Filter, Point::Score, Point::Permit];
    type Args = Self;

    fn new(args: Self) -> Result<Self, String> {
        if args.max_per_node == 0 { Err("maxPerNode must be at least 1".into()) } else { Ok(args) }
    }

    fn filter(&self, pod: &Pod, node: &Node) -> Result<(), String> {
        let copies = node.pods().filter(|other| other.label("app") == pod.label("app")).count();
        if copies < self.max_per_node { Ok(()) } else { Err("node(s) had enough of this app".into()) }
    }

    fn score(&self, _: &Pod, node: &Node) -> u8 {
        if node.label("topology.kubernetes.io/zone") == Some(&self.favourite_zone) { 100 } else { 0 }
    }

    fn permit(&self, pod: &Pod, _: &Node, cluster: &Cluster) -> Verdict {
        let has_node =
            |app: &str| cluster.nodes().flat_map(|node| node.pods()).any(|pod| pod.label("app") == Some(app));
        let mut rules = self.after.iter().filter(|(app, _)| pod.label("app") == Some(app));
        if rules.all(|(_, first)| has_node(first)) { Verdict::Allow } else { Verdict::Wait(Duration::from_mins(1)) }
    }
}

fn main() -> ExitCode {
    Registry::new().with::<HouseRules>().main()
}
