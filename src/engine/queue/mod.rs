//! The pods that wait for berth, in one queue for all profiles.
//!
//! ```text
//! add ──► active ──pop──► in flight ──► (bound)
//!          ▲  ▲              │  │
//!          │  └── backoff ◄──┘  │ no node fits
//!          │        ▲   error   ▼
//!          └────────┴─ wake ─ parked          held: gated, or in line for an extender or a hook
//! ```

mod parked;

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashMap;

use self::parked::{Parked, ParkedKey};
use super::{timers::Timers, waiting_pod::WaitingPod};
use crate::{
    cache::PodId,
    model::{Pod, PodMatch, Time},
    placement::{FilterSet, Hints, PodHints},
};

/// A parked pod is tried this often even if nothing wakes it.
const RETRY_PARKED_AFTER: Duration = Duration::from_mins(5);

/// Where a pod waits, by the names that kube-scheduler's metrics use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum QueueState {
    Active,
    Backoff,
    Unschedulable,
    Gated,
}

impl QueueState {
    pub const ALL: [(Self, &str); 4] = [
        (Self::Active, "active"),
        (Self::Backoff, "backoff"),
        (Self::Unschedulable, "unschedulable"),
        (Self::Gated, "gated"),
    ];
}

/// Each ready pod is in one subqueue. `QueueOrder` says which goes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Subqueue {
    Urgent,
    Plain,
    /// That of a queue, in a pool.
    Fair(u32, u32),
}

/// Priority first. A woken pod that is still backing off yields to its equals, but not to lower priorities,
/// which would otherwise take the room that woke it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QueuePosition {
    priority: Reverse<i32>,
    backing_off: bool,
    ticket: u64,
}

enum Place {
    Ready(QueuePosition),
    /// Backoff after an error, which is always served in full.
    BackingOff,
    /// Woken, but its last attempt was so costly that the next has to wait.
    Paused,
    Parked(ParkedKey),
    Held(QueueState),
    InFlight,
}

impl Place {
    fn state(&self) -> Option<QueueState> {
        match self {
            Self::Ready(QueuePosition { backing_off: false, .. }) => Some(QueueState::Active),
            Self::Ready(_) | Self::BackingOff | Self::Paused => Some(QueueState::Backoff),
            Self::Parked(_) => Some(QueueState::Unschedulable),
            Self::Held(state) => Some(*state),
            Self::InFlight => None,
        }
    }
}

/// A pod's time in the queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct History {
    pub first_attempt: Time,
    pub attempts: u32,
}

struct QueueEntry {
    place: Place,
    subqueue: Subqueue,
    priority: i32,
    ticket: u64,
    history: History,
    errors_in_a_row: u32,
    backoff_until: Time,
    serves_backoff: bool,
    paused_until: Time,
    /// Most pods are bound at their first attempt, and never need one.
    record: Option<Box<WaitingPod>>,
}

/// How a pod is parked.
pub(super) struct Parking {
    /// The filters that refused it, which decide what wakes it.
    pub cause: FilterSet,
    pub awaited_arrivals: Vec<PodMatch>,
    /// If woken, it is not tried before its backoff is over, even when no other pod is ready.
    pub serves_backoff: bool,
    /// If woken, it is not tried before this much time has passed.
    pub pause: Duration,
    /// When to try it again at the latest.
    pub until: Option<Time>,
}

#[derive(Default)]
pub(super) struct SchedulingQueue {
    /// Decides between nodes with equal scores.
    pub seed: u64,
    /// Boxed, so that the table stays small enough for the processor's cache while thousands of pods wait.
    entries: HashMap<PodId, Box<QueueEntry>>,
    ready: BTreeMap<(Subqueue, QueuePosition), PodId>,
    /// The fair subqueues that a pod has joined or left.
    dirty: Vec<Subqueue>,
    parked: Parked,
    timers: Timers<PodId>,
    tickets: u64,
    backoff: (Duration, Duration),
    lengths: [usize; 4],
    arrivals: HashMap<(QueueState, &'static str), u64>,
}

impl Hints for SchedulingQueue {
    fn seed(&self) -> u64 {
        self.seed
    }

    fn of(&self, id: PodId) -> Option<&PodHints> {
        self.record(id).map(|record| &record.hints)
    }
}

impl SchedulingQueue {
    pub fn set_backoff(&mut self, initial: Duration, max: Duration) {
        self.backoff = (initial, max);
    }

    pub fn len(&self, state: QueueState) -> usize {
        self.lengths[state as usize]
    }

    /// The first pod of a subqueue.
    pub fn head(&self, subqueue: Subqueue) -> Option<(QueuePosition, PodId)> {
        let first = QueuePosition { priority: Reverse(i32::MAX), backing_off: false, ticket: 0 };
        self.ready
            .range((subqueue, first)..)
            .next()
            .filter(|((own, _), _)| *own == subqueue)
            .map(|((_, position), id)| (*position, *id))
    }

    /// The fair subqueues that a pod has joined or left since the last call.
    pub fn take_dirty(&mut self) -> Vec<Subqueue> {
        std::mem::take(&mut self.dirty)
    }

    /// The subqueue of each ready pod.
    pub fn ready_subqueues(&self) -> impl Iterator<Item = Subqueue> {
        self.ready.keys().map(|(subqueue, _)| *subqueue)
    }

    pub fn has(&self, id: PodId) -> bool {
        self.entries.contains_key(&id)
    }

    /// Whether it is serving a backoff after an error.
    pub fn is_backing_off_after_error(&self, id: PodId) -> bool {
        self.entries.get(&id).is_some_and(|entry| matches!(entry.place, Place::BackingOff) && entry.errors_in_a_row > 0)
    }

    /// Says which subqueue a pod is in whenever it is ready, and with what priority, adding it if need be.
    pub fn assign(&mut self, id: PodId, priority: i32, subqueue: Subqueue) {
        let entry = self.enter(id, priority);
        let (old, old_priority) =
            (std::mem::replace(&mut entry.subqueue, subqueue), std::mem::replace(&mut entry.priority, priority));
        if let Place::Ready(position) = entry.place
            && (old, old_priority) != (subqueue, priority)
        {
            let new = QueuePosition { priority: Reverse(priority), ..position };
            entry.place = Place::Ready(new);
            self.ready.remove(&(old, position));
            self.ready.insert((subqueue, new), id);
            self.dirty.extend([old, subqueue].into_iter().filter(|subqueue| matches!(subqueue, Subqueue::Fair(..))));
        }
    }

    /// The first pod of the first subqueue.
    pub fn peek(&self) -> Option<PodId> {
        self.ready.values().next().copied()
    }

    pub fn is_parked(&self, id: PodId) -> bool {
        self.entries.get(&id).is_some_and(|entry| matches!(entry.place, Place::Parked(_)))
    }

    /// Whether it is parked, or would be but for a wake-up that has to wait.
    pub fn is_idle(&self, id: PodId) -> bool {
        self.entries.get(&id).is_some_and(|entry| matches!(entry.place, Place::Parked(_) | Place::Paused))
    }

    pub fn first_attempt(&self, id: PodId) -> Option<Time> {
        self.entries.get(&id).map(|entry| entry.history.first_attempt)
    }

    pub fn record(&self, id: PodId) -> Option<&WaitingPod> {
        self.entries.get(&id)?.record.as_deref()
    }

    pub fn existing_record(&mut self, id: PodId) -> Option<&mut WaitingPod> {
        self.entries.get_mut(&id)?.record.as_deref_mut()
    }

    /// The pod's record, made if need be. `None` if the pod is not in the queue.
    pub fn record_mut(&mut self, id: PodId) -> Option<&mut WaitingPod> {
        Some(self.entries.get_mut(&id)?.record.get_or_insert_default())
    }

    pub fn subqueue(&self, id: PodId) -> Subqueue {
        self.entries.get(&id).map_or(Subqueue::Plain, |entry| entry.subqueue)
    }

    /// Its place among the pods of its priority.
    pub fn ticket(&self, id: PodId) -> u64 {
        self.entries.get(&id).map_or(0, |entry| entry.ticket)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next()
    }

    /// How many pods entered each state for each cause since the last call.
    pub fn take_arrivals(&mut self) -> impl Iterator<Item = ((QueueState, &'static str), u64)> {
        self.arrivals.drain()
    }

    /// Has a pod tried as soon as its turn comes, adding it if need be.
    pub fn activate(&mut self, id: PodId, priority: i32, cause: &'static str) {
        let QueueEntry { priority, ticket, .. } = *self.enter(id, priority);
        self.relocate(
            id,
            Place::Ready(QueuePosition { priority: Reverse(priority), backing_off: false, ticket }),
            cause,
        );
    }

    /// Keeps a pod out of turn until it is activated, adding it if need be.
    pub fn hold(&mut self, id: PodId, priority: i32, state: QueueState, cause: &'static str) {
        self.enter(id, priority);
        self.relocate(id, Place::Held(state), cause);
    }

    fn enter(&mut self, id: PodId, priority: i32) -> &mut QueueEntry {
        self.tickets += 1;
        self.entries.entry(id).or_insert_with(|| {
            Box::new(QueueEntry {
                place: Place::InFlight,
                subqueue: Subqueue::Plain,
                priority,
                ticket: self.tickets,
                history: History { first_attempt: Time::ZERO, attempts: 0 },
                errors_in_a_row: 0,
                backoff_until: Time::ZERO,
                serves_backoff: false,
                paused_until: Time::ZERO,
                record: None,
            })
        })
    }

    /// Deals the tickets of some held pods out again, so that among themselves they go in this order.
    pub fn reorder(&mut self, ids: &[PodId]) {
        let mut tickets = Vec::from_iter(ids.iter().map(|id| self.ticket(*id)));
        tickets.sort_unstable();
        ids.iter()
            .zip(tickets)
            .for_each(|(id, ticket)| _ = self.entries.entry(*id).and_modify(|entry| entry.ticket = ticket));
    }

    /// Whether it is in line for an extender or a hook.
    pub fn is_held(&self, id: PodId) -> bool {
        self.entries.get(&id).is_some_and(|entry| matches!(entry.place, Place::Held(QueueState::Active)))
    }

    pub fn errors_in_a_row(&self, id: PodId) -> u32 {
        self.entries.get(&id).map_or(0, |entry| entry.errors_in_a_row)
    }

    /// Gives a pod whose attempt was interrupted its turn back.
    pub fn resume(&mut self, id: PodId) {
        if let Some(entry) = self.entries.get(&id) {
            self.activate(id, entry.priority, "");
        }
    }

    /// The pod stays in flight until it is parked, retried or removed.
    pub fn start_attempt(&mut self, id: PodId, is_new: bool, now: Time) {
        self.relocate(id, Place::InFlight, "");
        if let Some(history) = self.entries.get_mut(&id).filter(|_| is_new).map(|entry| &mut entry.history) {
            if history.attempts == 0 {
                history.first_attempt = now;
            }
            history.attempts = history.attempts.saturating_add(1);
        }
    }

    pub fn remove(&mut self, id: PodId) -> Option<History> {
        self.relocate(id, Place::InFlight, "");
        self.entries.remove(&id).map(|entry| entry.history)
    }

    /// Sets aside a pod that no node took, until something wakes it.
    pub fn park(&mut self, id: PodId, pod: &Arc<Pod>, parking: &Parking, now: Time) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        (entry.errors_in_a_row, entry.backoff_until) = (0, now);
        (entry.serves_backoff, entry.paused_until) = (parking.serves_backoff, now + parking.pause);
        let attempts = entry.history.attempts;
        // A nominee has had its turn, and keeps its place. Its evictions wait whenever it is woken, and so does its room.
        if parking.serves_backoff || !parking.cause.contains(FilterSet::NOMINATED) {
            self.back_off(id, attempts, now);
        }
        let key = self.parked.insert(id, pod, parking.cause, &parking.awaited_arrivals);
        self.relocate(id, Place::Parked(key), "ScheduleAttemptFailure");
        self.timers.set(id, parking.until.unwrap_or(Time::MAX).min(now + RETRY_PARKED_AFTER));
    }

    /// Tries a pod again once its backoff is over.
    pub fn retry_later(&mut self, id: PodId, now: Time) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        entry.errors_in_a_row = entry.errors_in_a_row.saturating_add(1);
        let errors = entry.errors_in_a_row;
        if let Some(until) = self.back_off(id, errors, now) {
            self.relocate(id, Place::BackingOff, "ScheduleAttemptFailure");
            self.timers.set(id, until);
        }
    }

    /// Sends a pod to the back of its priority, and returns when its backoff ends.
    fn back_off(&mut self, id: PodId, failures: u32, now: Time) -> Option<Time> {
        let entry = self.entries.get_mut(&id)?;
        let (initial, max) = self.backoff;
        entry.backoff_until = now + initial.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(max);
        self.tickets += 1;
        entry.ticket = self.tickets;
        Some(entry.backoff_until)
    }

    /// Makes ready the parked pods that `wakes` picks. `arrived` is set if the change is that pod's arrival.
    pub fn wake(
        &mut self,
        arrived: Option<&Pod>,
        cause: &'static str,
        now: Time,
        wakes: impl Fn(&Pod, FilterSet) -> bool,
    ) {
        for id in self.parked.select(arrived, wakes) {
            self.wake_pod(id, cause, now);
        }
    }

    /// Wakes one pod, if it is parked.
    pub fn wake_pod(&mut self, id: PodId, cause: &'static str, now: Time) {
        if !self.is_parked(id) {
            return;
        }
        let QueueEntry { priority, ticket, backoff_until, serves_backoff, paused_until, .. } = *self.entries[&id];
        if paused_until > now {
            self.relocate(id, Place::Paused, cause);
            return self.timers.set(id, paused_until);
        }
        let backing_off = backoff_until > now;
        let position = QueuePosition { priority: Reverse(priority), backing_off, ticket };
        self.relocate(
            id,
            if backing_off && serves_backoff { Place::BackingOff } else { Place::Ready(position) },
            cause,
        );
        if backing_off {
            self.timers.set(id, backoff_until);
        }
    }

    /// Activates the pods whose backoff or time parked is over.
    pub fn advance(&mut self, now: Time) {
        while let Some(id) = self.timers.pop_due(now) {
            let entry = &self.entries[&id];
            let parked = matches!(entry.place, Place::Parked(_));
            self.activate(id, entry.priority, if parked { "UnschedulableTimeout" } else { "BackoffComplete" });
        }
    }

    fn relocate(&mut self, id: PodId, place: Place, cause: &'static str) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let old = std::mem::replace(&mut entry.place, place);
        self.timers.cancel(&id);
        match &old {
            Place::Ready(position) => _ = self.ready.remove(&(entry.subqueue, *position)),
            Place::Parked(key) => self.parked.remove(id, key),
            _ => {}
        }
        if let Place::Ready(position) = entry.place {
            self.ready.insert((entry.subqueue, position), id);
        }
        let was_or_is_ready = matches!(old, Place::Ready(_)) || matches!(entry.place, Place::Ready(_));
        if was_or_is_ready && matches!(entry.subqueue, Subqueue::Fair(..)) && self.dirty.last() != Some(&entry.subqueue)
        {
            self.dirty.push(entry.subqueue);
        }
        if let Some(state) = old.state() {
            self.lengths[state as usize] -= 1;
        }
        if let Some(state) = entry.place.state() {
            self.lengths[state as usize] += 1;
            if !cause.is_empty() {
                *self.arrivals.entry((state, cause)).or_default() += 1;
            }
        }
    }
}
