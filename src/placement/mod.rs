//! Chooses a node for one pod under one profile.

mod diagnosis;
mod profile;
mod ranking;
#[cfg(test)]
mod tests;

pub(crate) use self::{
    diagnosis::{Diagnosis, FilterSet},
    profile::Profile,
};
use crate::{
    config::{self, Config},
    plugins::REGISTRY,
};

/// Reads a config and builds its profiles.
pub(crate) fn load(bytes: &[u8]) -> config::Result<Config<Profile>> {
    let catalog: Vec<_> = REGISTRY.iter().map(|descriptor| descriptor.info).collect();
    config::load(bytes, &catalog, |profile, settings| Profile::build(profile, settings, REGISTRY))
}
