//! Coscheduling: its arguments. `placement/gang.rs` tries a gang, and `engine/gangs.rs` sees it through.

use std::time::Duration;

use crate::{
    config::Point::{Permit, PostBind, PostFilter, PreFilter, QueueSort, Reserve},
    framework::{Descriptor, GangRules, PluginParts},
};

/// It has the extension points and the arguments of its namesake in scheduler-plugins, so that configs carry over.
pub(super) const PLUGIN: Descriptor =
    Descriptor::new("Coscheduling", &[QueueSort, PreFilter, PostFilter, Reserve, Permit, PostBind], |args, _| {
        let [reserve_after, timeout, backoff] =
            args.args(["reserveAfterSeconds", "permitWaitingTimeSeconds", "podGroupBackoffSeconds"])?;
        backoff.int32()?;
        backoff.unused("a gang that does not fit holds nothing");
        let seconds =
            |seconds: Option<i64>, default| Duration::from_secs(seconds.map_or(default, |seconds| seconds as u64));
        let rules = GangRules {
            reserve_after: seconds(reserve_after.int(0..=i32::MAX.into())?, 300),
            repair_within: seconds(timeout.int(1..=i32::MAX.into())?, 60),
        };
        Ok(PluginParts { gangs: Some(rules), ..PluginParts::default() })
    });
