//! What each queue is entitled to, by weighted water-filling down the tree.
//!
//! Each resource of each pool is divided on its own. A queue gets no more than it wants or than its `max`, and no less
//! than the part of its guarantee that it wants. Between those bounds, siblings get amounts in proportion to their weights.
//!
//! A queue wants what it runs and what it waits for. An evicted pod that is created again changes neither sum, so
//! evictions do not move the entitlements that they serve.

mod memo;

use std::{cell::RefCell, collections::BTreeSet, ops::Range, sync::Arc};

pub(super) use self::memo::EntitlementMemo;

use super::{
    Amounts, Ledger,
    amounts::to_float,
    ledger::{Usage, insert_sorted},
    pools::PoolId,
    tree::{QueueId, ROOT},
};
use crate::model::ResourceName;

/// A leaf queue's part of one resource in one pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Entitlement {
    pub total: i128,
    /// The part of `total` that comes from its own guarantee, or from that of an ancestor.
    pub guaranteed: i128,
    /// What the guarantees of all the other queues leave of the pool.
    pub unguaranteed_to_others: i128,
}

/// One resource of one pool, divided.
#[derive(Clone)]
struct Parts {
    resource: ResourceName,
    /// What the guarantees leave of the pool.
    unguaranteed: f64,
    /// What is left of the pool once every queue has all that it can take. It is negative if there is too little.
    spare: f64,
    /// What each leaf wants, by position.
    wanted: Vec<f64>,
    /// For each queue that may want some: all that it gets, and the part of that which is guaranteed.
    by_position: Vec<(f64, f64)>,
}

#[derive(Clone, Copy)]
struct DividedQueue {
    id: QueueId,
    /// Its position in the parts.
    position: usize,
    has_guarantee: bool,
    /// Whether it gets less of something than it wants.
    is_short: bool,
}

/// The entitlements to each resource that is wanted in one pool.
#[derive(Clone)]
pub(super) struct PoolEntitlements {
    /// Two with the same number limit every leaf's pods alike.
    pub serial: u64,
    parts: Vec<Parts>,
    /// Each queue that may want something, by id.
    queues: Vec<DividedQueue>,
    /// The leaf whose demand was corrected, if any. It may stand in for another, if neither has had a pod in the pool.
    shifted: Option<QueueId>,
}

impl PoolEntitlements {
    pub fn of_leaf(&self, leaf: QueueId) -> LeafEntitlements<'_> {
        let index = self.queues.binary_search_by_key(&leaf, |queue| queue.id).ok();
        LeafEntitlements { parts: &self.parts, queue: index.map(|index| self.queues[index]) }
    }
}

/// One leaf's entitlements in one pool.
pub(super) struct LeafEntitlements<'a> {
    parts: &'a [Parts],
    /// `None` if it wants nothing there.
    queue: Option<DividedQueue>,
}

impl LeafEntitlements<'_> {
    /// Whether it or an ancestor has a guarantee in the pool.
    pub fn has_guarantee(&self) -> bool {
        self.queue.is_some_and(|queue| queue.has_guarantee)
    }

    /// If not, no part of the entitlements limits any of its pods.
    pub fn may_limit(&self) -> bool {
        self.queue.is_some_and(|queue| queue.has_guarantee || queue.is_short)
    }

    /// `None` for a resource that the pool's nodes do not list, which is left to someone else, such as an extender.
    pub fn get(&self, resource: &ResourceName) -> Option<Entitlement> {
        let parts = &self.parts[self.parts.binary_search_by(|parts| parts.resource.cmp(resource)).ok()?];
        let (total, guaranteed) = self.queue.map_or((0.0, 0.0), |queue| parts.by_position[queue.position]);
        Some(Entitlement {
            total: whole_units(total),
            guaranteed: whole_units(guaranteed),
            unguaranteed_to_others: whole_units((parts.unguaranteed + guaranteed).max(total)),
        })
    }
}

/// The entitlements in all pools. A pool is divided when it is first asked about.
#[derive(Clone)]
pub(super) struct Entitlements<'a> {
    ledger: &'a Ledger,
    shift: DemandShift,
    last_pool: RefCell<Option<(PoolId, Arc<PoolEntitlements>)>>,
}

impl Entitlements<'_> {
    pub fn of_pool(&self, pool: PoolId) -> Arc<PoolEntitlements> {
        self.ledger.pool_entitlements(pool, &self.shift)
    }

    pub fn get(&self, leaf: QueueId, pool: PoolId, resource: &ResourceName) -> Option<Entitlement> {
        let mut last = self.last_pool.borrow_mut();
        last.take_if(|(own, _)| *own != pool);
        let (_, of_pool) = last.get_or_insert_with(|| (pool, self.of_pool(pool)));
        let leaf = match of_pool.shifted {
            Some(stand_in) if leaf == self.shift.leaf => stand_in,
            Some(stand_in) if leaf == stand_in => self.shift.leaf,
            _ => leaf,
        };
        of_pool.of_leaf(leaf).get(resource)
    }
}

/// A correction to one leaf's demand, for waiting pods that would start in other pools than they are booked under.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct DemandShift {
    pub leaf: QueueId,
    pub by_pool: Vec<(PoolId, Amounts)>,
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
    let level_between = || {
        let mut levels = Vec::from_iter(siblings.iter().flat_map(|it| [it.least / it.weight, it.most / it.weight]));
        levels.sort_unstable_by(f64::total_cmp);
        levels.dedup();
        match levels.partition_point(|level| sum(*level) <= amount) {
            0 => 0.0,
            above if above == levels.len() => f64::MAX,
            above => {
                let (low, high) = (levels[above - 1], levels[above]);
                low + (high - low) * (amount - sum(low)) / (sum(high) - sum(low))
            }
        }
    };
    let (least, most) = siblings.iter().fold((0.0, 0.0), |(least, most), it| (least + it.least, most + it.most));
    let level = match () {
        () if amount >= most => f64::MAX,
        () if amount <= least => 0.0,
        () => level_between(),
    };
    siblings.iter().map(move |bounds| part(bounds, level))
}

/// Rounds down, but not for an error in the last digits.
fn whole_units(amount: f64) -> i128 {
    let rounded_up = amount * (1.0 + 1e-12) + 1e-6;
    // The wide conversion is several times as slow.
    if rounded_up < 9e18 { (rounded_up as i64).into() } else { rounded_up as i128 }
}

/// The division of one resource of one pool.
struct Division<'a> {
    ledger: &'a Ledger,
    pool: PoolId,
    resource: &'a ResourceName,
    /// A leaf, and how much more it wants than the ledger shows.
    shift: (QueueId, i128),
    /// The queues that may want some, with parents before their children.
    queues: &'a [WantingQueue<'a>],
    /// In the order of `queues`.
    bounds: Vec<Bounds>,
    wanted: Vec<f64>,
    parts: Vec<(f64, f64)>,
}

struct WantingQueue<'a> {
    id: QueueId,
    usage: &'a Usage,
    weight: f64,
    guaranteed: Option<&'a Amounts>,
    /// Their positions in the list.
    children: Range<usize>,
}

impl Usage {
    /// What a leaf with this usage wants, if it waits for `shift` more than the ledger shows.
    fn wanted(&self, resource: &ResourceName, shift: i128, is_closed: bool) -> f64 {
        let waiting = if is_closed { 0 } else { self.pending.get(resource) + shift };
        to_float((self.used.get(resource) + self.reserved.get(resource) + waiting).max(0))
    }
}

impl Division<'_> {
    /// Works upwards from the leaves, since a parent wants what its children can take.
    fn find_bounds(&mut self) {
        let ledger = self.ledger;
        for (position, WantingQueue { id, usage, weight, guaranteed, children }) in self.queues.iter().enumerate().rev()
        {
            let (node, of_children) = (&ledger.tree[*id], self.bounds[children.clone()].iter());
            let (least, mut most) =
                of_children.fold((0.0, 0.0), |(least, most), it| (least + it.least, most + it.most));
            if node.children.is_empty() {
                let shift = if self.shift.0 == *id { self.shift.1 } else { 0 };
                most = usage.wanted(self.resource, shift, node.closed.is_some());
                self.wanted[position] = most;
            }
            if let Some(max) = node.own_max(&ledger.pools[self.pool].name, self.resource) {
                most = most.min(max as f64);
            }
            let guaranteed = guaranteed.map_or(0, |amounts| amounts.get(self.resource));
            let least = f64::max(least, to_float(guaranteed)).min(most);
            let most = if ledger.tree.is_outbid(*id) { least } else { most };
            self.bounds[position] = Bounds { least, most, weight: *weight };
        }
    }

    fn hand_down(&mut self) {
        for (position, WantingQueue { children, .. }) in self.queues.iter().enumerate() {
            if !children.is_empty() {
                let ((total, guaranteed), bounds) = (self.parts[position], &self.bounds[children.clone()]);
                let parts = water_fill(total, bounds).zip(water_fill(guaranteed, bounds));
                self.parts[children.clone()].iter_mut().zip(parts).for_each(|(own, part)| *own = part);
            }
        }
    }

    fn run(mut self, pool_total: i128, queues: &mut [DividedQueue]) -> Parts {
        self.find_bounds();
        self.parts[0] = (pool_total as f64, 0.0);
        self.hand_down();
        for ((queue, (total, _)), wanted) in queues.iter_mut().zip(&self.parts).zip(&self.wanted) {
            queue.is_short |= total < wanted;
        }
        let [unguaranteed, spare] = [self.bounds[0].least, self.bounds[0].most].map(|taken| pool_total as f64 - taken);
        Parts { resource: self.resource.clone(), unguaranteed, spare, wanted: self.wanted, by_position: self.parts }
    }
}

impl Ledger {
    pub(super) fn entitlements(&self, shift: DemandShift) -> Entitlements<'_> {
        Entitlements { ledger: self, shift, last_pool: RefCell::default() }
    }

    /// The root, and the queues that have had a pod in the pool or are about to, with parents before their children.
    fn wanting_queues(&self, pool: PoolId, shifted: QueueId) -> Vec<WantingQueue<'_>> {
        let wanting = |id| WantingQueue {
            id,
            usage: self.usage(id, pool),
            weight: self.weight(id, pool),
            guaranteed: self.guaranteed(id, pool),
            children: 0..0,
        };
        let mut by_parent = self.queues_by_pool.get(&pool).cloned().unwrap_or_default();
        self.tree.chain(shifted).for_each(|id| insert_sorted(&mut by_parent, (self.tree[id].parent, id)));
        let (mut queues, mut position) = (Vec::with_capacity(by_parent.len() + 1), 0);
        queues.push(wanting(ROOT));
        while position < queues.len() {
            let (id, first) = (queues[position].id, queues.len());
            if !self.tree[id].children.is_empty() {
                let rest = &by_parent[by_parent.partition_point(|(parent, _)| *parent < id)..];
                queues.extend(rest.iter().take_while(|(parent, _)| *parent == id).map(|(_, child)| wanting(*child)));
            }
            queues[position].children = first..queues.len();
            position += 1;
        }
        queues
    }

    /// The resources that some pod in the pool wants.
    fn wanted_resources<'a>(&'a self, pool: PoolId, shifted: &'a Amounts) -> BTreeSet<&'a ResourceName> {
        let all = self.usage(ROOT, pool);
        let amounts = [&all.used, &all.reserved, &all.pending, shifted].into_iter().flat_map(Amounts::iter);
        amounts.filter(|(_, amount)| *amount > 0).map(|(name, _)| name).collect()
    }

    fn divide(&self, pool: PoolId, shift: Option<(QueueId, &Amounts)>, serial: u64) -> PoolEntitlements {
        let none = Amounts::NONE;
        let (leaf, shifted) = shift.unwrap_or((ROOT, &none));
        let (wanted, queues) = (self.wanted_resources(pool, shifted), self.wanting_queues(pool, leaf));
        let undivided = |(position, queue): (_, &WantingQueue)| DividedQueue {
            id: queue.id,
            position,
            has_guarantee: false,
            is_short: false,
        };
        let mut divided = Vec::from_iter(queues.iter().enumerate().map(undivided));
        for (position, WantingQueue { guaranteed, children, .. }) in queues.iter().enumerate() {
            if divided[position].has_guarantee || guaranteed.is_some() {
                children.clone().chain([position]).for_each(|position| divided[position].has_guarantee = true);
            }
        }
        let divide = |resource| {
            let division = Division {
                ledger: self,
                pool,
                resource,
                shift: (leaf, shifted.get(resource)),
                queues: &queues,
                bounds: vec![Bounds::default(); queues.len()],
                wanted: vec![0.0; queues.len()],
                parts: vec![(0.0, 0.0); queues.len()],
            };
            Some(division.run(self.pools[pool].total.find(resource)?, &mut divided))
        };
        let parts = wanted.into_iter().filter_map(divide).collect();
        divided.sort_unstable_by_key(|queue| queue.id);
        PoolEntitlements { serial, parts, queues: divided, shifted: shift.map(|(leaf, _)| leaf) }
    }
}
