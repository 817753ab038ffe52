//! The Bid objects, and keeping the ledger's prices in step with them and with what has been spent.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Cache, Change};
use crate::{
    fairness::Movement,
    model::{Bid, Credits, Name, QueueSpec, Sym},
};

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

impl Cache {
    pub fn bids(&self) -> &BTreeMap<Name, Bid> {
        &self.bids.all
    }

    pub(super) fn replace_bid(&mut self, name: Name, new: Option<Bid>) {
        let Bids { all, rates, are_dirty, .. } = &mut self.bids;
        if all.get(&name) != new.as_ref() {
            (*rates, *are_dirty) = (None, true);
            _ = match new {
                Some(bid) => all.insert(name, bid),
                None => all.remove(&name),
            };
        }
    }

    pub fn set_owed(&mut self, owed: HashMap<Sym, Credits>) {
        self.bids.are_dirty |= self.bids.owed != owed;
        self.bids.owed = owed;
    }

    /// Whether quotes may be out of date: in who has a share or, if they are to be `exact`, in any way.
    pub fn needs_quotes(&self, exact: bool) -> bool {
        self.ledger().is_some_and(|ledger| self.bids.are_dirty || ledger.needs_quotes(exact))
    }

    /// Brings the markets' prices and shares up to date.
    pub fn quote(&mut self) -> Movement {
        let (Bids { all, rates, owed, are_dirty }, queues) = (&mut self.bids, &mut self.queues);
        let Some(ledger) = &mut queues.ledger else { return Movement::default() };
        *are_dirty = false;
        let rates = rates.get_or_insert_with(|| {
            let mut rates = HashMap::<Sym, HashMap<Sym, Credits>>::default();
            for ((namespace, _), bid) in all.iter() {
                let highest = rates.entry(bid.queue.clone()).or_default().entry(namespace.clone()).or_default();
                *highest = bid.rate.clone().unwrap_or_default().max(*highest);
            }
            rates
        });
        let movement = ledger.quote(|QueueSpec { name, namespaces, .. }| {
            let bids = rates.get(name).into_iter().flatten().filter(|(namespace, _)| namespaces.contains(namespace));
            let billed = queues.statuses.get(name).map(|status| status.billed.spent);
            (
                bids.map(|(_, rate)| *rate).max().unwrap_or_default(),
                billed.into_iter().chain(owed.get(name).copied()).sum(),
            )
        });
        self.changes.extend(movement.shares.then_some(Change::Shares));
        movement
    }
}
