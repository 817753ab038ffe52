//! Chooses a node for one pod under one profile, or says why there is none and whom to evict.

mod diagnosis;
mod filtering;
mod misses;
mod preemption;
mod profile;
mod ranking;
mod scoring;
#[cfg(test)]
mod tests;
mod trial;

pub(crate) use self::{
    diagnosis::{Diagnosis, FilterSet},
    misses::Miss,
    preemption::Plan,
    profile::Profile,
};
use crate::{
    config::{self, Config},
    plugin::Registry,
};

/// Reads a config and builds its profiles.
pub(crate) fn load(bytes: &[u8], registry: &Registry) -> config::Result<Config<Profile>> {
    let catalog: Vec<_> = registry.descriptors().iter().map(|descriptor| descriptor.info).collect();
    config::load(bytes, &catalog, |profile, settings| Profile::build(profile, settings, registry.descriptors()))
}
