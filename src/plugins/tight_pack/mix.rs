//! The commonest demands, as a forecast of the pods to come.

use std::collections::BTreeMap;

use crate::framework::ResourcePrices;
use crate::{cache::DemandHistogram, model::ResourceName};

const SIZE: usize = 30;

/// One number for each demand in the mix.
type Row = [f64; SIZE];

#[derive(Default)]
pub(super) struct Mix {
    /// For each resource, how many copies of each demand one unit holds; infinite if it needs none.
    copies_per_unit: Vec<(ResourceName, Row)>,
    /// Each demand's price, times its share of the priced demand of the mix.
    worth: Row,
}

impl Mix {
    pub fn take(demands: &DemandHistogram, prices: &ResourcePrices) -> Self {
        let mut counts = BTreeMap::<_, usize>::new();
        demands.iter().for_each(|(demand, count)| *counts.entry(&demand.requests).or_default() += count);
        let priced = counts.into_iter().map(|(requests, count)| (requests, count, prices.of(requests)));
        let mut common: Vec<_> = priced.filter(|(.., price)| *price > 0.0).collect();
        common.sort_by_key(|(_, count, _)| std::cmp::Reverse(*count));
        common.truncate(SIZE);

        let total: f64 = common.iter().map(|(_, count, price)| *count as f64 * price).sum();
        let mut worth = [0.0; SIZE];
        let mut rows = BTreeMap::from([(ResourceName::Pods, [1.0; SIZE])]);
        for (index, (requests, count, price)) in common.into_iter().enumerate() {
            worth[index] = price * count as f64 * price / total;
            for (name, amount) in requests.iter() {
                rows.entry(name.clone()).or_insert([f64::INFINITY; SIZE])[index] = 1.0 / amount as f64;
            }
        }
        Self { copies_per_unit: rows.into_iter().collect(), worth }
    }

    /// The price of the part of a node's `free` room that copies of one demand would fill, averaged over the mix.
    /// The rest is its waste.
    pub fn usable(&self, free: impl Fn(&ResourceName) -> i64) -> f64 {
        let mut copies = [f64::from(i32::MAX); SIZE];
        for (name, row) in &self.copies_per_unit {
            // Half a unit more makes an exact fit survive rounding, and keeps zero from meeting infinity.
            let free = free(name) as f64 + 0.5;
            for (copies, per_unit) in copies.iter_mut().zip(row) {
                let limit = free * per_unit;
                *copies = if limit < *copies { limit } else { *copies };
            }
        }
        copies.iter().zip(&self.worth).map(|(copies, worth)| f64::from(*copies as i32) * worth).sum()
    }
}
