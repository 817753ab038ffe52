//! The Bid objects, and each buyer's rate and spending as the market needs them.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Ledger, market::PriceChanges};
use crate::model::{Bid, Credits, Name, QueueSpec, QueueStatus, Sym};

#[derive(Default)]
pub(super) struct Bids {
    all: BTreeMap<Name, Bid>,
    /// The highest rate for each queue from each namespace, if that is known.
    rates: Option<HashMap<Sym, HashMap<Sym, Credits>>>,
    /// The charges that each queue's status does not show yet.
    owed: HashMap<Sym, Credits>,
    /// Some rate or balance has changed since the last quote.
    pub are_dirty: bool,
}

impl Bids {
    pub fn all(&self) -> &BTreeMap<Name, Bid> {
        &self.all
    }

    pub fn replace(&mut self, name: Name, new: Option<Bid>) {
        if self.all.get(&name) != new.as_ref() {
            (self.rates, self.are_dirty) = (None, true);
            _ = match new {
                Some(bid) => self.all.insert(name, bid),
                None => self.all.remove(&name),
            };
        }
    }

    pub fn set_owed(&mut self, owed: HashMap<Sym, Credits>) {
        self.are_dirty |= self.owed != owed;
        self.owed = owed;
    }

    pub fn quote(&mut self, ledger: &mut Ledger, statuses: &HashMap<Sym, QueueStatus>) -> PriceChanges {
        self.are_dirty = false;
        let rates = self.rates.get_or_insert_with(|| {
            let mut rates = HashMap::<Sym, HashMap<Sym, Credits>>::default();
            for ((namespace, _), bid) in &self.all {
                let highest = rates.entry(bid.queue.clone()).or_default().entry(namespace.clone()).or_default();
                *highest = bid.rate.clone().unwrap_or_default().max(*highest);
            }
            rates
        });
        ledger.quote(|QueueSpec { name, namespaces, .. }| {
            let bids = rates.get(name).into_iter().flatten().filter(|(namespace, _)| namespaces.contains(namespace));
            let billed = statuses.get(name).map(|status| status.billed.spent);
            (
                bids.map(|(_, rate)| *rate).max().unwrap_or_default(),
                billed.into_iter().chain(self.owed.get(name).copied()).sum(),
            )
        })
    }
}
