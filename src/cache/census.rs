//! How many pods, running or waiting, make each demand.

use foldhash::HashMap;

use crate::model::{Demand, Shape, Shared};

/// Daemon pods are left out: no placement decides where they run.
#[derive(Default)]
pub(crate) struct Census {
    counts: HashMap<Shared<Demand>, usize>,
    population: usize,
    turnover: usize,
}

impl Census {
    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&Demand, usize)> {
        self.counts.iter().map(|(demand, count)| (&**demand, *count))
    }

    pub fn population(&self) -> usize {
        self.population
    }

    /// Arrivals and departures so far.
    pub fn turnover(&self) -> usize {
        self.turnover
    }

    pub(super) fn replace(&mut self, old: Option<&Shape>, new: Option<&Shape>) {
        let [old, new] = [old, new].map(|shape| shape.filter(|shape| !shape.is_daemon()).map(|shape| &shape.demand));
        if old == new {
            return;
        }
        self.turnover += 1;
        if let Some(demand) = old
            && let Some(count) = self.counts.get_mut(demand)
        {
            self.population -= 1;
            *count -= 1;
            if *count == 0 {
                self.counts.remove(demand);
            }
        }
        if let Some(demand) = new {
            self.population += 1;
            *self.counts.entry(demand.clone()).or_default() += 1;
        }
    }
}
