//! `PodScheduled` conditions, events, and the statuses of other objects, that have yet to be written.
//!
//! A status write names the version of the pod that it was made for, so it can never land on a pod that has
//! been bound or replaced. That version is then spent, and the next write waits for the watch to bring another.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;

use super::{Call, Event, EventKind, Reply, timers::Timers};
use crate::{
    cache::{Cache, PodId},
    model::{Condition, Pod, Sym, Time},
};

/// Events beyond this many are dropped.
const EVENT_BACKLOG: usize = if cfg!(test) { 64 } else { 16_384 };

/// The API server keeps an event for an hour, so a pod that still waits gets it again.
pub(super) const REPEAT_EVENT_AFTER: Duration = Duration::from_mins(30);

/// After this many writes for one pod, each further one waits twice as long as the last, up to a minute.
const PROMPT_WRITES: u32 = 4;

/// Evictions wait for a nomination to be written, so those go first.
type Ticket = (Reverse<bool>, u64);

struct PodReport {
    /// `None` leaves the condition as it is.
    wanted: Option<Condition>,
    nominated: Option<Sym>,
    /// The condition of the last event, and when it was raised.
    announced: Option<(Condition, Time)>,
    spent_version: Option<Box<str>>,
    /// Its key in `Reports::due`.
    ticket: Option<Ticket>,
    writes: u32,
    not_before: Time,
    /// The pod is no longer berth's, so nothing is written after this.
    is_last: bool,
}

#[derive(Default)]
pub(super) struct Reports {
    by_pod: HashMap<PodId, PodReport>,
    due: BTreeMap<Ticket, PodId>,
    tickets: u64,
    timers: Timers<PodId>,
    events: VecDeque<Event>,
    /// Writes to the status of other objects, which `statuses.rs` keeps few.
    posts: VecDeque<Call>,
    dropped: usize,
    paused_until: Option<Time>,
}

fn shown(pod: &Pod) -> Option<&Condition> {
    pod.status.as_ref()?.condition.as_ref()
}

impl Reports {
    /// Has the pod's condition say why it waits.
    pub fn want(&mut self, id: PodId, pod: &Arc<Pod>, condition: Option<Condition>, nominated: Option<Sym>, now: Time) {
        let report = self.by_pod.entry(id).or_insert_with(|| PodReport {
            wanted: condition.clone(),
            nominated: None,
            announced: shown(pod).map(|shown| (shown.clone(), now)),
            spent_version: None,
            ticket: None,
            writes: 0,
            not_before: now,
            is_last: false,
        });
        // Autoscalers act on the reason and the nomination, so a new one is not held back.
        let reason = |condition: &Option<Condition>| condition.as_ref().map(|it| it.reason.clone());
        if reason(&report.wanted) != reason(&condition) || report.nominated != nominated {
            report.not_before = now;
            report.ticket.take().map(|ticket| self.due.remove(&ticket));
        }
        (report.wanted, report.nominated, report.is_last) = (condition, nominated, false);
        if report.announced.as_ref().is_some_and(|(_, at)| now >= *at + REPEAT_EVENT_AFTER) {
            report.announced = None;
            self.announce(id, pod, now);
        }
        self.review(id, pod, now);
    }

    /// Replaces what berth has said of a pod, if anything, with a condition that it will not update.
    pub fn want_last(&mut self, id: PodId, pod: &Arc<Pod>, condition: Condition, now: Time) {
        if self.has(id) {
            self.want(id, pod, Some(condition), None, now);
            self.by_pod.entry(id).and_modify(|report| report.is_last = true);
        }
    }

    /// Queues a write if the pod shows another condition than it should.
    pub fn review(&mut self, id: PodId, pod: &Pod, now: Time) {
        let (Some(report), Some(status)) = (self.by_pod.get_mut(&id), &pod.status) else { return };
        let is_shown = report.wanted.as_ref().is_none_or(|wanted| shown(pod) == Some(wanted))
            && status.nominated == report.nominated;
        if is_shown || report.spent_version.as_ref() == Some(&status.resource_version) {
            report.ticket.take().map(|ticket| self.due.remove(&ticket));
        } else if now < report.not_before {
            self.timers.set(id, report.not_before);
        } else if report.ticket.is_none() {
            self.tickets += 1;
            let ticket = (Reverse(report.nominated.is_some() && status.nominated != report.nominated), self.tickets);
            report.ticket = Some(ticket);
            self.due.insert(ticket, id);
        }
    }

    pub fn has(&self, id: PodId) -> bool {
        self.by_pod.contains_key(&id)
    }

    pub fn has_urgent(&self) -> bool {
        self.due.keys().next().is_some_and(|(Reverse(urgent), _)| *urgent)
    }

    /// The pod no longer waits.
    pub fn forget(&mut self, id: PodId) {
        if let Some(report) = self.by_pod.remove(&id) {
            report.ticket.map(|ticket| self.due.remove(&ticket));
            self.timers.cancel(&id);
        }
    }

    fn announce(&mut self, id: PodId, pod: &Arc<Pod>, now: Time) {
        let Some(report) = self.by_pod.get_mut(&id) else { return };
        let is_news = |wanted: &Condition| report.announced.as_ref().is_none_or(|(announced, _)| announced != wanted);
        if let Some(wanted) = report.wanted.clone().filter(is_news) {
            let what = EventKind::FailedScheduling { message: wanted.message.clone() };
            report.announced = Some((wanted, now));
            self.raise(Event { pod: pod.clone(), at: now, what });
        }
    }

    pub fn raise(&mut self, event: Event) {
        if self.events.len() < EVENT_BACKLOG {
            self.events.push_back(event);
        } else {
            self.dropped += 1;
        }
    }

    pub fn post(&mut self, call: Call) {
        self.posts.push_back(call);
    }

    pub fn has_posts(&self) -> bool {
        !self.posts.is_empty()
    }

    /// How many events were lost since the last call.
    pub fn take_dropped(&mut self) -> usize {
        std::mem::take(&mut self.dropped)
    }

    pub fn has_due(&self) -> bool {
        !(self.due.is_empty() && self.events.is_empty() && self.posts.is_empty()) && self.paused_until.is_none()
    }

    pub fn pause(&mut self, until: Time) {
        self.paused_until = self.paused_until.max(Some(until));
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.timers.next().into_iter().chain(self.paused_until).min()
    }

    pub fn advance(&mut self, cache: &Cache) {
        let now = cache.now;
        self.paused_until.take_if(|until| *until <= now);
        while let Some(id) = self.timers.pop_due(now) {
            cache.get(id).into_iter().for_each(|pod| self.review(id, pod, now));
        }
    }

    /// The next write: nominations, then other objects' statuses, then conditions, then events.
    pub fn next_call(&mut self, cache: &Cache, now: Time) -> Option<Call> {
        if self.has_posts() && !self.has_urgent() {
            return self.posts.pop_front();
        }
        let Some((_, id)) = self.due.pop_first() else {
            return self.events.pop_front().map(Call::Event);
        };
        let pod = cache.get(id)?;
        self.announce(id, pod, now);
        let report = self.by_pod.get_mut(&id)?;
        report.ticket = None;
        report.spent_version = pod.status.as_ref().map(|status| status.resource_version.clone());
        report.writes = report.writes.saturating_add(1);
        let doublings = report.writes.checked_sub(PROMPT_WRITES);
        report.not_before = now + Duration::from_secs(doublings.map_or(0, |n| 2_u64.saturating_pow(n).min(60)));
        let call =
            Call::Status { pod: pod.clone(), condition: report.wanted.clone(), nominated: report.nominated.clone() };
        if report.is_last {
            self.forget(id);
        }
        Some(call)
    }

    pub fn status_answered(&mut self, pod: &Pod, reply: &Reply, cache: &Cache) {
        let Some(id) = cache.pod_id(&pod.uid) else { return };
        let (Some(report), pod, now) = (self.by_pod.get_mut(&id), cache.pod(id), cache.now) else { return };
        // After these, the watch brings a new version or the pod's deletion.
        if !matches!(reply, Reply::Done | Reply::Failed { code: Some(404 | 409), .. }) {
            report.spent_version = None;
            report.not_before = report.not_before.max(now + Duration::from_secs(1));
            self.review(id, pod, now);
        }
    }

    pub fn event_answered(&mut self, reply: &Reply) {
        self.dropped += usize::from(*reply != Reply::Done);
    }
}
