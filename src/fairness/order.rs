//! Whose turn it is: hierarchical dominant resource fairness (Bhattacharya et al., 2013), after guarantees.
//!
//! A queue with no pod ready to be tried is *blocked*. An inner queue's shares are its unblocked children's, each scaled
//! down to the lowest among them, and its blocked children's as they are. Resources that are used up are left out.

use std::cmp::Ordering;

use super::{
    Ledger,
    amounts::{Rank, dominant, to_float},
    pools::PoolId,
    tree::{QueueId, ROOT},
};
use crate::model::ResourceName;

#[derive(Clone, Default)]
struct Entry {
    /// The revision of the queue's book that the rest was worked out from; 0 if it has to be again.
    revision: u64,
    /// How many leaves at or below it have a pod ready.
    ready: u32,
    shares: Vec<f64>,
    /// Of the shares over the weight.
    rank: Rank,
    /// The dominant share over the weight.
    level: f64,
    /// How much of its guarantee it has, if it is short of that and wants more.
    fulfilled: Option<f64>,
    is_outbid: bool,
    /// It decides between queues that hold the same now, such as nothing.
    overuse: f64,
    /// The child whose turn it is.
    next: QueueId,
}

impl Entry {
    fn compare(&self, other: &Self) -> Ordering {
        let [own, others] = [self, other].map(|entry| entry.fulfilled.unwrap_or(1.0));
        own.total_cmp(&others)
            .then(self.is_outbid.cmp(&other.is_outbid))
            .then_with(|| self.rank.compare(&other.rank))
            .then(self.overuse.total_cmp(&other.overuse))
    }
}

#[derive(Default)]
struct PoolOrder {
    /// By queue.
    entries: Vec<Entry>,
    /// The resources that are in use, each with the pool's total and whether it is used up. All shares of others are 0.
    resources: Vec<(ResourceName, f64, bool)>,
}

/// It holds for one ledger.
#[derive(Default)]
pub(crate) struct Order(Vec<PoolOrder>);

impl Order {
    /// Says whether a leaf has a pod ready to be tried in a pool.
    pub fn set_ready(&mut self, (leaf, pool): (QueueId, PoolId), is_ready: bool, ledger: &Ledger) {
        self.0.resize_with(self.0.len().max(pool + 1), PoolOrder::default);
        let entries = &mut self.0[pool].entries;
        entries.resize_with(ledger.accounts.len(), Entry::default);
        if (entries[leaf].ready > 0) != is_ready {
            for queue in ledger.tree.chain(leaf).chain([ROOT]) {
                let entry = &mut entries[queue];
                (entry.ready, entry.revision) = (if is_ready { entry.ready + 1 } else { entry.ready - 1 }, 0);
            }
        }
    }

    /// For each pool that has a pod ready, the leaf whose turn it is.
    pub fn next(&mut self, ledger: &Ledger) -> impl Iterator<Item = (QueueId, PoolId)> {
        let waiting =
            self.0.iter_mut().enumerate().filter(|(_, order)| order.entries.first().is_some_and(|root| root.ready > 0));
        waiting.map(move |(pool, order)| (order.next(pool, ledger), pool))
    }
}

impl PoolOrder {
    fn next(&mut self, pool: PoolId, ledger: &Ledger) -> QueueId {
        if let Some(only) = self.only_ready_leaf(ledger) {
            return only;
        }
        let resources = || {
            ledger.usage(ROOT, pool).used.shared().filter_map(|(name, used)| {
                let total = ledger.pools[pool].total.find(name)?;
                Some((name, to_float(total), used >= total))
            })
        };
        if !resources().eq(self.resources.iter().map(|(name, total, is_used_up)| (name, *total, *is_used_up))) {
            self.resources = resources().map(|(name, total, is_used_up)| (name.clone(), total, is_used_up)).collect();
            self.entries.iter_mut().for_each(|entry| entry.revision = 0);
        }
        if !self.is_current(ROOT, ledger) {
            self.refresh(ROOT, pool, ledger);
        }
        let mut queue = ROOT;
        while !ledger.tree[queue].children.is_empty() {
            queue = self.entries[queue].next;
        }
        queue
    }

    /// No shares have to be worked out for a queue that has no rival.
    fn only_ready_leaf(&self, ledger: &Ledger) -> Option<QueueId> {
        let ready_child =
            |queue: &QueueId| ledger.tree[*queue].children.iter().copied().find(|it| self.entries[*it].ready > 0);
        std::iter::successors((self.entries[ROOT].ready == 1).then_some(ROOT), ready_child).last()
    }

    fn is_current(&self, queue: QueueId, ledger: &Ledger) -> bool {
        self.entries[queue].revision == ledger.accounts[queue].revision + 1
    }

    fn refresh(&mut self, queue: QueueId, pool: PoolId, ledger: &Ledger) {
        let (revision, children) = (ledger.accounts[queue].revision + 1, &ledger.tree[queue].children);
        for &child in children {
            if !self.is_current(child, ledger) {
                self.refresh(child, pool, ledger);
            }
        }
        let mut entry = std::mem::take(&mut self.entries[queue]);
        let usage = ledger.usage(queue, pool);
        let held = |name| to_float(usage.used.get(name) - usage.leaving.get(name));
        entry.shares.clear();
        if children.is_empty() {
            entry.shares.extend(self.resources.iter().map(|(name, total, _)| held(name) / total));
            entry.fulfilled = None;
        } else {
            self.gather(&mut entry, children);
        }
        if let Some(guaranteed) = ledger.guaranteed(queue, pool) {
            let is_wanted = guaranteed.iter().any(|(name, _)| usage.pending.get(name) + usage.reserved.get(name) > 0);
            let fulfilled = dominant(guaranteed.iter().map(|(name, amount)| held(name) / amount as f64));
            entry.fulfilled = (is_wanted && fulfilled < 1.0).then_some(fulfilled);
        }
        let weight = ledger.weight(queue, pool);
        entry.rank.set(entry.shares.iter().map(|share| share / weight));
        entry.level = dominant(entry.shares.iter().copied()) / weight;
        entry.overuse = ledger.overuse(queue, pool);
        self.entries[queue] = Entry { revision, is_outbid: ledger.tree.is_outbid(queue), ..entry };
    }

    /// Works out an inner queue's entry from its children's.
    fn gather(&self, entry: &mut Entry, children: &[QueueId]) {
        let unblocked = || children.iter().copied().filter(|child| self.entries[*child].ready > 0);
        let next = unblocked().min_by(|a, b| self.entries[*a].compare(&self.entries[*b]));
        (entry.next, entry.fulfilled) =
            (next.unwrap_or(children[0]), next.and_then(|next| self.entries[next].fulfilled));

        let level = |child: QueueId| self.entries[child].level;
        // A buyer with no share waits behind all the others, so its level says nothing of theirs.
        let competes = |child: &QueueId| self.entries[*child].ready > 0 && !self.entries[*child].is_outbid;
        let lowest = unblocked().filter(competes).map(level).fold(f64::INFINITY, f64::min);
        entry.shares.resize(self.resources.len(), 0.0);
        for &child in children {
            let shares = &self.entries[child].shares;
            let scale = if competes(&child) && level(child) > lowest { lowest / level(child) } else { 1.0 };
            for ((sum, share), _) in
                entry.shares.iter_mut().zip(shares).zip(&self.resources).filter(|(_, (.., is_used_up))| !is_used_up)
            {
                *sum += share * scale;
            }
        }
    }
}
