//! kube-scheduler's plugins that berth lacks. A config may name them, and their arguments are checked.

use super::{Descriptor, Plugin, built_in::nothing};
use crate::config::Point::{Filter, PostFilter, PreBind, PreEnqueue, PreFilter, PreScore, Reserve, Score};

const NO_VOLUMES: &str = "berth does not place pods that need attached volumes";

pub(super) const VOLUME_RESTRICTIONS: Descriptor =
    Descriptor::new("VolumeRestrictions", &[PreFilter, Filter], nothing).inert(NO_VOLUMES);

pub(super) const NODE_VOLUME_LIMITS: Descriptor =
    Descriptor::new("NodeVolumeLimits", &[PreFilter, Filter], nothing).inert(NO_VOLUMES);

pub(super) const VOLUME_ZONE: Descriptor =
    Descriptor::new("VolumeZone", &[PreFilter, Filter], nothing).inert(NO_VOLUMES);

pub(super) const VOLUME_BINDING: Descriptor =
    Descriptor::new("VolumeBinding", &[PreFilter, Filter, PreScore, Score, Reserve, PreBind], |args, _| {
        let [timeout, shape] = args.args(["bindTimeoutSeconds", "shape"])?;
        timeout.int(0..=i64::MAX)?;
        shape.require(!shape.is_set(), "needs the StorageCapacityScoring feature, which berth lacks")?;
        Ok(Plugin::default())
    })
    .inert(NO_VOLUMES);

pub(super) const DYNAMIC_RESOURCES: Descriptor =
    Descriptor::new("DynamicResources", &[PreEnqueue, PreFilter, Filter, PostFilter, Reserve, PreBind], |args, _| {
        let [timeout] = args.args(["filterTimeout"])?;
        timeout.duration()?;
        Ok(Plugin::default())
    })
    .inert("berth does not place pods that have resource claims");

pub(super) const DEFAULT_PREEMPTION: Descriptor =
    Descriptor::new("DefaultPreemption", &[PreEnqueue, PostFilter], |args, _| {
        let [percentage, absolute] = args.args(["minCandidateNodesPercentage", "minCandidateNodesAbsolute"])?;
        let limits = (percentage.int(0..=100)?, absolute.int(0..=i32::MAX.into())?);
        percentage.require(limits != (Some(0), Some(0)), "may not be 0 when minCandidateNodesAbsolute is 0")?;
        Ok(Plugin::default())
    })
    .inert("berth does not preempt");
