//! ImageLocality: prefers nodes that already hold the pod's images.

use super::built_in::no_args;
use crate::{
    cache::{Cache, NodeId, NodeSet},
    config::Point,
    framework::{Classes, Descriptor, Feasible, PluginParts, SetScore},
    model::Pod,
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("ImageLocality", &[Point::Score], |args, _| {
    no_args(args, PluginParts::default().with_set_score(ImageLocality))
});

const MIN_BYTES: i64 = 23 << 20;
const MAX_BYTES_PER_CONTAINER: i64 = 1000 << 20;

struct ImageLocality;

/// For each of the pod's images that some node holds, those nodes and the bytes that it counts as.
fn held<'a>(pod: &'a Pod, cache: &'a Cache) -> impl Iterator<Item = (&'a NodeSet, i64)> {
    let nodes = cache.nodes();
    pod.shape.images.iter().filter_map(|name| nodes.images().get(name)).map(|image| {
        // Discounting a rare image keeps its pods from piling onto the few nodes that have it.
        let share = image.holders.len() as f64 / nodes.existing().len() as f64;
        (&image.holders, (image.size as f64 * share) as i64)
    })
}

impl SetScore for ImageLocality {
    fn divide(&mut self, pod: &Pod, classes: &mut Classes, cache: &Cache) {
        held(pod, cache).for_each(|(holders, _)| classes.split(holders));
    }

    fn score(&mut self, pod: &Pod, feasible: &Feasible, cache: &Cache) -> Option<Vec<i64>> {
        let (images, max) = (Vec::from_iter(held(pod, cache)), MAX_BYTES_PER_CONTAINER * pod.shape.images.len() as i64);
        let points = |node: &NodeId| {
            let present = images.iter().filter(|(holders, _)| holders.contains(*node));
            let bytes = present.fold(0, |sum: i64, (_, bytes)| sum.saturating_add(*bytes));
            100 * (bytes.clamp(MIN_BYTES, max) - MIN_BYTES) / (max - MIN_BYTES)
        };
        (!images.is_empty()).then(|| feasible.sample.iter().map(points).collect())
    }
}
