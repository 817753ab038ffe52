//! What each queue, user and application has used over time: in all, and as an average that forgets.

use std::{collections::BTreeMap, time::Duration};

use foldhash::HashMap;

use super::{Ledger, ledger::Account, tree::QueueId};
use crate::model::{PastUse, QueueStatus, ResourceName, Sym, Time, Uid};

/// The meters follow the ledger this closely.
const READ_EVERY: Duration = Duration::from_secs(1);
/// An application that has ended keeps its counter for this long, so that a scrape sees the last of it.
const KEPT_WHEN_IDLE: Duration = Duration::from_mins(10);
/// A queue's counters name this many of its applications: those that have used the most.
const APPLICATIONS_LISTED: usize = 20;

/// Amounts are in cores, bytes or units.
#[derive(Default)]
struct Meter {
    /// What has been in use `since`, by pool.
    using: Vec<(Sym, ResourceName, f64)>,
    since: Time,
    /// The revision of the account that `using` was read from.
    revision: u64,
    hours: BTreeMap<ResourceName, f64>,
}

/// Orders resource-hours by devices, and then by CPU, with the most first.
fn heaviest_first(hours: &BTreeMap<ResourceName, f64>) -> impl Ord + use<> {
    let devices = hours.iter().filter(|(name, _)| name.is_device()).fold(0.0, |sum, (_, hours)| sum + hours);
    std::cmp::Reverse((f64::to_bits(devices), hours.get(&ResourceName::Cpu).map(|hours| hours.to_bits())))
}

impl Meter {
    fn hours_at(&self, now: Time) -> BTreeMap<ResourceName, f64> {
        let (mut hours, stretch) = (self.hours.clone(), now.saturating_sub(self.since).as_secs_f64() / 3600.0);
        self.using.iter().for_each(|(_, name, amount)| *hours.entry(name.clone()).or_default() += amount * stretch);
        hours
    }

    /// `None` is an account that has been closed.
    fn read(&mut self, account: Option<&Account>, ledger: &Ledger, at: Time) {
        let revision = account.map_or(0, |account| account.revision);
        if self.revision == revision {
            return;
        }
        (self.hours, self.since, self.revision) = (self.hours_at(at), at, revision);
        self.using.clear();
        for (pool, account) in ledger.pools.ids().zip(account.into_iter().cycle()) {
            let in_units = |(name, amount): (&ResourceName, i128)| {
                (ledger.pools[pool].name.clone(), name.clone(), amount as f64 / name.unit() as f64)
            };
            self.using.extend(account.get(pool).used.shared().map(in_units));
        }
    }
}

fn read_all<K: Clone + Eq + std::hash::Hash>(
    meters: &mut HashMap<K, Meter>,
    accounts: &HashMap<K, Account>,
    ledger: &Ledger,
    at: Time,
) {
    for (key, account) in accounts.iter().filter(|(_, account)| account.is_using()) {
        meters
            .entry(key.clone())
            .or_insert_with(|| Meter { revision: account.revision.wrapping_sub(1), ..Meter::default() });
    }
    meters.iter_mut().for_each(|(key, meter)| meter.read(accounts.get(key), ledger, at));
}

/// The average of one queue's use, in which use counts half as much after each half-life.
struct Average {
    half_life: Duration,
    past_use: PastUse,
    /// In Unix time.
    as_of: Duration,
}

impl Average {
    /// Supposes that the queue has used these amounts until the Unix time `until`.
    fn extend(&mut self, using: &[(Sym, ResourceName, f64)], until: Duration) {
        let stretch = until.saturating_sub(std::mem::replace(&mut self.as_of, until));
        let kept = 0.5_f64.powf(stretch.as_secs_f64() / self.half_life.as_secs_f64());
        let pools = &mut self.past_use.0;
        pools.values_mut().flat_map(BTreeMap::values_mut).for_each(|amount| *amount *= kept);
        for (pool, name, amount) in using {
            *pools.entry(pool.clone()).or_default().entry(name.clone()).or_default() += amount * (1.0 - kept);
        }
        pools.values_mut().for_each(|amounts| amounts.retain(|_, amount| *amount > 1e-9));
        pools.retain(|_, amounts| !amounts.is_empty());
    }
}

#[derive(Default)]
struct QueueMeters {
    uid: Uid,
    own: Meter,
    /// Set if its parent has `fairShare`.
    average: Option<Average>,
    users: HashMap<Sym, Meter>,
    applications: HashMap<(Sym, Sym), Meter>,
}

/// The resource-hours of a queue, or of one of its users or applications.
pub(crate) struct ResourceHours {
    pub queue: Sym,
    pub user: Option<Sym>,
    /// With `user` as its namespace.
    pub application: Option<Sym>,
    pub hours: BTreeMap<ResourceName, f64>,
}

/// They outlast the ledger, which is made anew at each edit of a queue.
#[derive(Default)]
pub(super) struct Meters {
    queues: BTreeMap<Sym, QueueMeters>,
    /// When the ledger was last read, and its revision then.
    last_read: (Time, u64),
    /// When past use next has to be handed to the ledger.
    pub next_update: Option<Time>,
}

/// The time of the engine, and the Unix time at which that was 0.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub now: Time,
    pub epoch: Duration,
}

impl Meters {
    /// For a new ledger. A queue that is new to this process starts from the past use in its status, and is taken to
    /// have used since then what it uses now.
    pub fn start_over(&mut self, ledger: &mut Ledger, statuses: &HashMap<Sym, QueueStatus>, clock: Clock) {
        let mut old = std::mem::take(&mut self.queues);
        for queue in ledger.queues() {
            let (spec, parent) = (&ledger.tree[queue].spec, &ledger.tree[ledger.tree[queue].parent].spec);
            let mut meters = old.remove(&spec.name).filter(|it| it.uid == spec.uid).unwrap_or_default();
            meters.uid = spec.uid.clone();
            meters.average.iter_mut().for_each(|it| it.extend(&meters.own.using, clock.epoch + clock.now));
            let each = meters.users.values_mut().chain(meters.applications.values_mut()).chain([&mut meters.own]);
            each.for_each(|meter| meter.revision = u64::MAX);
            meters.own.read(Some(&ledger.accounts[queue].account), ledger, clock.now);
            meters.average = parent.half_life.map(|half_life| {
                let known = meters.average.take().map(|it| (it.past_use, it.as_of));
                let stored = || statuses.get(&spec.name)?.past_use.clone();
                let (past_use, as_of) = known.or_else(stored).unwrap_or((PastUse::default(), clock.epoch + clock.now));
                Average { half_life, past_use, as_of }
            });
            meters.read_members(queue, ledger, clock.now);
            self.queues.insert(spec.name.clone(), meters);
        }
        self.last_read = (clock.now, ledger.revision());
        self.update_past_use(ledger, clock);
    }

    /// Follows the time from `before` to the clock's. Returns whether the ledger has got new past use.
    pub fn advance(&mut self, ledger: &mut Ledger, before: Time, clock: Clock) -> bool {
        if self.last_read.1 != ledger.revision() && clock.now >= self.last_read.0 + READ_EVERY {
            for queue in ledger.queues().into_iter().filter(|queue| ledger.accounts[*queue].revision > self.last_read.1)
            {
                let Some(meters) = self.queues.get_mut(ledger.name(queue)) else { continue };
                meters.average.iter_mut().for_each(|it| it.extend(&meters.own.using, clock.epoch + before));
                meters.own.read(Some(&ledger.accounts[queue].account), ledger, before);
                meters.read_members(queue, ledger, before);
            }
            self.last_read = (clock.now, ledger.revision());
        }
        let is_due = self.next_update.is_some_and(|at| at <= clock.now);
        if is_due {
            self.update_past_use(ledger, clock);
        }
        is_due
    }

    fn update_past_use(&mut self, ledger: &mut Ledger, clock: Clock) {
        for QueueMeters { own, average, .. } in self.queues.values_mut() {
            average.iter_mut().for_each(|it| it.extend(&own.using, clock.epoch + clock.now));
        }
        let averages = || self.queues.iter().filter_map(|(name, it)| Some((name, it.average.as_ref()?)));
        // Use moves the average by less than a percent in such a step.
        let step = averages().map(|(_, it)| (it.half_life / 100).clamp(READ_EVERY, Duration::from_mins(1))).min();
        self.next_update = step.map(|step| clock.now + step);
        if step.is_some() {
            ledger.set_past_use(averages().map(|(name, it)| (name, &it.past_use)));
        }
    }

    pub fn resource_hours(&self, now: Time) -> Vec<ResourceHours> {
        let mut all = Vec::new();
        for (queue, meters) in &self.queues {
            let row = |user: Option<&Sym>, application: Option<&Sym>, meter: &Meter| ResourceHours {
                queue: queue.clone(),
                user: user.cloned(),
                application: application.cloned(),
                hours: meter.hours_at(now),
            };
            all.push(row(None, None, &meters.own));
            all.extend(meters.users.iter().map(|(user, meter)| row(Some(user), None, meter)));
            let mut applications = Vec::from_iter(
                meters.applications.iter().map(|((user, name), meter)| row(Some(user), Some(name), meter)),
            );
            applications.sort_by_cached_key(|it| (heaviest_first(&it.hours), it.user.clone(), it.application.clone()));
            all.extend(applications.into_iter().take(APPLICATIONS_LISTED));
        }
        all
    }
}

impl QueueMeters {
    fn read_members(&mut self, queue: QueueId, ledger: &Ledger, at: Time) {
        let accounts = &ledger.accounts[queue];
        if ledger.tree[queue].children.is_empty() {
            read_all(&mut self.users, &accounts.users, ledger, at);
        } else {
            self.users.clear();
        }
        read_all(&mut self.applications, &accounts.applications, ledger, at);
        self.applications.retain(|_, meter| !meter.using.is_empty() || at < meter.since + KEPT_WHEN_IDLE);
        // The lighter ones would never be listed, and a busy queue ends thousands in that time.
        let mut ended = Vec::from_iter(self.applications.iter().filter(|(_, meter)| meter.using.is_empty()));
        ended.sort_by_cached_key(|(key, meter)| (heaviest_first(&meter.hours), *key));
        for key in Vec::from_iter(ended.into_iter().skip(APPLICATIONS_LISTED).map(|(key, _)| key.clone())) {
            self.applications.remove(&key);
        }
    }
}
