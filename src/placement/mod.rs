//! Chooses a node for a pod, or for each pod of a gang, or says why there is none and whom to evict.

mod auction;
mod clearing;
mod diagnosis;
mod filtering;
mod gang;
mod hints;
mod judge;
mod misses;
mod node_simulation;
mod preemption;
mod profile;
mod ranking;
mod scoring;
mod seating;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    auction::Sale,
    diagnosis::{Diagnosis, FilterSet},
    gang::{muster, try_gang},
    hints::Hints,
    judge::{Unit, may_reclaim},
    misses::Miss,
    preemption::Plan,
    profile::{Profile, Profiles},
    seating::{Party, Planner, Seat, Seating},
};
use crate::{
    config::{self, Config},
    plugin::Registry,
};

/// Reads a config and builds its profiles.
pub(crate) fn load(bytes: &[u8], registry: &Registry) -> config::Result<Config<Profile>> {
    let catalog: Vec<_> = registry.descriptors().iter().map(|descriptor| descriptor.info).collect();
    let config =
        config::load(bytes, &catalog, |profile, settings| Profile::build(profile, settings, registry.descriptors()))?;
    let first = Profile::pool_label(&config.profiles);
    match config
        .profiles
        .iter()
        .position(|profile| Profile::pool_label([profile]).is_some_and(|own| Some(own) != first))
    {
        Some(index) => Err(config::Problem {
            path: format!("profiles[{index}].pluginConfig"),
            cause: format!(
                "all profiles share the queues, so this poolLabel too must be {:?}",
                first.unwrap_or_default()
            ),
        }),
        None => Ok(config),
    }
}
