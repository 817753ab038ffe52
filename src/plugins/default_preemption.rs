//! DefaultPreemption: its arguments. `eviction/` makes the plans, and the engine carries them out.

use crate::{
    config::Point,
    framework::{Descriptor, PluginParts, PreemptionRules},
};

pub(super) const PLUGIN: Descriptor =
    Descriptor::new("DefaultPreemption", &[Point::PreEnqueue, Point::PostFilter], |args, settings| {
        let [percentage, absolute, others] =
            args.args(["minCandidateNodesPercentage", "minCandidateNodesAbsolute", "evictOtherSchedulersPods"])?;
        let limits = (percentage.int(0..=100)?, absolute.int(0..=i32::MAX.into())?);
        percentage.require(limits != (Some(0), Some(0)), "may not be 0 when minCandidateNodesAbsolute is 0")?;
        [percentage, absolute].iter().for_each(|field| field.unused("berth always considers every node"));
        let schedulers = (others.flag()? == Some(false)).then(|| settings.schedulers.clone().into());
        Ok(PluginParts { preemption: Some(PreemptionRules { schedulers }), ..PluginParts::default() })
    });
