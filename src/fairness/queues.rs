//! The Queue and Bid objects, and keeping the ledger in step with them and with the cache.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{
    Ledger,
    bids::Bids,
    ledger::Stage,
    market::PriceChanges,
    metering::{Clock, Meters, ResourceHours},
    pools::DEFAULT_POOL_LABEL,
};
use crate::{
    cache::{Cache, Change, PodId, ReservationKind, Touched},
    model::{Bid, Credits, Key, Kind, Name, QueueSpec, QueueStatus, Sym, Time},
};

#[derive(Default)]
pub(crate) struct Queues {
    specs: BTreeMap<Sym, QueueSpec>,
    statuses: HashMap<Sym, QueueStatus>,
    bids: Bids,
    pool_label: Option<Sym>,
    ledger: Option<Ledger>,
    meters: Meters,
    /// The ledger is gone until it is rebuilt, which is put off so that many edits cost one recount.
    is_stale: bool,
}

/// The one place that says how a pod, and any reservation that it has, counts in the ledger.
fn book(id: PodId, ledger: &mut Ledger, cache: &Cache) {
    let entry = cache.get(id).and_then(|pod| {
        let reserved = || cache.reserved_node(id).zip(cache.reservations().of(id));
        let (stage, node) = match cache.node_of(id) {
            Some(node) if cache.disruptions().is_leaving(id) => (Stage::Leaving, Some(node)),
            Some(node) => (Stage::Used, Some(node)),
            None if pod.terminating || pod.gated => return None,
            None => match reserved() {
                Some((node, it)) if it.kind == ReservationKind::Nomination => (Stage::Reserved, Some(node)),
                Some((node, it)) if it.kind != ReservationKind::Move => (Stage::Starving, Some(node)),
                _ => (Stage::Pending, None),
            },
        };
        Some((&**pod, stage, node))
    });
    ledger.book(id, entry);
}

fn clock(cache: &Cache) -> Clock {
    Clock { now: cache.now, epoch: cache.epoch.unwrap_or_default() }
}

impl Queues {
    /// `None` if there is no Queue object, and from an edit of the queues or pools until `rebuild_if_stale`.
    pub fn ledger(&self) -> Option<&Ledger> {
        self.ledger.as_ref()
    }

    pub fn object(&self, name: &Sym) -> Option<(&QueueSpec, &QueueStatus)> {
        self.specs.get(name).zip(self.statuses.get(name))
    }

    pub fn bids(&self) -> &BTreeMap<Name, Bid> {
        self.bids.all()
    }

    /// The keys of all Queues, or of all Bids.
    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        match kind {
            Kind::Queue => self.specs.keys().map(|name| Key::cluster_scoped(kind, name)).collect(),
            _ => self.bids().keys().map(|name| Key::namespaced(kind, name)).collect(),
        }
    }

    pub fn has_market(&self) -> bool {
        self.specs.values().any(|spec| spec.market.is_some())
    }

    /// The label that names a node's pool.
    pub fn pool_label(&self) -> Sym {
        self.pool_label.clone().unwrap_or(DEFAULT_POOL_LABEL.into())
    }

    pub fn set_pool_label(&mut self, label: Option<Sym>) {
        if std::mem::replace(&mut self.pool_label, label) != self.pool_label {
            self.discard_ledger();
        }
    }

    /// Stores a queue, or removes it.
    pub fn replace_queue(&mut self, name: &Sym, new: Option<(QueueSpec, QueueStatus)>) {
        if self.specs.get(name) != new.as_ref().map(|(spec, _)| spec) {
            self.discard_ledger();
        }
        if let Some((spec, status)) = new {
            self.bids.are_dirty |= self.statuses.get(name).is_some_and(|old| old.billed != status.billed);
            self.specs.insert(name.clone(), spec);
            self.statuses.insert(name.clone(), status);
        } else {
            self.specs.remove(name);
            self.statuses.remove(name);
        }
    }

    pub fn replace_bid(&mut self, name: Name, new: Option<Bid>) {
        self.bids.replace(name, new);
    }

    /// Gives the charges that each queue's status does not show yet.
    pub fn set_owed(&mut self, owed: HashMap<Sym, Credits>) {
        self.bids.set_owed(owed);
    }

    fn discard_ledger(&mut self) {
        (self.ledger, self.is_stale) = (None, true);
    }

    /// Returns whether the ledger was out of date.
    pub fn rebuild_if_stale(&mut self, cache: &mut Cache) -> bool {
        if !std::mem::take(&mut self.is_stale) {
            return false;
        }
        if self.specs.is_empty() {
            self.meters = Meters::default();
        } else {
            let nodes = cache.nodes().existing().iter().map(|id| (id, &cache.nodes()[id].node));
            let mut ledger = Ledger::new(&self.specs, &self.pool_label(), nodes);
            cache.pod_ids().for_each(|id| book(id, &mut ledger, cache));
            self.meters.start_over(&mut ledger, &self.statuses, clock(cache));
            self.ledger = Some(ledger);
            self.quote(cache);
        }
        cache.touched = self.ledger.is_some().then(Vec::new);
        cache.changes.push(Change::Queues);
        true
    }

    /// Counts what has been used since the time was `before`.
    pub fn meter(&mut self, before: Time, cache: &mut Cache) {
        if let Some(ledger) = &mut self.ledger
            && self.meters.advance(ledger, before, clock(cache))
        {
            cache.changes.push(Change::Shares);
        }
    }

    /// When past use next changes the shares.
    pub fn next_deadline(&self) -> Option<Time> {
        self.meters.next_update.filter(|_| self.ledger.is_some())
    }

    /// Since this process first saw each queue.
    pub fn resource_hours(&self, now: Time) -> Vec<ResourceHours> {
        self.meters.resource_hours(now)
    }

    /// Books again what has changed in the cache.
    pub fn follow(&mut self, cache: &mut Cache) {
        let Some(mut touched) = cache.touched.take() else { return };
        for item in touched.drain(..) {
            let Some(ledger) = &mut self.ledger else { return };
            match item {
                Touched::Pod(id) => book(id, ledger, cache),
                Touched::Node(id) => {
                    if !ledger.follow_node(id, cache.nodes().get(id).map(|state| &state.node)) {
                        self.discard_ledger();
                    }
                }
            }
        }
        cache.touched = Some(touched);
    }

    /// Whether quotes may be out of date: in who has a share or, if they are to be `exact`, in any way.
    pub fn needs_quotes(&self, exact: bool) -> bool {
        self.ledger().is_some_and(|ledger| self.bids.are_dirty || ledger.needs_quotes(exact))
    }

    /// The one thing in the ledger that a rebuild would not find again is what buyers could not afford earlier.
    #[cfg(test)]
    pub fn forget_earlier_offers(&mut self) {
        let accounts = self.ledger.iter_mut().flat_map(|ledger| &mut ledger.accounts);
        accounts.for_each(|account| account.unaffordable = None);
    }

    /// Brings the markets' prices and shares up to date.
    pub fn quote(&mut self, cache: &mut Cache) -> PriceChanges {
        let Some(ledger) = &mut self.ledger else { return PriceChanges::default() };
        let changes = self.bids.quote(ledger, &self.statuses);
        cache.changes.extend(changes.shares.then_some(Change::Shares));
        changes
    }
}
