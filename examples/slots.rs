//! A `berth` binary with a plugin that allocates something, and writes it before the bind.
//!
//! Each node has a few numbered slots. A pod with the label `example.com/needs-slot` gets a free one, and finds its
//! number in the label `example.com/slot` by the time that it starts.
//!
//! ```sh
//! cargo run --example slots -- run --config examples/slots.yaml
//! ```

use std::process::ExitCode;

use berth::plugin::{Node, Plugin, Pod, Point, Registry, Write};
use serde::Deserialize;

const NEEDS_SLOT: &str = "example.com/needs-slot";
const SLOT: &str = "example.com/slot";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Slots {
    per_node: u32,
}

impl Slots {
    /// A bound pod's slot is in its label. berth holds the slots of the pods that it has yet to bind.
    fn free_slot(&self, node: &Node) -> Option<String> {
        let reserved = Vec::from_iter(node.allocations(Self::NAME).map(|(_, slot)| slot));
        let is_free =
            |slot: &String| !reserved.contains(&&**slot) && node.pods().all(|pod| pod.label(SLOT) != Some(slot));
        (0..self.per_node).map(|slot| slot.to_string()).find(is_free)
    }
}

impl Plugin for Slots {
    const NAME: &str = "Slots";
    const POINTS: &[Point] = &[Point::Filter, Point::PreBind];
    type Args = Self;

    fn new(args: Self) -> Result<Self, String> {
        Ok(args)
    }

    fn filter(&self, pod: &Pod, node: &Node) -> Result<(), String> {
        if pod.label(NEEDS_SLOT).is_some() && self.free_slot(node).is_none() {
            return Err("node(s) had no free slot".into());
        }
        Ok(())
    }

    fn reserve(&self, pod: &Pod, node: &Node) -> Vec<String> {
        pod.label(NEEDS_SLOT).and_then(|_| self.free_slot(node)).into_iter().collect()
    }

    fn pre_bind(&self, _: &Pod, _: &Node, slot: &str) -> Option<Write> {
        Some(Write::pod_label(SLOT, Some(slot)))
    }

    fn unreserve(&self, _: &Pod, _: &str) -> Option<Write> {
        Some(Write::pod_label(SLOT, None))
    }
}

fn main() -> ExitCode {
    Registry::new().with::<Slots>().main()
}
