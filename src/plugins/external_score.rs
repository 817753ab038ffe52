//! ExternalScore: asks a site's own program. `engine/hooks.rs` decides when, and `live/hooks/` does the asking.

use std::sync::Arc;

use crate::{
    config::{Hook, Point},
    framework::{Descriptor, PluginParts, Scorer},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("ExternalScore", &[Point::PreScore, Point::Score], |args, _| {
    Ok(PluginParts { scorers: vec![Scorer::Hook(Arc::new(Hook::read(args)?))], ..PluginParts::default() })
})
.off_by_default();
