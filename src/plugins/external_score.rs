//! ExternalScore: asks a site's own program. `engine/hooks.rs` decides when, and `live/hooks/` does the asking.

use std::sync::Arc;

use super::{Descriptor, Plugin, Scorer};
use crate::config::{Hook, Point};

pub(super) const PLUGIN: Descriptor = Descriptor::new("ExternalScore", &[Point::PreScore, Point::Score], |args, _| {
    Ok(Plugin { scorer: Some(Scorer::Hook(Arc::new(Hook::read(args)?))), ..Plugin::default() })
})
.off_by_default();
