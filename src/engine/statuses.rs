//! The statuses of Queues, Bids and PodGroups: what they should say, and a steady trickle of writes to make them.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use foldhash::HashMap;

use super::{Call, GroupPhase, GroupStatus, Reply, StatusUpdate, context::Context, gangs::GangStates};
use crate::{
    fairness::{BidReport, QueueId},
    model::{Key, Kind, Name, Sym, Time, Uid},
};

const ROUND: Duration = Duration::from_secs(2);
const QUEUES_PER_ROUND: usize = 20;
const BIDS_PER_ROUND: usize = 20;
const GROUPS_PER_ROUND: usize = 40;

#[derive(Default)]
pub(super) struct Statuses {
    pub are_withheld: bool,
    /// What was last sent for each object, with its UID.
    sent: HashMap<Key, (Uid, StatusUpdate)>,
    groups: BTreeSet<Key>,
    /// For each empty group of Volcano's, its UID and the schedulers that its owner is known to name.
    owners: HashMap<Key, (Uid, Vec<Sym>)>,
    bids: BTreeSet<Name>,
    /// What is left of the pass over the queues that began at the ledger's `revision`.
    queues: VecDeque<QueueId>,
    revision: u64,
    next_round: Time,
}

impl Statuses {
    pub fn touch(&mut self, gang: &Key) {
        if !self.are_withheld && gang.kind().is_pod_group() {
            self.groups.insert(gang.clone());
        }
    }

    pub fn touch_bid(&mut self, name: &Name) {
        if !self.are_withheld {
            self.bids.insert(name.clone());
        }
    }

    /// For a new ledger.
    pub fn start_over(&mut self) {
        (self.queues, self.revision) = (VecDeque::new(), 0);
    }

    pub fn forget(&mut self, key: &Key) {
        self.sent.remove(key);
        self.owners.remove(key);
    }

    pub fn answered(&mut self, key: &Key, reply: &Reply) {
        if !matches!(reply, Reply::Done | Reply::Failed { code: Some(404), .. }) {
            self.forget(key);
            match key {
                Key::Named { kind: Kind::Queue, .. } => self.revision = 0,
                Key::Named { kind: Kind::Bid, namespace, name } => self.touch_bid(&(namespace.clone(), name.clone())),
                _ => self.touch(key),
            }
        }
    }

    /// When the next round of writes is due, if there may be any.
    pub fn next_round(&self, ctx: &Context) -> Option<Time> {
        let Statuses { are_withheld, groups, bids, queues, revision, next_round, .. } = self;
        let has_news = !(groups.is_empty() && bids.is_empty())
            || ctx.cluster.ledger().is_some_and(|ledger| ledger.revision() != *revision || !queues.is_empty());
        (has_news && !are_withheld && !ctx.reports.has_posts()).then_some(*next_round)
    }

    pub fn publish(&mut self, gangs: &GangStates, ctx: &mut Context) {
        let now = ctx.now();
        if self.next_round(ctx).is_none_or(|at| at > now) {
            return;
        }
        self.next_round = now + ROUND;
        if let Some(ledger) =
            ctx.cluster.ledger().filter(|ledger| self.queues.is_empty() && ledger.revision() != self.revision)
        {
            (self.queues, self.revision) = (ledger.queues().into(), ledger.revision());
            if self.bids.is_empty() {
                self.bids = ctx.cluster.queues.bids().keys().cloned().collect();
            }
        }
        let mut written = 0;
        while written < QUEUES_PER_ROUND
            && let Some((queue, ledger)) = self.queues.pop_front().zip(ctx.cluster.ledger())
        {
            let Some((spec, shown)) = ctx.cluster.queues.object(ledger.name(queue)) else { continue };
            let report = Box::new(ledger.report(queue));
            let ready_since =
                shown.ready.clone().filter(|(ready, _)| *ready == report.fault.is_none()).map(|(_, since)| since);
            let update = StatusUpdate::Queue { report, generation: shown.generation, ready_since };
            written +=
                usize::from(self.post(Key::cluster_scoped(Kind::Queue, &spec.name), spec.uid.clone(), update, ctx));
        }
        written = 0;
        while written < BIDS_PER_ROUND
            && let Some(name) = self.bids.pop_first()
        {
            let Some(bid) = ctx.cluster.queues.bids().get(&name) else { continue };
            let report = Box::new(BidReport::of(&name.0, bid, ctx.cluster.ledger()));
            let update = StatusUpdate::Bid { report, generation: bid.generation };
            written += usize::from(self.post(Key::namespaced(Kind::Bid, &name), bid.uid.clone(), update, ctx));
        }
        written = 0;
        for key in std::mem::take(&mut self.groups) {
            if written == GROUPS_PER_ROUND {
                self.touch(&key);
            } else if let Some((uid, status)) = self.group_status(&key, gangs, ctx) {
                written += usize::from(self.post(key, uid, StatusUpdate::Group(status), ctx));
            }
        }
    }

    /// Returns whether it was news.
    fn post(&mut self, key: Key, uid: Uid, update: StatusUpdate, ctx: &mut Context) -> bool {
        let is_news = self.sent.get(&key).is_none_or(|(sent_to, sent)| *sent_to != uid || !sent.says_as_much(&update));
        if is_news {
            self.sent.insert(key.clone(), (uid, update.clone()));
            ctx.reports.post(Call::Publish { key, update });
        }
        is_news
    }

    /// Whether the owner of a PodGroup names one of the profiles. The first call has the owner read, and says no.
    fn is_meant_for_berth(&mut self, key: &Key, ctx: &mut Context) -> bool {
        let Some((uid, owner)) =
            ctx.cluster.gangs().pod_group(key).and_then(|it| Some((it.uid.clone(), it.owner.clone()?)))
        else {
            return false;
        };
        if let Some((_, schedulers)) = self.owners.get(key).filter(|(known, _)| *known == uid) {
            return schedulers.iter().any(|name| ctx.profiles.contains_key(name));
        }
        self.owners.insert(key.clone(), (uid, Vec::new()));
        ctx.reports.post(Call::ReadGroupOwner { group: key.clone(), owner });
        false
    }

    pub fn owner_read(&mut self, group: &Key, reply: &Reply, ctx: &Context) {
        match (reply, self.owners.get_mut(group)) {
            (Reply::Schedulers(names), Some((_, known))) => known.clone_from(names),
            // The owner is gone, or is of a kind that berth may not read.
            (Reply::Failed { code: Some(400..=499), .. }, _) => return,
            _ => _ = self.owners.remove(group),
        }
        if ctx.cluster.gangs().contains(group) {
            self.touch(group);
        }
    }

    fn group_status(&mut self, key: &Key, gangs: &GangStates, ctx: &mut Context) -> Option<(Uid, GroupStatus)> {
        let (group, gang) = (ctx.cluster.gangs().pod_group(key)?, ctx.cluster.gang_members(key));
        let (running, min) =
            (gang.placed.iter().filter(|id| ctx.cluster.pod(**id).running).count(), group.min_members as usize);
        let is_empty = gang.placed.is_empty() && gang.unplaced.is_empty();
        // Operators make no pods for one of Volcano's groups until a scheduler has taken it on.
        let awaits_admission =
            key.kind() == Kind::VolcanoPodGroup && group.is_untouched && is_empty && self.is_meant_for_berth(key, ctx);
        let (group, state) = (ctx.cluster.gangs().pod_group(key)?, gangs.get(key)?);
        let phase = match () {
            () if !(state.is_ours || awaits_admission) => return None,
            () if state.has_ended => GroupPhase::Ended,
            () if !state.has_run => GroupPhase::Waiting,
            () if running >= min || (running > 0 && gang.placed.len() < min) => GroupPhase::Running,
            () => GroupPhase::Bound,
        };
        let why = state.last_failure.clone().filter(|_| phase == GroupPhase::Waiting && !is_empty);
        Some((group.uid.clone(), GroupStatus { phase, running, why }))
    }
}

impl StatusUpdate {
    /// The time in a queue's condition is only an echo of what was written.
    fn says_as_much(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Queue { report, generation, .. }, Self::Queue { report: same, generation: of, .. }) => {
                (report, generation) == (same, of)
            }
            (Self::Bid { report, generation }, Self::Bid { report: same, generation: of }) => {
                (report, generation) == (same, of)
            }
            (Self::Group(own), Self::Group(other)) => own == other,
            _ => false,
        }
    }
}
