//! Coscheduling: its arguments. `placement/gang_placement.rs` tries a gang, and `engine/gangs.rs` sees it through.

use std::{sync::Arc, time::Duration};

use crate::{
    config::{
        Field,
        Point::{Permit, PostBind, PostFilter, PreEnqueue, PreFilter, QueueSort, Reserve},
        Result,
    },
    framework::{Descriptor, GangRules, PluginParts},
    model::{HOSTNAME, Requirement, Sym},
};

const MAX_LEVELS: usize = 16;
const MAX_RESERVATION_DEPTH: i64 = 1000;

fn topology_levels(field: &Field) -> Result<Vec<Sym>> {
    let mut levels = Vec::<Sym>::new();
    for item in field.items()? {
        let key = item.required_text()?;
        item.require(Requirement::is_key(key), format_args!("{key:?} is not a valid label key"))?;
        item.require(!levels.contains(&key.into()), format_args!("{key:?} is listed twice"))?;
        let follows_host = levels.last().is_some_and(|last| **last == *HOSTNAME);
        item.require(
            !follows_host,
            format_args!("comes after {HOSTNAME}; list the levels from the widest to the narrowest"),
        )?;
        item.require(levels.len() < MAX_LEVELS, format_args!("is past the limit of {MAX_LEVELS} levels"))?;
        levels.push(key.into());
    }
    Ok(levels)
}

/// It has the extension points and the arguments of its namesake in scheduler-plugins, so that configs carry over.
pub(crate) const PLUGIN: Descriptor =
    Descriptor::new("Coscheduling", &[QueueSort, PreFilter, PostFilter, Reserve, Permit, PostBind], |args, _| {
        let [reserve_after, depth, timeout, release_after, infers, levels, backoff] = args.args([
            "reserveAfterSeconds",
            "reservationDepth",
            "permitWaitingTimeSeconds",
            "releaseBrokenGangsAfter",
            "inferGangs",
            "topologyLevels",
            "podGroupBackoffSeconds",
        ])?;
        backoff.int32()?;
        backoff.unused("a gang that does not fit holds nothing");
        let seconds =
            |seconds: Option<i64>, default| Duration::from_secs(seconds.map_or(default, |seconds| seconds as u64));
        let reserve_after = reserve_after.int(0..=i32::MAX.into())?;
        let rules = GangRules {
            reserve_after: seconds(reserve_after, 0),
            reserve_blindly_after: seconds(reserve_after, 300),
            reservation_depth: depth.int(0..=MAX_RESERVATION_DEPTH)?.unwrap_or(8) as usize,
            repair_within: seconds(timeout.int(1..=i32::MAX.into())?, 60),
            release_broken_after: release_after.duration()?,
            infers_gangs: infers.flag()?.unwrap_or(false),
            topology_levels: topology_levels(&levels)?,
        };
        Ok(PluginParts { gangs: Some(Arc::new(rules)), ..PluginParts::default() })
    });

/// kube-scheduler's own plugin for gangs. In a profile that lacks Coscheduling, it is that plugin with no arguments.
pub(crate) const GANG_SCHEDULING: Descriptor =
    Descriptor::new("GangScheduling", &[PreEnqueue, Reserve, Permit], |args, settings| {
        super::built_in::no_args(args, (PLUGIN.build)(&args.unset(), settings)?)
    })
    .off_by_default();
