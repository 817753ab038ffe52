//! The commonest demands, as a forecast of the pods to come.

use std::collections::BTreeMap;

use super::free_room::FreeRoom;
use crate::{cache::DemandHistogram, framework::ResourcePrices, model::ResourceName};

const SIZE: usize = 30;

/// One number for each demand in the mix.
type Row = [f64; SIZE];

/// What the demands in the mix ask of one kind of accelerator.
struct AcceleratorUse {
    name: ResourceName,
    price: f64,
    /// The position of each demand that asks for some, the amount, and the demand's share of the priced demand.
    asked: Vec<(usize, i64, f64)>,
    /// How much of it those demands ask for each unit of cpu and of memory, on average.
    per_unit: [(ResourceName, f64); 2],
}

#[derive(Default)]
pub(super) struct Mix {
    /// For each resource, how many copies of each demand one unit holds; infinite if it needs none.
    copies_per_unit: Vec<(ResourceName, Row)>,
    /// Each demand's price, times its share of the priced demand of the mix.
    worth: Row,
    accelerators: Vec<AcceleratorUse>,
    /// Whether some demand is for a part of a device.
    pub has_shares: bool,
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
        let mut asked = BTreeMap::<&ResourceName, Vec<_>>::new();
        for (index, &(requests, count, price)) in common.iter().enumerate() {
            let share = count as f64 * price / total;
            worth[index] = price * share;
            if let Some((name, amount)) = requests.iter().find(|(name, _)| prices.is_accelerator(name)) {
                asked.entry(name).or_default().push((index, amount, share));
            }
            for (name, amount) in requests.iter() {
                rows.entry(name.clone()).or_insert([f64::INFINITY; SIZE])[index] = 1.0 / amount as f64;
            }
        }
        let accelerator = |(name, asked): (&ResourceName, Vec<(usize, i64, f64)>)| {
            let sum = |name: &ResourceName| {
                asked.iter().map(|(index, _, share)| share * common[*index].0.get(name) as f64).sum::<f64>()
            };
            let per_unit =
                [ResourceName::Cpu, ResourceName::Memory].map(|other| (other.clone(), sum(name) / sum(&other)));
            AcceleratorUse { name: name.clone(), price: prices.each(name), asked, per_unit }
        };
        Self {
            copies_per_unit: rows.into_iter().collect(),
            worth,
            has_shares: asked.iter().any(|(name, each)| each.iter().any(|(_, amount, _)| amount % name.unit() != 0)),
            accelerators: asked.into_iter().map(accelerator).collect(),
        }
    }

    /// The price of the part of a node's `free` room that copies of one demand would fill, averaged over the mix.
    /// The rest is its waste.
    ///
    /// Unlike shares can fill a device together. So where there are shares, half of a demand's figure is for all the
    /// devices that it could have a part of.
    pub fn usable(&self, free: FreeRoom) -> f64 {
        let mut copies = [f64::from(i32::MAX); SIZE];
        for (name, row) in &self.copies_per_unit {
            // Half a unit more makes an exact fit survive rounding, and keeps zero from meeting infinity.
            let free = free.amount(name) as f64 + 0.5;
            for (copies, per_unit) in copies.iter_mut().zip(row) {
                let limit = free * per_unit;
                *copies = if limit < *copies { limit } else { *copies };
            }
        }
        let mut usable: Row = std::array::from_fn(|index| f64::from(copies[index] as i32) * self.worth[index]);
        for AcceleratorUse { name, price, asked, .. } in self.accelerators.iter().filter(|_| self.has_shares) {
            let (devices, unit) = (free.devices(name), name.unit());
            for &(index, amount, share) in asked {
                let (fitting, within_reach) = devices.fit(amount, unit);
                let copies = fitting.min(copies[index] as i64);
                let reached = if copies > 0 { within_reach as f64 * price * share } else { 0.0 };
                usable[index] = f64::midpoint(copies as f64 * self.worth[index], reached);
            }
        }
        usable.iter().sum()
    }

    /// The price of the free accelerators that lack the cpu or the memory which their pods need on average.
    pub fn stranded(&self, free: FreeRoom) -> f64 {
        let stranded = |AcceleratorUse { name, price, per_unit, .. }: &AcceleratorUse| {
            // `min` passes over the NaN of a resource that is neither free nor needed.
            let served =
                per_unit.iter().map(|(other, each)| free.amount(other) as f64 * each).fold(f64::INFINITY, f64::min);
            price * (free.amount(name) as f64 - served).max(0.0)
        };
        self.accelerators.iter().map(stranded).sum()
    }
}
