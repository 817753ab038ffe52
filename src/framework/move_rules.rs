//! The arguments of Consolidation.

use std::{sync::Arc, time::Duration};

use jiff::{Timestamp, civil, tz::TimeZone};

use crate::{
    cache::{NodeSet, Nodes},
    config::Extender,
    model::{ResourceName, Selector, Sym},
};

#[derive(Clone)]
pub(crate) struct MoveRules {
    pub is_dry_run: bool,
    /// A node or workload that has changed this recently is left alone.
    pub settle: Duration,
    pub max_nodes_at_once: usize,
    /// `None` is no limit.
    pub max_moves_per_hour: Option<usize>,
    /// Empty is always.
    pub windows: Vec<Window>,
    pub headroom: Headroom,
    pub node_selector: Selector,
    /// Set by a simulation that tries one namespace alone.
    pub only_namespace: Option<Sym>,
    /// How long a plan may go without finishing a move.
    pub move_timeout: Duration,
    pub makes_room: bool,
    pub sets_deletion_cost: bool,
    /// The planner cannot ask these, so the pods that they manage stay.
    pub extenders: Vec<Arc<Extender>>,
}

impl Default for MoveRules {
    fn default() -> Self {
        Self {
            is_dry_run: true,
            settle: Duration::from_mins(5),
            max_nodes_at_once: 1,
            max_moves_per_hour: Some(120),
            windows: Vec::new(),
            headroom: Headroom::default(),
            node_selector: Selector::default(),
            only_namespace: None,
            move_timeout: Duration::from_mins(10),
            makes_room: true,
            sets_deletion_cost: false,
            extenders: Vec::new(),
        }
    }
}

impl MoveRules {
    /// Whether moves may start at this time since 1970.
    pub fn is_open(&self, now: Option<Duration>) -> bool {
        let now = now.and_then(|now| Timestamp::UNIX_EPOCH.checked_add(now).ok());
        self.windows.is_empty() || now.is_some_and(|now| self.windows.iter().any(|window| window.contains(now)))
    }

    /// The same rules for a simulation, which shows where the moves end and not how long they take.
    pub fn without_delays(&self) -> Self {
        let (settle, windows) = (Duration::ZERO, Vec::new());
        Self { is_dry_run: false, settle, max_moves_per_hour: None, windows, sets_deletion_cost: false, ..self.clone() }
    }
}

/// A time of day on some days of the week. If `end` is not after `start`, it ends on the next day.
#[derive(Clone)]
pub(crate) struct Window {
    /// The days on which it starts. Empty is every day.
    pub days: Vec<civil::Weekday>,
    pub start: civil::Time,
    pub end: civil::Time,
    pub zone: TimeZone,
}

impl Window {
    fn contains(&self, now: Timestamp) -> bool {
        let local = self.zone.to_datetime(now);
        let starts_on = |day| self.days.is_empty() || self.days.contains(&day);
        let (has_started, has_ended) = (local.time() >= self.start, local.time() >= self.end);
        if self.start < self.end {
            starts_on(local.weekday()) && has_started && !has_ended
        } else {
            (starts_on(local.weekday()) && has_started) || (starts_on(local.weekday().previous()) && !has_ended)
        }
    }
}

/// Free room that must remain on the nodes in use.
#[derive(Clone, Default)]
pub(crate) struct Headroom {
    pub amounts: Vec<(ResourceName, i64)>,
    /// As fractions of what those nodes have.
    pub shares: Vec<(ResourceName, f64)>,
}

impl Headroom {
    pub fn amount(&self, name: &ResourceName) -> i64 {
        self.amounts.iter().find(|(own, _)| own == name).map_or(0, |(_, amount)| *amount)
    }

    pub fn share_of(&self, name: &ResourceName, allocatable: i64) -> i64 {
        self.shares.iter().find(|(own, _)| own == name).map_or(0, |(_, share)| (share * allocatable as f64) as i64)
    }

    /// The first resource of which these nodes have too little free, once `taken` more of it is used.
    pub fn shortage(
        &self,
        among: &NodeSet,
        nodes: &Nodes,
        taken: impl Fn(&ResourceName) -> i64,
    ) -> Option<&ResourceName> {
        let mut names = self.amounts.iter().map(|(name, _)| name).chain(self.shares.iter().map(|(name, _)| name));
        names.find(|name| {
            let levels = among.iter().map(|id| nodes[id].room.level(name));
            let spare: i128 =
                levels.map(|level| i128::from(level.free() - self.share_of(name, level.allocatable))).sum();
            spare - i128::from(taken(name)) < self.amount(name).into()
        })
    }
}
