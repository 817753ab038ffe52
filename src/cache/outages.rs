//! The kinds whose objects may be out of date, because berth cannot list or watch them.

use std::collections::BTreeSet;

use super::{Cache, Change};
use crate::model::Kind;

impl Cache {
    pub fn set_outages(&mut self, kinds: BTreeSet<Kind>) {
        if !std::mem::replace(&mut self.outages, kinds).is_subset(&self.outages) {
            self.changes.push(Change::WatchRestored);
        }
    }

    pub fn outages(&self) -> impl Iterator<Item = Kind> {
        self.outages.iter().copied()
    }

    pub fn is_down(&self, kind: Kind) -> bool {
        self.outages.contains(&kind)
    }

    pub fn are_devices_down(&self) -> bool {
        self.outages().any(Kind::is_about_devices)
    }

    /// A move is never urgent, so it waits for anything that bears on its pod or on the replacement.
    pub fn outage_for_moves(&self) -> Option<Kind> {
        self.outages().find(|kind| !(kind.describes_gangs() || matches!(kind, Kind::PriorityClass | Kind::Bid)))
    }
}
