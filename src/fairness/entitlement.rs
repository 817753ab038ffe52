//! What each queue is entitled to, by weighted water-filling down the tree.
//!
//! Each resource of each pool is divided on its own. A queue gets no more than it wants or than its `max`, and no less
//! than the part of its guarantee that it wants. Between those bounds, siblings get amounts in proportion to their weights.
//!
//! A queue wants what it runs and what it waits for. An evicted pod that is created again changes neither sum, so
//! evictions do not move the entitlements that they serve.

use std::sync::Arc;

use foldhash::HashMap;

use super::{
    Amounts, Ledger,
    pools::PoolId,
    tree::{QueueId, ROOT},
};
use crate::model::ResourceName;

/// How many answers are remembered for one state of the demand.
const REMEMBERED: usize = 8;

/// A leaf queue's part of one resource in one pool.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Entitlement {
    pub total: i128,
    /// The part of `total` that comes from its own guarantee, or from that of an ancestor.
    pub guaranteed: i128,
    /// What the guarantees of all the other queues leave of the pool.
    pub unguaranteed_to_others: i128,
}

/// For each pool and each resource that is wanted there, the entitlements by queue.
#[derive(Default)]
pub(super) struct Entitlements(HashMap<PoolId, Vec<(ResourceName, Vec<Entitlement>)>>);

impl Entitlements {
    /// `None` for a resource that the pool's nodes do not list, which is left to someone else, such as an extender.
    pub fn get(&self, leaf: QueueId, pool: PoolId, resource: &ResourceName) -> Option<Entitlement> {
        self.0.get(&pool)?.iter().find(|(name, _)| name == resource).map(|(_, by_queue)| by_queue[leaf])
    }
}

/// A correction to one leaf's demand, for waiting pods that would start in other pools than they are booked under.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct DemandShift {
    pub leaf: QueueId,
    pub by_pool: Vec<(PoolId, Amounts)>,
}

#[derive(Default)]
pub(super) struct EntitlementMemo {
    demand_revision: u64,
    known: Vec<(DemandShift, Arc<Entitlements>)>,
}

/// The least and the most that a queue can get.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Bounds {
    pub least: f64,
    pub most: f64,
    pub weight: f64,
}

/// Divides `amount`. Each gets its least, even if those come to more than the amount.
pub(super) fn water_fill(amount: f64, siblings: &[Bounds]) -> impl Iterator<Item = f64> {
    let part = |bounds: &Bounds, level: f64| (level * bounds.weight).clamp(bounds.least, bounds.most);
    let sum = |level: f64| siblings.iter().map(|bounds| part(bounds, level)).sum::<f64>();
    // The sum rises in a straight line between the levels at which a queue leaves its least or reaches its most.
    let mut levels = Vec::from_iter(siblings.iter().flat_map(|it| [it.least / it.weight, it.most / it.weight]));
    levels.sort_unstable_by(f64::total_cmp);
    let level = match levels.partition_point(|level| sum(*level) <= amount) {
        0 => 0.0,
        above if above == levels.len() => f64::MAX,
        above => {
            let (low, high) = (levels[above - 1], levels[above]);
            low + (high - low) * (amount - sum(low)) / (sum(high) - sum(low))
        }
    };
    siblings.iter().map(move |bounds| part(bounds, level))
}

/// Rounds down, but not for an error in the last digits.
fn whole_units(amount: f64) -> i128 {
    (amount * (1.0 + 1e-12) + 1e-6) as i128
}

/// The division of one resource of one pool.
struct Division<'a> {
    ledger: &'a Ledger,
    pool: PoolId,
    resource: &'a ResourceName,
    /// A leaf, and how much more it wants than the ledger shows.
    shift: (QueueId, i128),
    bounds: Vec<Bounds>,
    /// By queue: all that it gets, and the part of that which is guaranteed.
    parts: Vec<(f64, f64)>,
}

impl Division<'_> {
    /// Works upwards from the leaves, since a parent wants what its children can take.
    fn find_bounds(&mut self, queue: QueueId) -> Bounds {
        let (ledger, node) = (self.ledger, &self.ledger.tree[queue]);
        let (mut least, mut most) = (0.0_f64, 0.0_f64);
        if node.children.is_empty() {
            let usage = ledger.usage(queue, self.pool);
            let waiting = usage.pending.get(self.resource) + if self.shift.0 == queue { self.shift.1 } else { 0 };
            let held = usage.used.get(self.resource) + usage.reserved.get(self.resource);
            most = (held + if node.closed.is_some() { 0 } else { waiting }).max(0) as f64;
        }
        for &child in &node.children {
            let bounds = self.find_bounds(child);
            (least, most) = (least + bounds.least, most + bounds.most);
        }
        if let Some(max) = node.own_max(&ledger.pools[self.pool].name, self.resource) {
            most = most.min(max as f64);
        }
        let guaranteed = ledger.guaranteed(queue, self.pool).map_or(0, |amounts| amounts.get(self.resource));
        least = least.max(guaranteed as f64).min(most);
        if ledger.tree.is_outbid(queue) {
            most = least;
        }
        self.bounds[queue] = Bounds { least, most, weight: ledger.weight(queue, self.pool) };
        self.bounds[queue]
    }

    fn hand_down(&mut self, queue: QueueId, total: f64, guaranteed: f64) {
        self.parts[queue] = (total, guaranteed);
        let children = self.ledger.tree[queue].children.iter().copied();
        let wanting = Vec::from_iter(children.filter(|child| self.bounds[*child].most > 0.0));
        let bounds = Vec::from_iter(wanting.iter().map(|child| self.bounds[*child]));
        for ((child, total), guaranteed) in
            wanting.into_iter().zip(water_fill(total, &bounds)).zip(water_fill(guaranteed, &bounds))
        {
            self.hand_down(child, total, guaranteed);
        }
    }

    fn run(mut self, pool_total: i128) -> Vec<Entitlement> {
        let all_guaranteed = self.find_bounds(ROOT).least;
        self.hand_down(ROOT, pool_total as f64, 0.0);
        let entitlement = |(total, guaranteed): (f64, f64)| Entitlement {
            total: whole_units(total),
            guaranteed: whole_units(guaranteed),
            unguaranteed_to_others: whole_units((pool_total as f64 - all_guaranteed + guaranteed).max(total)),
        };
        self.parts.into_iter().map(entitlement).collect()
    }
}

impl Ledger {
    pub(super) fn entitlements(&self, shift: &DemandShift) -> Arc<Entitlements> {
        let mut memo = self.entitlement_memo.borrow_mut();
        if memo.demand_revision != self.demand_revision || memo.known.len() > REMEMBERED {
            *memo = EntitlementMemo { demand_revision: self.demand_revision, known: Vec::new() };
        }
        if let Some((_, known)) = memo.known.iter().find(|(known_for, _)| known_for == shift) {
            return known.clone();
        }
        let entitlements =
            Arc::new(Entitlements(self.pools.ids().map(|pool| (pool, self.divide(pool, shift))).collect()));
        memo.known.push((shift.clone(), entitlements.clone()));
        entitlements
    }

    fn divide(&self, pool: PoolId, shift: &DemandShift) -> Vec<(ResourceName, Vec<Entitlement>)> {
        let (all, queues, mut divided) = (self.usage(ROOT, pool), self.accounts.len(), Vec::new());
        let shifted = shift.by_pool.iter().find(|(own, _)| *own == pool).map(|(_, amounts)| amounts);
        for (resource, total) in self.pools[pool].total.iter() {
            let more = shifted.map_or(0, |amounts| amounts.get(resource));
            if more > 0 || [&all.used, &all.reserved, &all.pending].iter().any(|column| column.get(resource) > 0) {
                let (bounds, parts) = (vec![Bounds::default(); queues], vec![(0.0, 0.0); queues]);
                let division = Division { ledger: self, pool, resource, shift: (shift.leaf, more), bounds, parts };
                divided.push((resource.clone(), division.run(total)));
            }
        }
        divided
    }
}
