//! The list of plugins that a config may name.

use super::PluginParts;
use crate::config::{self, Field, PluginInfo, Point, Settings};

/// The plugins that a config may name.
#[derive(Clone)]
#[must_use]
pub struct Registry(pub(crate) Vec<Descriptor>);

impl Registry {
    pub(crate) fn descriptors(&self) -> &[Descriptor] {
        &self.0
    }
}

/// A plugin's entry in the registry.
#[derive(Clone, Copy)]
pub(crate) struct Descriptor {
    pub info: PluginInfo,
    /// Reads the arguments. It is also called where the plugin is off but has some, so that wrong ones are refused.
    pub build: fn(&Field, &Settings) -> config::Result<PluginParts>,
}

impl Descriptor {
    /// A plugin that is on by default, with weight 1.
    pub const fn new(
        name: &'static str,
        points: &'static [Point],
        build: fn(&Field, &Settings) -> config::Result<PluginParts>,
    ) -> Self {
        Self { info: PluginInfo { name, points, idle_points: &[], default_weight: Some(1) }, build }
    }

    pub const fn weight(mut self, weight: i64) -> Self {
        self.info.default_weight = Some(weight);
        self
    }

    pub const fn idle_at(mut self, points: &'static [Point]) -> Self {
        self.info.idle_points = points;
        self
    }

    pub const fn off_by_default(mut self) -> Self {
        self.info.default_weight = None;
        self
    }
}
