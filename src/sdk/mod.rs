//! The public plugin API, which is exported as `berth::plugin`.

mod adapter;
mod views;
mod write;

use serde::{Deserialize, de::DeserializeOwned};

pub use self::{
    views::{Cluster, Node, Pod},
    write::Write,
};
use crate::{
    framework::{Registry, Verdict},
    plugins::BUILT_IN,
};

/// A stage of scheduling that a plugin takes part in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Point {
    /// [`Plugin::filter`]
    Filter,
    /// [`Plugin::score`]
    Score,
    /// [`Plugin::permit`]
    Permit,
    /// [`Plugin::reserve`], [`Plugin::pre_bind`] and [`Plugin::unreserve`]
    PreBind,
}

/// The arguments of a plugin that takes none.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct NoArgs {}

/// A filter, score, permit or pre-bind plugin.
///
/// Its methods run on the scheduler's one thread, so they must be quick and must not block. A panic ends the process.
pub trait Plugin: Sized + Send + Sync + 'static {
    /// Its name in a config.
    const NAME: &'static str;

    /// The methods that it implements. The others are never called.
    const POINTS: &'static [Point];

    /// Its `pluginConfig` arguments. Absent ones read as an empty map, and an unknown field is an error.
    type Args: DeserializeOwned;

    /// Makes the plugin for one profile, each time that the config is loaded. An error refuses the config.
    fn new(args: Self::Args) -> Result<Self, String>;

    /// Refuses a node, with a reason that is counted in the pod's message, as in `node(s) were too warm`.
    ///
    /// It is also asked about nodes as they would be after a preemption. A refused pod is tried again when any
    /// node or its pods change, and otherwise only every 5 minutes.
    fn filter(&self, _pod: &Pod, _node: &Node) -> Result<(), String> {
        Ok(())
    }

    /// From 0 to 100; more counts as 100. It is multiplied by the plugin's weight in the profile.
    fn score(&self, _pod: &Pod, _node: &Node) -> u8 {
        0
    }

    /// Asked once the pod has a node and, while it waits, after each change to the cluster and every second.
    fn permit(&self, _pod: &Pod, _node: &Node, _cluster: &Cluster) -> Verdict {
        Verdict::Allow
    }

    /// Names the things that the pod gets on a node which has passed [`filter`](Self::filter), such as a slot or a seat.
    ///
    /// berth holds them for the pod, and [`Node::allocations`] shows them, until it sees the pod bound or the pod loses
    /// its node. It is also asked about placements that are only tried, so it must keep no account of its own.
    fn reserve(&self, _pod: &Pod, _node: &Node) -> Vec<String> {
        Vec::new()
    }

    /// The write that records one allocation. The pod is bound once the API server has accepted all its writes.
    ///
    /// If one is refused, or they take more than a minute, the pod loses its node and is tried again after its backoff.
    fn pre_bind(&self, _pod: &Pod, _node: &Node, _allocation: &str) -> Option<Write> {
        None
    }

    /// The write that takes `pre_bind`'s back, when the pod has lost its node or has gone.
    ///
    /// It is asked whether or not that write was made. It is sent once, and not at all if berth ends first.
    fn unreserve(&self, _pod: &Pod, _allocation: &str) -> Option<Write> {
        None
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}

impl Registry {
    /// berth's own plugins.
    pub fn new() -> Self {
        Self(BUILT_IN.into())
    }

    /// Adds a plugin, which is off until a profile enables it.
    ///
    /// # Panics
    ///
    /// If its name is taken, or there would be more than 60 plugins.
    pub fn with<P: Plugin>(mut self) -> Self {
        assert!(self.0.iter().all(|known| known.info.name != P::NAME), "there is already a plugin named {}", P::NAME);
        assert!(self.0.len() < 60, "too many plugins");
        self.0.push(adapter::describe::<P>());
        self
    }
}
