//! Whether a queue may take room back from another.
//!
//! The two are compared where their branches part. The claimant must end up within its guarantee, or with no more than
//! the victim is left with. The victim must keep its guarantee. Unless the claim is for a guarantee, the claimant must start
//! below its fair share, and the victim must keep its own. A buyer with no share of its market has none to claim or keep.

use std::sync::Arc;

use foldhash::HashMap;

use super::{
    Amounts, Ask, Ledger, Stage,
    amounts::dominant,
    pools::PoolId,
    tree::{QueueId, ROOT},
};
use crate::{
    cache::PodId,
    model::{Pod, ResourceName},
};

/// Shares that differ by less are equal.
const SLACK: f64 = 1e-12;

/// A queue's place in the contest for one resource. Leaves that neither hold nor want any of it are left out.
#[derive(Clone, Default)]
struct Standing {
    /// What it uses or has reserved of each resource, less what is leaving.
    shares: Vec<f64>,
    /// The same, were all its pods started.
    demand: Vec<f64>,
    /// Its share of the contested resource, were all its pods started that its limit allows.
    wanted: f64,
    guaranteed: f64,
}

/// By pool and by the resource's position among the pool's, for one revision of the ledger.
#[derive(Default)]
pub(super) struct Standings(u64, HashMap<(PoolId, usize), Arc<[Standing]>>);

impl Ledger {
    fn held(&self, queue: QueueId, pool: PoolId, name: &ResourceName) -> i128 {
        let usage = self.usage(queue, pool);
        usage.used.get(name) + usage.reserved.get(name) - usage.leaving.get(name)
    }

    fn standings(&self, pool: PoolId, contested: usize) -> Arc<[Standing]> {
        let mut known = self.standings.borrow_mut();
        if known.0 != self.revision {
            *known = Standings(self.revision, HashMap::default());
        }
        let work_out = || {
            let mut all = vec![Standing::default(); self.books.len()];
            self.stand(ROOT, pool, contested, &mut all);
            all.into()
        };
        known.1.entry((pool, contested)).or_insert_with(work_out).clone()
    }

    fn stand(&self, queue: QueueId, pool: PoolId, contested: usize, all: &mut [Standing]) {
        let (totals, children) = (&self.pools[pool].total, &self.tree[queue].children);
        let Some((name, total)) = totals.shared().nth(contested) else { return };
        let share = |amount: i128| amount as f64 / total as f64;
        let nothing = vec![0.0; totals.shared().count()];
        let mut own = Standing { shares: nothing.clone(), demand: nothing, ..Standing::default() };
        let wanted = self.held(queue, pool, name) + self.usage(queue, pool).pending.get(name);
        // A leaf stays in while its last such pod leaves, or a plan to evict that pod would undo its own proof.
        if children.is_empty() && wanted + self.usage(queue, pool).leaving.get(name) > 0 {
            own.shares =
                totals.shared().map(|(name, total)| self.held(queue, pool, name) as f64 / total as f64).collect();
            let pending = self.usage(queue, pool).pending.shares_of(totals);
            own.demand = own.shares.iter().zip(pending).map(|(held, pending)| held + pending).collect();
            own.wanted = if self.tree[queue].closed.is_some() { own.shares[contested] } else { share(wanted) };
        }
        for &child in children {
            self.stand(child, pool, contested, all);
            own.shares.iter_mut().zip(&all[child].shares).for_each(|(sum, share)| *sum += share);
            own.demand.iter_mut().zip(&all[child].demand).for_each(|(sum, share)| *sum += share);
            own.wanted += all[child].wanted;
            own.guaranteed += all[child].guaranteed;
        }
        if let Some((max, _)) = self.tree.max(queue, &self.pools[pool].name, name) {
            own.wanted = own.wanted.min(share(max.into()).max(own.shares[contested]));
        }
        own.guaranteed = self.guaranteed(queue, pool).and_then(|all| all.find(name)).map_or(own.guaranteed, share);
        all[queue] = own;
    }

    /// Whether the highest of `queues` that is guaranteed something of `asked` would stay within all such guarantees.
    fn is_owed(&self, queues: impl Iterator<Item = QueueId>, pool: PoolId, asked: &Amounts, extra: &Amounts) -> bool {
        let relevant = |queue| {
            let guaranteed = self.guaranteed(queue, pool).into_iter().flat_map(Amounts::iter);
            guaranteed.filter(|(name, _)| asked.get(name) > 0)
        };
        let highest = queues.filter(|queue| relevant(*queue).next().is_some()).last();
        highest.is_some_and(|queue| {
            relevant(queue).all(|(name, amount)| self.held(queue, pool, name) + extra.get(name) <= amount)
        })
    }

    /// Whether a pod that started in a pool would be within a guarantee.
    pub fn is_guaranteed(&self, pod: &Pod, pool: PoolId) -> bool {
        let asked = Amounts::from_iter([&*pod.shape.demand]);
        self.is_owed(self.tree.chain(self.queue_of(pod)), pool, &asked, &asked)
    }
}

/// A pod that would be evicted.
pub(crate) type Loss<'a> = (PodId, &'a Pod);

/// What some pods of one queue need in order to start.
pub(crate) struct Claimant<'a> {
    ledger: &'a Ledger,
    queue: QueueId,
    asked: Amounts,
    /// The part of `asked` that the queue does not hold yet.
    extra: Amounts,
    /// A system pod heeds guarantees, but not fair shares.
    is_critical: bool,
}

/// What the pods to be evicted from one pool take from a queue.
#[derive(Default)]
struct Toll {
    all: Amounts,
    /// The part that the ledger does not count as leaving yet.
    unbooked: Amounts,
}

impl Toll {
    fn add(&mut self, pod: &Pod, stage: Stage) {
        self.all.charge(&pod.shape.demand, 1);
        self.unbooked.charge(&pod.shape.demand, (stage == Stage::Used).into());
    }
}

impl<'a> Claimant<'a> {
    /// `None` if there is no pod.
    pub fn new(ask: Ask, ledger: &'a Ledger) -> Option<Self> {
        let is_held = |id: Option<PodId>| {
            id.and_then(|id| ledger.bookings.get(&id))
                .is_some_and(|booking| !matches!(booking.stage, Stage::Pending | Stage::Awaited))
        };
        Some(Self {
            ledger,
            queue: ledger.queue_of(ask.first()?.1),
            asked: ask.iter().map(|(_, pod)| &*pod.shape.demand).collect(),
            extra: ask.iter().filter(|(id, _)| !is_held(*id)).map(|(_, pod)| &*pod.shape.demand).collect(),
            is_critical: ask.iter().all(|(_, pod)| pod.is_critical()),
        })
    }

    pub fn queue(&self) -> QueueId {
        self.queue
    }

    /// The positions among a pool's resources of those that it asks for.
    fn contestable(&self, pool: PoolId) -> impl Iterator<Item = usize> {
        let resources = self.ledger.pools[pool].total.shared().enumerate();
        resources.filter(|(_, (name, _))| self.asked.get(name) > 0).map(|(index, _)| index)
    }

    /// A queue's dominant share over its weight, with `plus` and without `minus`.
    fn level(&self, queue: QueueId, pool: PoolId, standings: &[Standing], plus: &Amounts, minus: &Amounts) -> f64 {
        let totals = &self.ledger.pools[pool].total;
        let changes = plus.shares_of(totals).zip(minus.shares_of(totals));
        dominant(standings[queue].shares.iter().zip(changes).map(|(share, (plus, minus))| share + plus - minus))
            / self.ledger.tree.weight(queue)
    }

    /// False if no eviction from another queue could be allowed in a pool.
    pub fn has_prospects(&self, pool: PoolId) -> bool {
        let tree = &self.ledger.tree;
        let is_behind = |contested| {
            let standings = self.ledger.standings(pool, contested);
            tree.chain(self.queue).take_while(|own| !tree.is_outbid(*own)).any(|own| {
                let level = self.level(own, pool, &standings, &self.extra, &Amounts::NONE);
                tree.siblings(own).any(|other| {
                    dominant(standings[other].shares.iter().copied()) / tree.weight(other) + SLACK >= level
                })
            })
        };
        self.is_critical
            || tree
                .chain(self.queue)
                .any(|queue| self.ledger.is_owed([queue].into_iter(), pool, &self.asked, &self.extra))
            || self.contestable(pool).any(is_behind)
    }

    /// The position of the resource, among those asked for, that `taken` is the largest share of.
    fn contested(&self, pool: PoolId, taken: &Amounts) -> Option<usize> {
        let shares: Vec<_> = taken.shares_of(&self.ledger.pools[pool].total).collect();
        self.contestable(pool).filter(|index| shares[*index] > 0.0).max_by(|a, b| shares[*a].total_cmp(&shares[*b]))
    }

    /// How far up the victim's side stands. The furthest should lose first.
    pub fn excess(&self, victim: &Pod, pool: PoolId) -> f64 {
        let rival = self.ledger.tree.rivals(self.queue, self.ledger.queue_of(victim)).map(|(_, rival)| rival);
        let contested = self.contested(pool, &Amounts::from_iter([&*victim.shape.demand]));
        rival.zip(contested).map_or(0.0, |(rival, contested)| {
            self.level(rival, pool, &self.ledger.standings(pool, contested), &Amounts::NONE, &Amounts::NONE)
        })
    }

    /// Whether all of `victims` may go, for pods that are to start in `pools`.
    pub fn allows(&self, victims: &[Loss], pools: &[PoolId]) -> bool {
        let (mut tolls, mut leaves) = (HashMap::<(QueueId, PoolId), Toll>::default(), Vec::new());
        let mut own_tolls = HashMap::<PoolId, Toll>::default();
        for (id, pod) in victims {
            let Some(booking) = self.ledger.bookings.get(id) else { continue };
            if booking.queue == self.queue {
                own_tolls.entry(booking.pool).or_default().add(pod, booking.stage);
                continue;
            }
            if !leaves.contains(&(booking.queue, booking.pool)) {
                leaves.push((booking.queue, booking.pool));
            }
            for queue in self.ledger.tree.chain(booking.queue) {
                tolls.entry((queue, booking.pool)).or_default().add(pod, booking.stage);
            }
        }
        if !own_tolls.iter().all(|(pool, toll)| self.may_displace(*pool, toll)) {
            return false;
        }
        leaves.into_iter().all(|(leaf, pool)| {
            let tree = &self.ledger.tree;
            let Some((own, rival)) = tree.rivals(self.queue, leaf) else { return false };
            let up_to = |from, to: QueueId| tree.chain(from).take_while(move |queue| *queue != tree[to].parent);
            up_to(leaf, rival).all(|queue| self.keeps_guarantee(queue, pool, &tolls[&(queue, pool)]))
                // A gang that is taken whole may have members in pools that the claim is not for.
                && (!pools.contains(&pool)
                    || self.is_critical
                    || self.ledger.is_owed(up_to(self.queue, own), pool, &self.asked, &self.extra)
                    || self.is_fair((own, rival), leaf, pool, |queue| &tolls[&(queue, pool)]))
        })
    }

    /// A pod that a guarantee does not cover may not displace pods of its queue that it does. They would take their room
    /// back from another queue, which would take it back from the pod, and so on for ever.
    fn may_displace(&self, pool: PoolId, toll: &Toll) -> bool {
        let is_covered = |queue| {
            let mut guaranteed = self.ledger.guaranteed(queue, pool).into_iter().flat_map(Amounts::iter);
            guaranteed.any(|(name, _)| self.asked.get(name) > 0)
        };
        let mut queues = self.ledger.tree.chain(self.queue);
        self.is_critical || queues.all(|queue| is_covered(queue) || self.keeps_guarantee(queue, pool, toll))
    }

    /// A queue may lose pods while it stays at its guarantee of one of the resources that they hold.
    fn keeps_guarantee(&self, queue: QueueId, pool: PoolId, toll: &Toll) -> bool {
        let guaranteed = self.ledger.guaranteed(queue, pool).into_iter().flat_map(Amounts::iter);
        let mut touched = guaranteed.filter(|(name, _)| toll.all.get(name) > 0).peekable();
        touched.peek().is_none()
            || touched.any(|(name, amount)| self.ledger.held(queue, pool, name) - toll.unbooked.get(name) >= amount)
    }

    /// Whether some of a resource would be left over, were the siblings of `own` all brought to its level.
    /// If not, what it took would only be taken from it in turn.
    fn is_short(&self, own: QueueId, pool: PoolId, contested: usize, standings: &[Standing]) -> bool {
        let (tree, totals) = (&self.ledger.tree, &self.ledger.pools[pool].total);
        let share = |amounts: &Amounts| amounts.shares_of(totals).nth(contested).unwrap_or(0.0);
        let level = self.level(own, pool, standings, &self.extra, &self.asked);
        let due = |other: QueueId| {
            let Standing { shares, demand, wanted, guaranteed } = &standings[other];
            let target = level * tree.weight(other);
            let mix = if dominant(shares.iter().copied()) > target { shares } else { demand };
            let scale = target / dominant(mix.iter().copied()).max(SLACK);
            (mix[contested] * scale).max(*guaranteed).min(*wanted)
        };
        let dues: f64 = tree.siblings(own).map(due).sum();
        let held = |queue: QueueId| standings[queue].shares[contested];
        dues + held(own) + share(&self.extra) - share(&self.asked) + SLACK < held(tree[own].parent) + 1.0 - held(ROOT)
    }

    fn is_fair<'t>(
        &self,
        (own, rival): (QueueId, QueueId),
        leaf: QueueId,
        pool: PoolId,
        toll: impl Fn(QueueId) -> &'t Toll,
    ) -> bool {
        let Some(contested) = self.contested(pool, &toll(leaf).all) else { return false };
        let (standings, tree) = (self.ledger.standings(pool, contested), &self.ledger.tree);
        let mut claimants = tree.chain(self.queue).take_while(|queue| *queue != tree[own].parent);
        if claimants.any(|queue| tree.is_outbid(queue)) || self.ledger.is_unpriced(own, pool, &self.asked) {
            return false;
        }
        let share = |amounts: &Amounts| amounts.shares_of(&self.ledger.pools[pool].total).nth(contested).unwrap_or(0.0);
        // How much more a queue's siblings would take, were they all brought to its level.
        let shortfall = |queue: QueueId, level: f64| {
            let each = tree.siblings(queue).map(|other| {
                let Standing { shares, wanted, guaranteed, .. } = &standings[other];
                let due = (level * tree.weight(other)).max(*guaranteed);
                if other == own {
                    due - (shares[contested] + share(&self.extra) - share(&self.asked))
                } else {
                    due.min(*wanted) - shares[contested]
                }
            });
            each.sum::<f64>() + SLACK
        };
        let left = self.level(rival, pool, &standings, &Amounts::NONE, &toll(rival).unbooked);
        let before = |queue| self.level(queue, pool, &standings, &toll(queue).all, &toll(queue).unbooked);
        // Below the rival, a loss falls only on a queue that starts with at least its share.
        let is_ahead = |queue| shortfall(queue, before(queue)) >= 0.0;
        // A shared ancestor that the claim carried past a sibling that waits would lose pods to that one next.
        let overtakes = |queue: QueueId| {
            let after = self.level(queue, pool, &standings, &self.extra, &toll(queue).unbooked);
            let mut net = toll(queue).all.clone();
            self.extra.iter().for_each(|(name, amount)| net.add(name, amount));
            let mut gone = toll(queue).unbooked.clone();
            self.asked.iter().for_each(|(name, amount)| gone.add(name, amount));
            let start = self.level(queue, pool, &standings, &net, &gone);
            tree.siblings(queue).any(|other| {
                let level = self.level(other, pool, &standings, &Amounts::NONE, &Amounts::NONE) + SLACK;
                standings[other].wanted > standings[other].shares[contested] + SLACK && (start..after).contains(&level)
            })
        };
        if tree.is_outbid(rival) {
            return !tree.chain(own).skip(1).any(overtakes);
        }
        // A move that changes neither dominant share could otherwise be made back again.
        self.level(own, pool, &standings, &self.extra, &self.asked) + SLACK < before(rival)
            && self.level(own, pool, &standings, &self.extra, &Amounts::NONE) <= left + SLACK
            && !tree.chain(own).skip(1).any(overtakes)
            && self.is_short(own, pool, contested, &standings)
            && shortfall(rival, left) >= share(&toll(rival).all)
            && tree.chain(leaf).take_while(|queue| *queue != rival).all(is_ahead)
    }
}
