//! The `KubeSchedulerConfiguration` file: its schema, defaults and validation.
//!
//! Plugins read their own arguments, through [`Field`].

mod document;
mod extender;
mod field;
mod hook;
mod near_miss;
mod node_affinity;
mod process;
mod profile;
#[cfg(test)]
mod tests;

use std::{cell::RefCell, sync::Arc, time::Duration};

pub(crate) use self::{
    document::read_file,
    extender::{Extender, Tls},
    field::{Field, Problem, Result, unknown},
    hook::{Hook, Target},
    near_miss::near_miss,
    node_affinity::node_affinity,
    process::{ClientConnection, LeaderElection},
    profile::{Enabled, PluginInfo, Point, ProfileConfig},
};
use crate::model::Sym;

/// What berth runs with when it is given no config.
pub(crate) const BUILT_IN: &str = include_str!("built_in.yaml");

/// Everything outside the profiles.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub initial_backoff: Duration,
    pub max_backoff: Duration,
    pub leader_election: LeaderElection,
    pub client: ClientConnection,
    pub extenders: Vec<Arc<Extender>>,
    /// The names of the profiles.
    pub schedulers: Vec<Sym>,
}

pub(crate) struct Config<P> {
    pub settings: Settings,
    pub profiles: Vec<P>,
    pub warnings: Vec<Problem>,
}

/// Reads a config that may name the plugins in `catalog`, and has `build` make each profile.
pub(crate) fn load<P>(
    bytes: &[u8],
    catalog: &[PluginInfo],
    build: impl Fn(&ProfileConfig, &Settings) -> Result<P>,
) -> Result<Config<P>> {
    let documents = document::parse(bytes)?;
    let warnings = RefCell::default();
    let root = Field::root(&documents[0], &warnings);
    document::check_type(&root)?;
    if documents.len() > 1 {
        root.warn(format_args!("only the first of {} documents is read", documents.len()));
    }
    let mut settings = settings(&root)?;
    let profiles = profile::read_all(&root.get("profiles"), catalog)?;
    settings.schedulers = profiles.iter().map(|profile| profile.name.into()).collect();
    let profiles = profiles.iter().map(|profile| build(profile, &settings)).collect::<Result<_>>()?;
    Ok(Config { settings, profiles, warnings: warnings.take() })
}

fn settings(root: &Field) -> Result<Settings> {
    let [_, parallelism, percentage, initial, max, election, client, extenders, profiling, contention, delay] = root
        .args([
            "profiles",
            "parallelism",
            "percentageOfNodesToScore",
            "podInitialBackoffSeconds",
            "podMaxBackoffSeconds",
            "leaderElection",
            "clientConnection",
            "extenders",
            "enableProfiling",
            "enableContentionProfiling",
            "delayCacheUntilActive",
        ])?;
    parallelism.int(1..=i32::MAX.into())?;
    parallelism.unused("berth places pods on one thread");
    profile::percentage_of_nodes(&percentage)?;
    for (field, why) in [
        (profiling, "berth has no profiling endpoint"),
        (contention, "berth has no profiling endpoint"),
        (delay, "a standby always keeps its cache warm"),
    ] {
        if field.flag()? == Some(true) {
            field.unused(why);
        }
    }

    let initial_seconds = initial.int(1..=i64::MAX)?.unwrap_or(1);
    let max_seconds = max.int(1..=i64::MAX)?.unwrap_or(10);
    max.require(
        max_seconds >= initial_seconds,
        format_args!("is {max_seconds}, but must be at least podInitialBackoffSeconds ({initial_seconds})"),
    )?;
    // A cap of over a century keeps sums of times from overflowing.
    let seconds = |seconds: i64| Duration::from_secs(seconds.min(u32::MAX.into()) as u64);
    Ok(Settings {
        initial_backoff: seconds(initial_seconds),
        max_backoff: seconds(max_seconds),
        leader_election: LeaderElection::read(&election)?,
        client: ClientConnection::read(&client)?,
        extenders: extender::read_all(&extenders)?.into_iter().map(Arc::new).collect(),
        schedulers: Vec::new(),
    })
}
