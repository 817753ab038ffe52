//! The large requests that the cluster is running out of room for.

use std::collections::BTreeMap;

use super::free_room::FreeRoom;
use crate::{
    cache::Cache,
    framework::ResourcePrices,
    model::{ResourceName, Resources},
};

/// How many of the dearest requests are watched.
const WATCHED: usize = 16;

/// Each with its price.
#[derive(Default, PartialEq)]
pub(super) struct Scarcity(Vec<(Resources, f64)>);

fn copies(requests: &Resources, free: FreeRoom) -> i64 {
    let of_one = |(name, amount): (&ResourceName, i64)| match name.device_class() {
        Some(_) => free.devices(name).fit(amount, name.unit()).0,
        None => free.amount(name) / amount,
    };
    requests.iter().map(of_one).fold(free.amount(&ResourceName::Pods), i64::min)
}

impl Scarcity {
    /// How many pods may be placed before it is taken again.
    pub fn shelf_life(cache: &Cache) -> usize {
        (cache.nodes().capacity() / 128).max(8)
    }

    /// A request is scarce when the free room would not hold twice the pods that wait with it, and a few to come.
    pub fn take(cache: &Cache, prices: &ResourcePrices) -> Self {
        let mut dearest = BTreeMap::<_, usize>::new();
        for (demand, waiting) in cache.demands().waiting() {
            // Prices are never negative, so their bits sort as they do.
            *dearest.entry((prices.of(&demand.requests).to_bits(), &demand.requests)).or_default() += waiting;
            if dearest.len() > WATCHED {
                dearest.pop_first();
            }
        }
        let nodes = cache.nodes();
        let scarce = dearest.into_iter().filter(|((_, requests), waiting)| {
            let (enough, mut room) = ((2 * (waiting + 1) + Self::shelf_life(cache)) as i64, 0_i64);
            let is_plentiful = nodes.existing().iter().any(|id| {
                room = room.saturating_add(copies(requests, FreeRoom::of(&nodes[id])));
                room >= enough
            });
            room > 0 && !is_plentiful
        });
        Self(scarce.map(|((price, requests), _)| (requests.clone(), f64::from_bits(price))).collect())
    }

    /// Whether a pod of this price, by cutting a node's room from `free` to `left`, would shut out a dearer scarce one.
    pub fn is_worsened(&self, price: f64, free: FreeRoom, left: FreeRoom) -> bool {
        self.0.iter().any(|(requests, dearer)| *dearer > price && copies(requests, left) < copies(requests, free))
    }
}
