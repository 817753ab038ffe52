//! Chooses a node for a pod, or for each pod of a gang, or says why there is none. [`decide`] is the way in.

mod arrangement_search;
mod auction;
mod decide;
mod diagnosis;
mod domain_room;
mod filtering;
mod gang_placement;
mod gang_start;
mod hints;
mod layout;
mod member_room;
mod misses;
mod node_simulation;
mod pod_set;
mod pools;
mod profile;
mod ranking;
mod reservations;
mod scoring;
#[cfg(test)]
pub(crate) mod tests;
mod topology_levels;
mod topology_placement;
mod work;

pub(crate) use self::{
    auction::Sale,
    decide::{Decision, Placement, Placer, decide},
    diagnosis::{Diagnosis, FilterSet, Histogram},
    gang_placement::unmet_min_resources,
    gang_start::GangStart,
    hints::{Advice, Hints, PodHints},
    layout::{Layout, Region},
    misses::Miss,
    node_simulation::NodeSimulation,
    pod_set::{MemberOrder, PodSet},
    pools::{pools_of, suitable_nodes, usable_pools},
    profile::{Profile, Profiles},
    reservations::ReservationAhead,
    scoring::tie_breaker,
    work::Work,
};
use crate::{
    config::{self, Config},
    framework::Registry,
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
