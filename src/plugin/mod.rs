//! Plugins of your own, in a `berth` binary of your own.
//!
//! Implement [`Plugin`], add it to a [`Registry`], and call [`Registry::main`]. The program has all of berth's
//! commands, and a profile enables the plugin by name, like any other.
//!
//! ```no_run
//! use berth::plugin::{NoArgs, Node, Plugin, Pod, Point, Registry};
//!
//! struct NoSpot;
//!
//! impl Plugin for NoSpot {
//!     const NAME: &str = "NoSpot";
//!     const POINTS: &[Point] = &[Point::Filter];
//!     type Args = NoArgs;
//!
//!     fn new(_: NoArgs) -> Result<Self, String> {
//!         Ok(Self)
//!     }
//!
//!     fn filter(&self, pod: &Pod, node: &Node) -> Result<(), String> {
//!         match (pod.label("tier"), node.label("lifecycle")) {
//!             (Some("critical"), Some("spot")) => Err("node(s) were spot instances".into()),
//!             _ => Ok(()),
//!         }
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     Registry::new().with::<NoSpot>().main()
//! }
//! ```

mod adapter;
mod views;

use std::process::ExitCode;

use serde::{Deserialize, de::DeserializeOwned};

pub use self::views::{Cluster, Node, Pod};
pub use crate::plugins::Verdict;
use crate::plugins::{BUILT_IN, Descriptor};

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
}

/// The arguments of a plugin that takes none.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[non_exhaustive]
pub struct NoArgs {}

/// A filter, score or permit plugin.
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
}

/// The plugins that a config may name.
#[derive(Clone)]
#[must_use]
pub struct Registry(Vec<Descriptor>);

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

    /// Runs the `berth` command on this process's arguments.
    pub fn main(self) -> ExitCode {
        crate::cli::main(self)
    }

    pub(crate) fn descriptors(&self) -> &[Descriptor] {
        &self.0
    }
}
