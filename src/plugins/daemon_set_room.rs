//! DaemonSetRoom: has the profile respect the reservations for daemon pods. `placement/reservations.rs` applies them.

use std::time::Duration;

use crate::{
    config::Point,
    framework::{Descriptor, PluginParts},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("DaemonSetRoom", &[Point::Filter], |args, _| {
    let [seconds] = args.args(["holdSeconds"])?;
    let hold = Duration::from_secs(seconds.int(0..=86_400)?.unwrap_or(60) as u64);
    Ok(PluginParts { daemon_hold: Some(hold), ..PluginParts::default() })
});
