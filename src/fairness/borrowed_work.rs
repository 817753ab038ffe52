//! The pods that are borrowed, kept from one reclaim to the next.
//!
//! `protection.rs` has the rule, which goes through all of a queue's pods in a pool. It is applied again only if the
//! answer may differ. In particular, the end of a borrowed pod changes nothing for the others.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{
    Ledger,
    entitlement::{Entitlements, PoolEntitlements},
    pools::PoolId,
    protection::{Protection, is_evictable},
    tree::QueueId,
};
use crate::{
    cache::{Cache, Cursor, Journal, NodeId, NodeSet, PodId},
    model::{Key, ResourceName, Shape, Shared},
};

/// All that the rule reads of a pod that is placed and not terminating.
#[derive(Clone, PartialEq)]
struct RunningPod {
    id: PodId,
    leaf: QueueId,
    pool: PoolId,
    shape: Shared<Shape>,
    started: u32,
    is_evictable: bool,
}

/// For each resource, the parts of an entitlement that are less than what the queue uses. The others limit nothing.
type BindingLimits = Vec<(ResourceName, [Option<i128>; 3])>;

/// The running pods of one leaf in one pool.
#[derive(Default)]
struct Holding {
    pods: HashSet<PodId>,
    borrowed: usize,
    in_gangs: usize,
    /// What the pods were last judged by. `None` if they have to be judged again.
    limits: Option<BindingLimits>,
    /// The serial number of entitlements that are known to have the same limits, if the leaf's use is as it was.
    checked_with: Option<u64>,
}

/// The pods that one claimant may take from other queues.
#[derive(Clone, Default)]
pub(crate) struct Reclaimable {
    /// It also has the borrowed pods of other pools, which may be out of date.
    pods: Arc<HashMap<PodId, (QueueId, PoolId)>>,
    pools: Vec<PoolId>,
    /// The leaves whose pods count in any pool.
    whole_leaves: Vec<QueueId>,
    /// The claimant's own, if that has borrowed pods.
    pub own_leaf: Option<QueueId>,
    has_any: bool,
    /// Where `Ledger::catch_up_on_borrowed` stood when it was made. `None` if these are not the borrowed pods.
    pub made_at: Option<Cursor>,
    /// How many pods had to be judged for it.
    pub judged: usize,
}

impl Reclaimable {
    /// These pods, in whatever pools they are.
    pub(super) fn exactly(pods: HashMap<PodId, (QueueId, PoolId)>, judged: usize) -> Self {
        let pools = Vec::from_iter(HashSet::from_iter(pods.values().map(|(_, pool)| *pool)));
        Self { has_any: !pods.is_empty(), pods: Arc::new(pods), pools, judged, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        !self.has_any
    }

    pub fn contains(&self, id: PodId) -> bool {
        let counts = |(leaf, pool): &(QueueId, PoolId)| {
            Some(*leaf) != self.own_leaf && (self.pools.contains(pool) || self.whole_leaves.contains(leaf))
        };
        self.has_any && self.pods.get(&id).is_some_and(counts)
    }

    /// Whether this claimant, or one of another queue or pool, might take the pod.
    pub fn is_borrowed(&self, id: PodId) -> bool {
        self.pods.contains_key(&id)
    }
}

#[derive(Default)]
pub(super) struct BorrowedWork {
    cursors: [Cursor; 2],
    sizes_revision: u64,
    by_node: Vec<Vec<RunningPod>>,
    /// The nodes with a pod whose eviction was refused. That lapses with no change in the cache.
    with_refusals: NodeSet,
    holdings: HashMap<PoolId, HashMap<QueueId, Holding>>,
    /// For each gang, how many running members it has in each pool.
    gang_pools: HashMap<Key, SmallVec<[(PoolId, i32); 1]>>,
    /// The leaves that have had a gang in several pools. Their pods are judged in all pools at once.
    whole_leaves: HashSet<QueueId>,
    borrowed: Arc<HashMap<PodId, (QueueId, PoolId)>>,
    /// The nodes where a pod has become borrowed, or has ceased to be.
    changes: Journal,
}

impl BorrowedWork {
    fn holding(&mut self, leaf: QueueId, pool: PoolId) -> &mut Holding {
        self.holdings.entry(pool).or_default().entry(leaf).or_default()
    }

    /// Records that a leaf's demand in a pool has changed.
    pub fn touch(&mut self, leaf: QueueId, pool: PoolId) {
        if let Some(holding) = self.holdings.get_mut(&pool).and_then(|holdings| holdings.get_mut(&leaf)) {
            holding.checked_with = None;
        }
    }

    fn catch_up(&mut self, ledger: &Ledger, cache: &Cache) {
        let mut changed = std::mem::take(&mut self.with_refusals);
        cache.catch_up_on_victims(&mut self.cursors, |node| changed.set(node, true));
        self.by_node.resize(cache.nodes().capacity(), Vec::new());
        // A pod may have gone from one of the nodes to another, so all removals come first.
        let mut added = Vec::new();
        for node in changed.iter() {
            let ids = cache.nodes().get(node).into_iter().flat_map(|state| state.pods.iter().copied());
            let new = Vec::from_iter(ids.filter_map(|id| running_pod(id, ledger, cache)));
            let old = std::mem::take(&mut self.by_node[node.index()]);
            old.iter().filter(|pod| !new.contains(pod)).for_each(|pod| self.remove(pod, node));
            added.extend(new.iter().filter(|pod| !old.contains(pod)).cloned());
            self.with_refusals
                .set(node, new.iter().any(|pod| cache.disruptions().refusal(pod.id, cache.now).is_some()));
            self.by_node[node.index()] = new;
        }
        added.iter().for_each(|pod| self.add(pod));
        if std::mem::replace(&mut self.sizes_revision, cache.gangs().sizes_revision) != self.sizes_revision {
            let all = self.holdings.values_mut().flat_map(HashMap::values_mut);
            all.filter(|holding| holding.in_gangs > 0).for_each(|holding| holding.limits = None);
        }
    }

    fn add(&mut self, pod: &RunningPod) {
        let holding = self.holding(pod.leaf, pod.pool);
        holding.pods.insert(pod.id);
        holding.limits = None;
        self.count_member(pod, 1);
    }

    fn remove(&mut self, pod: &RunningPod, node: NodeId) {
        let was_borrowed = self.set_borrowed(pod.id, (pod.leaf, pod.pool), node, false);
        let holding = self.holding(pod.leaf, pod.pool);
        holding.pods.remove(&pod.id);
        holding.checked_with = None;
        // Borrowed work uses none of the entitlement. But what is left of a gang might now fit in it.
        holding.limits.take_if(|_| !was_borrowed || pod.shape.membership.gang.is_some());
        self.count_member(pod, -1);
    }

    fn count_member(&mut self, pod: &RunningPod, sign: i32) {
        let Some(key) = &pod.shape.membership.gang else { return };
        let holding = self.holding(pod.leaf, pod.pool);
        holding.in_gangs = holding.in_gangs.wrapping_add_signed(sign as isize);
        let pools = self.gang_pools.entry(key.clone()).or_default();
        match pools.iter_mut().find(|(pool, _)| *pool == pod.pool) {
            Some((_, count)) => *count += sign,
            None => pools.push((pod.pool, sign)),
        }
        pools.retain(|(_, count)| *count > 0);
        match pools.len() {
            0 => _ = self.gang_pools.remove(key),
            1 => {}
            _ => _ = self.whole_leaves.insert(pod.leaf),
        }
    }

    /// Returns whether the pod was borrowed before.
    fn set_borrowed(&mut self, id: PodId, (leaf, pool): (QueueId, PoolId), node: NodeId, is_borrowed: bool) -> bool {
        let was_borrowed = self.borrowed.contains_key(&id);
        if was_borrowed != is_borrowed {
            let borrowed = Arc::make_mut(&mut self.borrowed);
            _ = if is_borrowed { borrowed.insert(id, (leaf, pool)) } else { borrowed.remove(&id) };
            let holding = self.holding(leaf, pool);
            holding.borrowed = if is_borrowed { holding.borrowed + 1 } else { holding.borrowed - 1 };
            self.changes.record(node);
        }
        was_borrowed
    }

    /// Judges a leaf's pods in some pools together. Returns how many that was.
    fn judge(
        &mut self,
        leaf: QueueId,
        pools: &[PoolId],
        entitlements: &Entitlements,
        ledger: &Ledger,
        cache: &Cache,
    ) -> usize {
        let (mut pods, mut is_borrowing) = (Vec::new(), false);
        for &pool in pools {
            let holding = self.holding(leaf, pool);
            is_borrowing |= holding.limits.iter().flatten().any(|(_, [total, ..])| total.is_some());
        }
        for &pool in pools {
            let holding = self.holding(leaf, pool);
            pods.extend(holding.pods.iter().take_while(|_| is_borrowing || holding.borrowed > 0).map(|id| (*id, pool)));
        }
        let pool_of = HashMap::from_iter(pods.iter().copied());
        for (id, protection) in ledger.protect(leaf, pods, entitlements, cache) {
            if let Some(node) = cache.node_of(id) {
                self.set_borrowed(id, (leaf, pool_of[&id]), node, is_borrowing && protection == Protection::Borrowed);
            }
        }
        pool_of.len()
    }
}

impl Holding {
    /// Takes the limits that hold now. Returns whether the pods have to be judged again.
    fn follow(&mut self, (leaf, pool): (QueueId, PoolId), entitlements: &PoolEntitlements, ledger: &Ledger) -> bool {
        if self.limits.is_some() && self.checked_with == Some(entitlements.serial) {
            return false;
        }
        let own = entitlements.of_leaf(leaf);
        if self.limits.as_ref().is_some_and(Vec::is_empty) && !own.may_limit() {
            return false;
        }
        self.checked_with = Some(entitlements.serial);
        let has_guarantee = own.has_guarantee();
        let binding = |(name, used): (&ResourceName, i128)| {
            let it = own.get(name)?;
            let limits = [
                (it.total, has_guarantee || *name != ResourceName::Pods),
                (it.guaranteed, has_guarantee),
                (it.unguaranteed_to_others, has_guarantee),
            ];
            let binding = limits.map(|(limit, counts)| (counts && limit < used).then_some(limit));
            binding.iter().any(Option::is_some).then(|| (name.clone(), binding))
        };
        let limits = || ledger.usage(leaf, pool).used.iter().filter_map(binding);
        let is_same = self.limits.as_ref().is_some_and(|old| limits().eq(old.iter().cloned()));
        if !is_same {
            self.limits = Some(limits().collect());
        }
        !is_same
    }
}

fn running_pod(id: PodId, ledger: &Ledger, cache: &Cache) -> Option<RunningPod> {
    let (pod, booking) = (cache.get(id).filter(|pod| !pod.terminating)?, ledger.bookings.get(&id)?);
    let (shape, started) = (pod.shape.clone(), pod.start_time());
    Some(RunningPod {
        id,
        leaf: booking.queue,
        pool: booking.pool,
        shape,
        started,
        is_evictable: is_evictable(id, cache),
    })
}

impl Ledger {
    /// The borrowed pods of the other leaves in some pools. A pod that berth is about to evict is among them, so that
    /// a plan does not undo its own reason.
    pub(super) fn borrowed(
        &self,
        claimant: QueueId,
        pools: Vec<PoolId>,
        entitlements: &Entitlements,
        cache: &Cache,
    ) -> Reclaimable {
        let work = &mut *self.borrowed_work.borrow_mut();
        work.catch_up(self, cache);
        let (mut judged, mut whole_leaves, mut due) = (0, Vec::new(), Vec::new());
        for &pool in &pools {
            let of_pool = entitlements.of_pool(pool);
            for (&leaf, holding) in work.holdings.entry(pool).or_default() {
                if work.whole_leaves.contains(&leaf) {
                    whole_leaves.extend((!whole_leaves.contains(&leaf)).then_some(leaf));
                } else if holding.follow((leaf, pool), &of_pool, self) {
                    due.push((leaf, vec![pool]));
                }
            }
        }
        for &leaf in &whole_leaves {
            let (own_pools, mut is_due) =
                (Vec::from_iter(self.accounts[leaf].account.pools().map(|(pool, _)| pool)), false);
            for &pool in &own_pools {
                is_due |= work.holding(leaf, pool).follow((leaf, pool), &entitlements.of_pool(pool), self);
            }
            due.extend(is_due.then_some((leaf, own_pools)));
        }
        for (leaf, pools) in due {
            judged += work.judge(leaf, &pools, entitlements, self, cache);
        }
        let borrowers = || pools.iter().flat_map(|pool| &work.holdings[pool]).filter(|(_, it)| it.borrowed > 0);
        let is_borrower = |pool| work.holdings[pool].get(&claimant).is_some_and(|it| it.borrowed > 0);
        let own_leaf = (pools.iter().any(is_borrower) || whole_leaves.contains(&claimant)).then_some(claimant);
        let has_any = borrowers().any(|(leaf, _)| *leaf != claimant);
        let (pods, made_at) = (work.borrowed.clone(), Some(work.changes.head()));
        Reclaimable { pods, pools, whole_leaves, own_leaf, has_any, made_at, judged }
    }

    /// A leaf's pods that are placed and not terminating, with their pools.
    pub(super) fn running_in(&self, leaf: QueueId, cache: &Cache) -> Vec<(PodId, PoolId)> {
        let work = &mut *self.borrowed_work.borrow_mut();
        work.catch_up(self, cache);
        let pools = self.accounts[leaf].account.pools().map(|(pool, _)| pool);
        let holdings = pools.filter_map(|pool| Some((pool, work.holdings.get(&pool)?.get(&leaf)?)));
        holdings.flat_map(|(pool, holding)| holding.pods.iter().map(move |id| (*id, pool))).collect()
    }

    /// Visits the nodes whose borrowed pods have changed after `cursor`. It does nothing, and returns false, unless
    /// `reclaimable` has the borrowed pods as they now are.
    pub fn catch_up_on_borrowed(
        &self,
        reclaimable: &Reclaimable,
        cursor: &mut Cursor,
        visit: impl FnMut(NodeId),
    ) -> bool {
        let changes = &self.borrowed_work.borrow().changes;
        let is_current = reclaimable.made_at == Some(changes.head());
        if is_current {
            changes.catch_up(cursor, visit);
        }
        is_current
    }
}
