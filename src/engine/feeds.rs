//! Whether the cache can be trusted, and which objects a new list has lost.

use foldhash::{HashMap, HashSet};

use super::FeedEvent;
use crate::{
    framework::ClusterState,
    model::{Key, Kind, Load, Object, Sym},
};

#[derive(Default)]
pub(super) struct FeedStates {
    current: HashSet<Kind>,
    /// The kinds that have been watched, or have failed, at least once.
    answered: HashSet<Kind>,
    pub needs_bids: bool,
    /// For each kind being listed, the cached objects that the list has not shown yet.
    unseen: HashMap<Kind, HashSet<Key>>,
    loads: Option<HashMap<Sym, Load>>,
}

impl FeedStates {
    /// PodGroups, jobs and devices aside, since only the pods that need them wait for those; and Bids, where there is no market.
    ///
    /// The first answer about devices is waited for, since only the classes say which pods need devices. So is
    /// that about Jobs, for their deadlines, and about PriorityClasses, for Volcano's PodGroups.
    pub fn all_current(&self) -> bool {
        let needed =
            |kind: &Kind| (!kind.describes_gangs() || *kind == Kind::Job) && (*kind != Kind::Bid || self.needs_bids);
        let is_ready = |kind: Kind| {
            self.is_current(kind)
                || ((kind.is_about_devices() || matches!(kind, Kind::PriorityClass | Kind::Job))
                    && self.answered.contains(&kind))
        };
        self.current.len() == Kind::ALL.len() || Kind::ALL.into_iter().filter(needed).all(is_ready)
    }

    pub fn are_devices_current(&self) -> bool {
        Kind::ALL.into_iter().all(|kind| !kind.is_about_devices() || self.is_current(kind))
    }

    pub fn is_current(&self, kind: Kind) -> bool {
        self.current.contains(&kind)
    }

    /// A measurement waits for the lists: it would miss the nodes still to come, and count their pods as new.
    pub fn hold_loads(&mut self, loads: HashMap<Sym, Load>) {
        self.loads = Some(loads);
    }

    pub fn take_loads(&mut self) -> Option<HashMap<Sym, Load>> {
        if self.loads.is_some() && self.all_current() { self.loads.take() } else { None }
    }

    pub fn saw(&mut self, object: &Object) {
        if !self.unseen.is_empty() {
            let key = object.key();
            self.unseen.get_mut(&key.kind()).map(|unseen| unseen.remove(&key));
        }
    }

    /// Returns the objects that turned out to be gone, in a fixed order.
    pub fn handle(&mut self, kind: Kind, event: FeedEvent, cluster: &ClusterState) -> Vec<Key> {
        self.answered.extend(matches!(event, FeedEvent::Watching | FeedEvent::Interrupted).then_some(kind));
        match event {
            FeedEvent::Listing => {
                self.current.remove(&kind);
                self.unseen.insert(kind, cluster.keys(kind).into_iter().collect());
            }
            FeedEvent::Listed => {
                let mut gone = Vec::from_iter(self.unseen.remove(&kind).unwrap_or_default());
                gone.sort_unstable();
                return gone;
            }
            FeedEvent::Watching => _ = self.current.insert(kind),
            FeedEvent::Interrupted => _ = self.current.remove(&kind),
        }
        Vec::new()
    }
}
