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

pub use crate::{
    framework::{Registry, Verdict},
    sdk::{Cluster, NoArgs, Node, Plugin, Pod, Point, Write},
};
