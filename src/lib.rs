//! berth, a secondary scheduler for Kubernetes.
//!
//! As a library it offers two things:
//!
//! - [`Snapshot`]: a cluster in memory that answers where a pod fits, for autoscalers and capacity planners.
//! - [`plugin`]: filter, score, permit and pre-bind plugins of your own, in a `berth` binary of your own.
//!
//! The `examples` folder has a program for each. `docs/architecture.md` is the map of the rest of the crate.

mod cache;
mod cli;
mod config;
mod consolidation;
mod device_selector;
mod engine;
mod eviction;
mod explain;
mod fairness;
#[cfg(test)]
mod fixtures;
mod formula;
mod framework;
#[cfg(test)]
mod fuzz;
mod live;
mod model;
mod placement;
pub mod plugin;
mod plugins;
mod report;
mod sdk;
mod sim;
mod snapshot;
mod wire;

#[cfg(feature = "harness")]
#[doc(hidden)]
pub use sim::harness;
pub use snapshot::{Error, Fit, Snapshot};
