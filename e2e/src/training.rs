//! A training cluster: racks of nodes with 8 GPUs, and gangs whose members each need a whole node.

use serde_json::{Value, json};

use crate::{
    Node, Pod,
    config::{PACK, SPREAD, packing, spreading, unthrottled, with_args},
    node, pod,
    storage::with,
};

pub const BLOCK: &str = "example.com/block";
pub const RACK: &str = "example.com/rack";
pub const REQUIRED: &str = "berth.dev/topology-required";
pub const PREFERRED: &str = "berth.dev/topology-preferred";
pub const RUNTIME: &str = "berth.dev/runtime";
/// The annotations for runs of four ranks in one rack.
pub const SEGMENTS_OF_FOUR: [(&str, &str); 2] =
    [("berth.dev/topology-segment", RACK), ("berth.dev/topology-segment-size", "4")];

/// The built-in profiles with the levels block, rack and host, and with more arguments for Coscheduling.
pub fn config(args: Value) -> Value {
    let args = with(json!({"topologyLevels": [BLOCK, RACK, "kubernetes.io/hostname"]}), args);
    unthrottled(&[spreading(SPREAD), packing(PACK)].map(|profile| with_args(profile, "Coscheduling", &args)))
}

/// Each rack is given as `BLOCK-RACK` with its number of nodes. Those are named `BLOCK-RACK-INDEX`.
pub fn racks(sizes: &[(&str, usize)]) -> Vec<Node> {
    let of_rack = |&(path, size): &(&str, usize)| {
        let (block, rack) = path.split_once('-').expect("a block and a rack");
        let nodes = (0..size).map(|index| node(&format!("{path}-{index}")).gpus(8));
        Vec::from_iter(nodes.map(|node| node.label(BLOCK, block).label(RACK, rack)))
    };
    sizes.iter().flat_map(of_rack).collect()
}

/// As `BLOCK-RACK`.
pub fn rack_of(node: &str) -> &str {
    node.rsplit_once('-').expect("a node of a rack").0
}

/// A gang whose members are named `NAME-RANK`.
pub fn trainers(name: &str, size: usize, annotations: &[(&str, &str)]) -> Vec<Pod> {
    let member = |rank| pod(&format!("{name}-{rank}")).gpus(8).gang(name, size);
    (0..size)
        .map(|rank| annotations.iter().fold(member(rank), |pod, (key, value)| pod.annotation(key, value)))
        .collect()
}
