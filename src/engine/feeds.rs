//! Whether the cache can be trusted, and which objects a new list has lost.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

use super::FeedEvent;
use crate::{
    framework::ClusterState,
    model::{Key, Kind, Load, Object, Sym, Time},
};

/// How long all pods wait for a kind that only some of them need: for its watch to resume, and for its list.
const WAIT_FOR_WATCH: Duration = Duration::from_secs(1);
const WAIT_FOR_LIST: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct FeedStates {
    current: HashSet<Kind>,
    /// The kinds that are not current and not essential, and that only the pods which need them wait for.
    down: HashSet<Kind>,
    /// When each other kind that is not current will count as down.
    deadlines: HashMap<Kind, Time>,
    /// For each kind being listed, the cached objects that the list has not shown yet.
    unseen: HashMap<Kind, HashSet<Key>>,
    loads: Option<HashMap<Sym, Load>>,
}

impl FeedStates {
    /// Whether pods may be placed: every kind is current, or is down.
    pub fn is_settled(&self) -> bool {
        self.current.len() + self.down.len() == Kind::ALL.len()
    }

    pub fn is_current(&self, kind: Kind) -> bool {
        self.current.contains(&kind)
    }

    pub fn down(&self) -> impl Iterator<Item = Kind> {
        self.down.iter().copied()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.deadlines.values().copied().min()
    }

    /// Returns whether any kind has come to count as down.
    pub fn advance(&mut self, now: Time) -> bool {
        let before = self.down.len();
        self.down.extend(self.deadlines.extract_if(|_, deadline| *deadline <= now).map(|(kind, _)| kind));
        self.down.len() > before
    }

    /// A measurement waits for the lists: it would miss the nodes still to come, and count their pods as new.
    pub fn hold_loads(&mut self, loads: HashMap<Sym, Load>) {
        self.loads = Some(loads);
    }

    pub fn take_loads(&mut self) -> Option<HashMap<Sym, Load>> {
        if self.loads.is_some() && self.is_settled() { self.loads.take() } else { None }
    }

    pub fn saw(&mut self, object: &Object) {
        if !self.unseen.is_empty() {
            let key = object.key();
            self.unseen.get_mut(&key.kind()).map(|unseen| unseen.remove(&key));
        }
    }

    /// Returns the objects that turned out to be gone, in a fixed order.
    pub fn handle(&mut self, kind: Kind, event: FeedEvent, cluster: &ClusterState) -> Vec<Key> {
        let wait = match event {
            FeedEvent::Listed => {
                let mut gone = Vec::from_iter(self.unseen.remove(&kind).unwrap_or_default());
                gone.sort_unstable();
                return gone;
            }
            FeedEvent::Watching => {
                self.current.insert(kind);
                self.down.remove(&kind);
                self.deadlines.remove(&kind);
                return Vec::new();
            }
            FeedEvent::Listing => {
                self.unseen.insert(kind, cluster.keys(kind).into_iter().collect());
                WAIT_FOR_LIST
            }
            FeedEvent::Interrupted if self.is_current(kind) => WAIT_FOR_WATCH,
            FeedEvent::Interrupted => return Vec::new(),
            FeedEvent::Failed => Duration::ZERO,
        };
        self.current.remove(&kind);
        if !kind.is_essential() && !self.down.contains(&kind) {
            self.deadlines.insert(kind, cluster.now + wait);
            self.advance(cluster.now);
        }
        Vec::new()
    }
}

/// For the message of a pod that waits for the kind.
pub(super) fn cannot_watch(kind: Kind) -> String {
    format!("berth cannot read {} objects just now; its /readyz says why", format!("{kind:?}").replace("Csi", "CSI"))
}
