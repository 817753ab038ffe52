//! What each queue, user and application holds and waits for in each pool. It is stored nowhere, and can be
//! rebuilt from the queues, the nodes and the pods.

use std::{
    cell::RefCell,
    collections::{BTreeMap, hash_map::Entry},
    time::Duration,
};

use foldhash::HashMap;

use super::{
    Amounts,
    borrowed_work::BorrowedWork,
    entitlement::EntitlementMemo,
    market::{BuyerAccount, SellerTerms, Unaffordable},
    pools::{ALL, PoolId, Pools},
    tree::{QueueId, ROOT, Tree},
};
use crate::{
    cache::{NodeId, PodId},
    model::{Demand, Node, PastUse, Pod, QueueSpec, Shape, Shared, Sym},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Pending,
    /// It has a starvation reservation. That gives its queue nothing yet, so it counts as pending.
    Starving,
    /// It is nominated to a node.
    Reserved,
    Used,
    /// It still uses its room, but is terminating or being evicted.
    Leaving,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Usage {
    pub used: Amounts,
    /// The part of `used` that is for driver pods, such as those of Spark.
    pub drivers: Amounts,
    /// The part of `used` that is for pods on their way out.
    pub leaving: Amounts,
    pub reserved: Amounts,
    pub reserved_drivers: Amounts,
    pub pending: Amounts,
    /// A part of `pending`.
    pub starving: Amounts,
}

static UNUSED: Usage = Usage {
    used: Amounts::NONE,
    drivers: Amounts::NONE,
    leaving: Amounts::NONE,
    reserved: Amounts::NONE,
    reserved_drivers: Amounts::NONE,
    pending: Amounts::NONE,
    starving: Amounts::NONE,
};

/// The usage of a queue, a user or an application, by pool.
#[derive(Default)]
pub(super) struct Account {
    /// Sorted.
    pools: Vec<(PoolId, Usage)>,
    /// The ledger's revision when it last changed.
    pub revision: u64,
}

impl Account {
    fn position(&self, pool: PoolId) -> Result<usize, usize> {
        self.pools.binary_search_by_key(&pool, |(own, _)| *own)
    }

    pub fn get(&self, pool: PoolId) -> &Usage {
        self.position(pool).map_or(&UNUSED, |index| &self.pools[index].1)
    }

    /// Whether it has ever had a pod in the pool.
    pub fn knows(&self, pool: PoolId) -> bool {
        self.position(pool).is_ok()
    }

    /// The real pools that it has ever had a pod in.
    pub fn pools(&self) -> impl Iterator<Item = (PoolId, &Usage)> + Clone {
        self.pools.iter().filter(|(pool, _)| *pool != ALL).map(|(pool, usage)| (*pool, usage))
    }

    pub fn is_using(&self) -> bool {
        self.pools.iter().any(|(_, usage)| !usage.used.is_empty())
    }

    fn is_empty(&self) -> bool {
        self.pools.iter().all(|(_, usage)| *usage == UNUSED)
    }

    fn charge(&mut self, pool: PoolId, Booking { stage, shape, .. }: &Booking, sign: i32) {
        let index = self.position(pool).unwrap_or_else(|index| {
            self.pools.insert(index, (pool, Usage::default()));
            index
        });
        let Usage { used, drivers, leaving, reserved, reserved_drivers, pending, starving } = &mut self.pools[index].1;
        let (whole, driving, part) = match stage {
            Stage::Pending => (pending, None, None),
            Stage::Starving => (pending, None, Some(starving)),
            Stage::Reserved => (reserved, Some(reserved_drivers), None),
            Stage::Used => (used, Some(drivers), None),
            Stage::Leaving => (used, Some(drivers), Some(leaving)),
        };
        let columns = [Some(whole), driving.filter(|_| shape.membership.is_driver), part];
        columns.into_iter().flatten().for_each(|column| column.charge(&shape.demand, sign));
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Booking {
    pub queue: QueueId,
    pub pool: PoolId,
    pub stage: Stage,
    pub shape: Shared<Shape>,
}

impl Booking {
    pub fn is_placed(&self) -> bool {
        matches!(self.stage, Stage::Used | Stage::Leaving)
    }

    /// What it adds to all that its queue holds and wants.
    fn demand(&self) -> (QueueId, PoolId, &Shared<Demand>) {
        (self.queue, self.pool, &self.shape.demand)
    }
}

/// All that is kept for one queue. Its account includes its descendants'.
#[derive(Default)]
pub(super) struct QueueAccounts {
    pub account: Account,
    /// By namespace. An inner queue keeps them only if it limits them.
    pub users: HashMap<Sym, Account>,
    /// By namespace and name.
    pub applications: HashMap<(Sym, Sym), Account>,
    pub guaranteed: Vec<(PoolId, Amounts)>,
    /// Set if it sells to its children.
    pub offer: SellerTerms,
    /// These two are set if it buys from its parent.
    pub position: BuyerAccount,
    pub unaffordable: Option<Unaffordable>,
    /// These two are set if its parent has `fairShare`. The second is by pool.
    pub past_use: Option<PastUse>,
    pub overuse: Vec<f64>,
    /// The ledger's revision when the account or the weight last changed.
    pub revision: u64,
}

pub(crate) struct Ledger {
    pub(super) tree: Tree,
    pub pools: Pools,
    /// By queue.
    pub(super) accounts: Vec<QueueAccounts>,
    pub(super) bookings: HashMap<PodId, Booking>,
    /// For each pool, the queues that have ever had a pod there, as sorted pairs of a parent and a child.
    pub(super) queues_by_pool: HashMap<PoolId, Vec<(QueueId, QueueId)>>,
    /// Whether sums over the whole cluster are kept too.
    sums_pools: bool,
    pub(super) revision: u64,
    /// The revision at the last change that may move entitlements. Placing a waiting pod is no such change.
    pub(super) demand_revision: u64,
    /// The revision when the markets were last quoted.
    pub(super) quoted_at: u64,
    pub(super) entitlement_memo: RefCell<EntitlementMemo>,
    pub(super) borrowed_work: RefCell<BorrowedWork>,
}

pub(super) fn insert_sorted<T: Ord>(list: &mut Vec<T>, item: T) {
    if let Err(position) = list.binary_search(&item) {
        list.insert(position, item);
    }
}

fn charge_within<K: Eq + std::hash::Hash>(
    accounts: &mut HashMap<K, Account>,
    key: K,
    booking: &Booking,
    sign: i32,
    revision: u64,
) {
    let mut entry = match accounts.entry(key) {
        Entry::Occupied(entry) => entry,
        vacant @ Entry::Vacant(_) => vacant.insert_entry(Account::default()),
    };
    entry.get_mut().charge(booking.pool, booking, sign);
    entry.get_mut().revision = revision;
    if sign < 0 && entry.get().is_empty() {
        entry.remove();
    }
}

impl Ledger {
    /// With no pod booked.
    pub fn new<'a>(
        specs: &BTreeMap<Sym, QueueSpec>,
        label: &Sym,
        nodes: impl Iterator<Item = (NodeId, &'a Node)>,
    ) -> Self {
        let (tree, mut pools) = (Tree::new(specs), Pools::new(label.clone()));
        let mut accounts = Vec::new();
        for node in &tree.nodes {
            let (mut guaranteed, mut everywhere) = (Vec::new(), Amounts::NONE);
            for quota in &node.spec.pools {
                let (pool, mut amounts) = (pools.open(&quota.pool), Amounts::NONE);
                for (name, amount) in quota.guaranteed.iter().filter(|_| node.fault.is_none()) {
                    [&mut amounts, &mut everywhere].into_iter().for_each(|sum| sum.add(name, (*amount).into()));
                }
                guaranteed.push((pool, amounts));
            }
            guaranteed.push((ALL, everywhere));
            guaranteed.retain(|(_, amounts)| !amounts.is_empty());
            accounts.push(QueueAccounts { guaranteed, ..QueueAccounts::default() });
        }
        nodes.for_each(|(id, node)| _ = pools.assign(id, Some(node)));
        let sums_pools = pools.are_several();
        Self {
            tree,
            pools,
            accounts,
            bookings: HashMap::default(),
            queues_by_pool: HashMap::default(),
            sums_pools,
            revision: 1,
            demand_revision: 1,
            quoted_at: 0,
            entitlement_memo: RefCell::default(),
            borrowed_work: RefCell::default(),
        }
    }

    /// Follows a node's change or removal. Returns false if the ledger has to be rebuilt.
    pub fn follow_node(&mut self, id: NodeId, node: Option<&Node>) -> bool {
        self.revision += 1;
        self.forget_entitlements();
        !self.pools.assign(id, node)
    }

    /// For a change to the pools or the weights, which may move any entitlement.
    pub(super) fn forget_entitlements(&mut self) {
        self.demand_revision = self.revision;
        self.entitlement_memo.get_mut().clear();
    }

    /// Books a pod at a stage and on a node, or nowhere, in place of whatever it was booked as.
    pub(super) fn book(&mut self, id: PodId, new: Option<(&Pod, Stage, Option<NodeId>)>) {
        let new = new.and_then(|(pod, stage, node)| {
            let (queue, is_admitted) = self.tree.join(pod);
            let pool = match node {
                Some(node) => self.pools.of(node)?,
                None => is_admitted.then(|| self.pools.asked_by(pod).0)?,
            };
            Some(Booking { queue, pool, stage, shape: pod.shape.clone() })
        });
        if self.bookings.get(&id) == new.as_ref() {
            return;
        }
        self.revision += 1;
        let both = [self.bookings.get(&id), new.as_ref()];
        let [before, after] = both.map(|it| it.map(Booking::demand));
        let [was_leaving, is_leaving] = both.map(|it| it.is_some_and(|it| it.stage == Stage::Leaving));
        if before != after || was_leaving != is_leaving {
            self.demand_revision = self.revision;
        }
        // What a closed queue waits for is no part of what it wants.
        if before != after || before.is_some_and(|(queue, ..)| self.tree[queue].closed.is_some()) {
            for Booking { queue, pool, .. } in both.into_iter().flatten() {
                self.entitlement_memo.get_mut().touch(*queue, *pool);
                self.borrowed_work.get_mut().touch(*queue, *pool);
            }
        }
        // The new one comes first, so that an account that has only this pod is not closed and opened again.
        new.iter().for_each(|new| self.charge(new, 1));
        let old = match new {
            Some(new) => self.bookings.insert(id, new),
            None => self.bookings.remove(&id),
        };
        old.iter().for_each(|old| self.charge(old, -1));
    }

    fn charge(&mut self, booking: &Booking, sign: i32) {
        let Shape { namespace, membership, .. } = &*booking.shape;
        for queue in self.tree.chain(booking.queue).chain([ROOT]) {
            let book = &mut self.accounts[queue];
            (book.revision, book.account.revision) = (self.revision, self.revision);
            if queue != ROOT && !book.account.knows(booking.pool) {
                insert_sorted(self.queues_by_pool.entry(booking.pool).or_default(), (self.tree[queue].parent, queue));
            }
            book.account.charge(booking.pool, booking, sign);
            if self.sums_pools {
                book.account.charge(ALL, booking, sign);
            }
            if queue == booking.queue || self.tree[queue].spec.max_user_percent.is_some() {
                charge_within(&mut book.users, namespace.clone(), booking, sign, self.revision);
            }
        }
        if let Some(name) = &membership.application {
            charge_within(
                &mut self.accounts[booking.queue].applications,
                (namespace.clone(), name.clone()),
                booking,
                sign,
                self.revision,
            );
        }
    }

    pub(super) fn usage(&self, queue: QueueId, pool: PoolId) -> &Usage {
        self.accounts[queue].account.get(pool)
    }

    pub(super) fn guaranteed(&self, queue: QueueId, pool: PoolId) -> Option<&Amounts> {
        self.accounts[queue].guaranteed.iter().find(|(own, _)| *own == pool).map(|(_, amounts)| amounts)
    }

    pub fn queue_of(&self, pod: &Pod) -> QueueId {
        self.tree.join(pod).0
    }

    pub fn name(&self, queue: QueueId) -> &Sym {
        &self.tree[queue].spec.name
    }

    /// The queue and the pool in which a waiting pod takes its turn.
    pub fn subqueue_of(&self, pod: &Pod) -> (QueueId, PoolId) {
        (self.queue_of(pod), self.pools.asked_by(pod).1)
    }

    /// The pool that a waiting pod is booked under, and whether no other could take it.
    pub fn pool_asked_by(&self, pod: &Pod) -> (PoolId, bool) {
        let (pool, ordered_in) = self.pools.asked_by(pod);
        (pool, ordered_in != ALL)
    }

    /// The pool that the pod counts in.
    pub fn booked_pool(&self, id: PodId) -> Option<&Sym> {
        Some(&self.pools[self.bookings.get(&id)?.pool].name)
    }

    /// Whether any queue has `minRuntime`, or is not reclaimable.
    pub fn protects_any_pod(&self) -> bool {
        self.tree.protects_any_pod
    }

    /// The queues that the pod is in, from its leaf upwards, as far as any of them may protect it.
    fn protectors(&self, pod: &Pod) -> impl Iterator<Item = &QueueSpec> {
        let leaf = self.protects_any_pod().then(|| self.queue_of(pod));
        leaf.into_iter().flat_map(|leaf| self.tree.chain(leaf)).map(|queue| &self.tree[queue].spec)
    }

    pub fn is_unreclaimable(&self, pod: &Pod) -> bool {
        self.protectors(pod).any(|spec| spec.is_unreclaimable)
    }

    /// That of the nearest queue that has one.
    pub fn min_runtime(&self, pod: &Pod) -> Option<Duration> {
        self.protectors(pod).find_map(|spec| spec.min_runtime)
    }

    /// Why a pod may not start in any pool.
    pub fn refusal(&self, pod: &Pod) -> Option<String> {
        self.tree.refusal(pod)
    }

    /// Rises with every change.
    pub fn revision(&self) -> u64 {
        self.revision
    }
}
