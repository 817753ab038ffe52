//! The limits of queues, of their users and of their drivers, and the headroom that they leave.

use foldhash::HashMap;

use super::{
    Amounts, Ledger,
    ledger::Stage,
    pools::PoolId,
    tree::{QueueId, ROOT},
};
use crate::{
    cache::PodId,
    model::{Pod, ResourceName, Sym},
};

/// Pods of one queue and namespace that want to start together, each with its id if it has one.
pub(crate) type Ask<'a> = &'a [(Option<PodId>, &'a Pod)];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    Queue,
    User,
    Drivers,
}

#[derive(Clone, Copy)]
struct Ceiling<'a> {
    queue: QueueId,
    subject: Subject,
    name: &'a ResourceName,
    limit: i128,
    /// Used or reserved.
    taken: i128,
    /// It is a percentage of the pool, so it rises as nodes are added.
    grows_with_pool: bool,
}

/// What waiting pods would take of each limit, once an autoscaler had added the nodes that they ask for.
#[derive(Default)]
pub(crate) struct RequestedRoom(HashMap<LimitKey, i128>);

/// The last is the namespace, for the limit of a user.
type LimitKey = (QueueId, PoolId, Subject, ResourceName, Option<Sym>);

/// One pod's part of a [`RequestedRoom`].
pub(crate) struct RoomRequest(Vec<(LimitKey, i128)>);

impl RequestedRoom {
    pub fn add(&mut self, request: &RoomRequest, sign: i128) {
        request.0.iter().for_each(|(key, amount)| *self.0.entry(key.clone()).or_default() += sign * amount);
    }
}

/// A limit that some pods would pass if they started.
pub(crate) struct ExceededLimit {
    queue: QueueId,
    pool: PoolId,
    subject: Subject,
    resource: ResourceName,
    namespace: Sym,
    /// It has the numbers.
    pub message: String,
}

impl ExceededLimit {
    pub fn is_same_as(&self, other: &Self) -> bool {
        (self.queue, self.pool, self.subject, &self.resource)
            == (other.queue, other.pool, other.subject, &other.resource)
    }

    /// Whether only pods of this leaf count against it.
    pub fn is_of(&self, leaf: QueueId) -> bool {
        self.queue == leaf
    }
}

impl Ledger {
    /// The placed pods that count against a limit, in no particular order.
    pub fn pods_under(&self, limit: &ExceededLimit) -> impl Iterator<Item = PodId> {
        let counting = self.bookings.iter().filter(|(_, booking)| {
            let is_subject = match limit.subject {
                Subject::Queue => true,
                Subject::User => booking.shape.namespace == limit.namespace,
                Subject::Drivers => booking.shape.membership.is_driver,
            };
            booking.is_placed()
                && booking.pool == limit.pool
                && is_subject
                && booking.shape.demand.takes(&limit.resource) > 0
                && self.tree.chain(booking.queue).any(|queue| queue == limit.queue)
        });
        counting.map(|(id, _)| *id)
    }

    /// Gives `take` every limit on a queue and above it.
    fn ceilings<'a>(&'a self, leaf: QueueId, pool: PoolId, user: Option<&Sym>, mut take: impl FnMut(Ceiling<'a>)) {
        let (pool_name, totals) = (&self.pools[pool].name, &self.pools[pool].total);
        let own_max = |queue: QueueId| {
            let quotas = self.tree[queue].spec.pools.iter().filter(|quota| quota.pool == *pool_name);
            quotas.flat_map(|quota| &quota.max)
        };
        for queue in self.tree.chain(leaf) {
            let (spec, usage) = (&self.tree[queue].spec, self.usage(queue, pool));
            for (name, max) in own_max(queue) {
                let taken = usage.used.get(name) + usage.reserved.get(name);
                take(Ceiling {
                    queue,
                    subject: Subject::Queue,
                    name,
                    limit: (*max).into(),
                    taken,
                    grows_with_pool: false,
                });
            }
            if spec.is_unreclaimable && self.guaranteed(queue, pool).is_none() {
                take(Ceiling {
                    queue,
                    subject: Subject::Queue,
                    name: &ResourceName::Pods,
                    limit: 0,
                    taken: usage.used.get(&ResourceName::Pods),
                    grows_with_pool: false,
                });
            }
            let users = user.and(spec.max_user_percent).map(|percent| {
                let usage = user.and_then(|user| self.accounts[queue].users.get(user)).map(|account| account.get(pool));
                (Subject::User, percent, usage.map(|usage| [&usage.used, &usage.reserved]))
            });
            let drivers = spec
                .max_driver_percent
                .map(|percent| (Subject::Drivers, percent, Some([&usage.drivers, &usage.reserved_drivers])));
            for (subject, percent, columns) in users.into_iter().chain(drivers) {
                let capped = self.tree.chain(queue).flat_map(own_max).map(|(name, _)| name);
                for name in capped.chain(totals.shared().map(|(name, _)| name)) {
                    let max = self.tree.max(queue, pool_name, name);
                    let whole = max.map_or(totals.get(name), |(max, _)| max.into());
                    let taken = columns.iter().flatten().map(|column| column.get(name)).sum();
                    take(Ceiling {
                        queue,
                        subject,
                        name,
                        limit: whole * i128::from(percent) / 100,
                        taken,
                        grows_with_pool: max.is_none() && percent > 0,
                    });
                }
            }
        }
    }

    pub fn is_limited(&self, pod: &Pod) -> bool {
        self.tree[self.queue_of(pod)].is_limited
    }

    /// The first limit that the pods would pass if they started in a pool.
    pub fn exceeded_limit(&self, ask: Ask, pool: PoolId) -> Option<ExceededLimit> {
        let &(_, first) = ask.first().filter(|(_, pod)| self.is_limited(pod))?;
        let is_reserved = |id: Option<PodId>| {
            let booking = id.and_then(|id| self.bookings.get(&id));
            booking.is_some_and(|booking| (booking.stage, booking.pool) == (Stage::Reserved, pool))
        };
        let mut found = None;
        self.ceilings(
            self.queue_of(first),
            pool,
            Some(first.namespace()),
            |ceiling @ Ceiling { queue, subject, name, limit, taken, .. }| {
                let subjects =
                    || ask.iter().filter(|(_, pod)| subject != Subject::Drivers || pod.shape.membership.is_driver);
                let need = |(_, pod): &(_, &Pod)| i128::from(pod.shape.demand.takes(name));
                let wanted: i128 = subjects().map(need).sum();
                let taken = taken - subjects().filter(|(id, _)| is_reserved(*id)).map(need).sum::<i128>();
                if found.is_some() || wanted == 0 || taken + wanted <= limit {
                    return;
                }
                let (usage, pods) = (self.usage(queue, pool), &ResourceName::Pods);
                let own = subjects().filter(|(id, _)| is_reserved(*id)).count() as i128;
                // A queue's first driver in a pool always starts.
                if subject == Subject::Drivers
                    && subjects().count() == 1
                    && usage.drivers.get(pods) + usage.reserved_drivers.get(pods) == own
                {
                    return;
                }
                let (resource, namespace) = (name.clone(), first.namespace().clone());
                let (limit, [taken, wanted]) =
                    (self.describe(&ceiling, pool, &namespace), [taken, wanted].map(|it| name.show_sum(it)));
                let message = format!("{limit}; it has {taken}, and this would add {wanted}");
                found = Some(ExceededLimit { queue, pool, subject, resource, namespace, message });
            },
        );
        found
    }

    /// Whom a limit is for, and what it is, such as `the queue "a" is limited to 4 cpu in the pool "default"`.
    fn describe(&self, ceiling: &Ceiling, pool: PoolId, namespace: &Sym) -> String {
        let (queue, name) = (self.name(ceiling.queue), ceiling.name);
        let whom = match ceiling.subject {
            Subject::Queue if self.tree[ceiling.queue].spec.is_unreclaimable => {
                format!("the queue {queue:?} is not reclaimable, so its guarantee limits it to")
            }
            Subject::Queue => format!("the queue {queue:?} is limited to"),
            Subject::User => format!("maxUserPercent of the queue {queue:?} limits the namespace {namespace:?} to"),
            Subject::Drivers => format!("maxDriverPercent of the queue {queue:?} limits its drivers to"),
        };
        format!("{whom} {} {name} in the pool {:?}", name.show_sum(ceiling.limit), self.pools[pool].name)
    }

    /// What the pod would take of its limits if a pool got nodes for it. The error describes a limit that it would pass
    /// even then, beside the room that other pods have `requested`.
    pub fn request_room(&self, pod: &Pod, pool: PoolId, requested: &RequestedRoom) -> Result<RoomRequest, String> {
        let (mut request, mut exceeded) = (Vec::new(), None);
        self.ceilings(self.queue_of(pod), pool, Some(pod.namespace()), |ceiling| {
            let Ceiling { queue, subject, name, limit, taken, grows_with_pool } = ceiling;
            let user = (subject == Subject::User).then(|| pod.namespace().clone());
            let (key, wanted) = ((queue, pool, subject, name.clone(), user), i128::from(pod.shape.demand.takes(name)));
            let applies = subject != Subject::Drivers || pod.shape.membership.is_driver;
            if !applies || grows_with_pool || wanted == 0 || request.iter().any(|(other, _)| *other == key) {
                return;
            }
            let taken = taken + requested.0.get(&key).unwrap_or(&0);
            let is_first_driver = subject == Subject::Drivers && taken == 0;
            if taken + wanted > limit && !is_first_driver {
                exceeded.get_or_insert_with(|| self.describe(&ceiling, pool, pod.namespace()));
            }
            request.push((key, wanted));
        });
        exceeded.map_or(Ok(RoomRequest(request)), Err)
    }

    /// How much more a queue, or one user of it, could start in a pool with no eviction.
    pub(super) fn headroom(&self, queue: QueueId, pool: PoolId, user: Option<&Sym>) -> Amounts {
        let (all, mut room) = (self.usage(ROOT, pool), Amounts::NONE);
        for (name, total) in self.pools[pool].total.iter() {
            room.set(name, (total - all.used.get(name) - all.reserved.get(name) - all.starving.get(name)).max(0));
        }
        self.ceilings(queue, pool, user, |Ceiling { subject, name, limit, taken, .. }| {
            if subject != Subject::Drivers {
                room.set(name, (limit - taken).clamp(0, room.get(name)));
            }
        });
        room
    }
}
