//! berth, a secondary scheduler for Kubernetes. `docs/architecture.md` is the map of this crate.

mod cache;
mod cli;
mod config;
mod engine;
#[cfg(test)]
mod fixtures;
mod live;
mod model;
mod placement;
mod plugins;
mod queue;
mod wire;

pub use cli::main;
