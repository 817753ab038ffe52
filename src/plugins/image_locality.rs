//! ImageLocality: prefers nodes that already hold the pod's images.

use super::{Descriptor, Feasible, Plugin, SetScore, built_in::no_args};
use crate::{
    cache::{Cache, Memo, Nodes},
    config::Point,
    model::{Pod, Shared, Sym},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("ImageLocality", &[Point::Score], |args, _| {
    no_args(args, Plugin::default().with_set_score(ImageLocality::default()))
});

const MIN_BYTES: i64 = 23 << 20;
const MAX_BYTES_PER_CONTAINER: i64 = 1000 << 20;

#[derive(Default)]
struct ImageLocality {
    /// The image revision and the node count that `points` hold for.
    basis: (u64, usize),
    points: Memo<Shared<Vec<Sym>>, Option<Vec<u8>>>,
}

/// Points by node slot, or `None` if all nodes have the same.
fn points(images: &[Sym], nodes: &Nodes) -> Option<Vec<u8>> {
    let node_count = nodes.existing().len() as f64;
    let mut bytes = vec![0_i64; nodes.capacity()];
    for image in images.iter().filter_map(|name| nodes.images().get(name)) {
        // Discounting a rare image keeps its pods from piling onto the few nodes that have it.
        let worth = (image.size as f64 * (image.holders.len() as f64 / node_count)) as i64;
        image.holders.iter().for_each(|node| bytes[node.index()] = bytes[node.index()].saturating_add(worth));
    }
    let max = MAX_BYTES_PER_CONTAINER * images.len() as i64;
    let scale = |bytes: i64| (100 * (bytes.clamp(MIN_BYTES, max) - MIN_BYTES) / (max - MIN_BYTES)) as u8;
    let points: Vec<_> = bytes.into_iter().map(scale).collect();
    let first = points[nodes.existing().iter().next()?.index()];
    nodes.existing().iter().any(|node| points[node.index()] != first).then_some(points)
}

impl SetScore for ImageLocality {
    fn score(&mut self, pod: &Pod, feasible: &Feasible, cache: &Cache) -> Option<Vec<i64>> {
        let (images, nodes) = (&pod.shape.images, cache.nodes());
        images.iter().find_map(|name| nodes.images().get(name))?;
        let basis = (nodes.images().revision(), nodes.existing().len());
        if std::mem::replace(&mut self.basis, basis) != basis {
            self.points.clear();
        }
        let points = self.points.get_or(images, || points(images, nodes)).as_ref()?;
        Some(feasible.list().iter().map(|node| points[node.index()].into()).collect())
    }
}
