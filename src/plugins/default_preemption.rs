//! DefaultPreemption: its arguments. `placement/preemption.rs` makes the plans, and the engine carries them out.

use super::{Descriptor, Plugin};
use crate::{
    config::Point,
    model::{Pod, Sym},
};

pub(super) const PLUGIN: Descriptor =
    Descriptor::new("DefaultPreemption", &[Point::PreEnqueue, Point::PostFilter], |args, settings| {
        let [percentage, absolute, others] =
            args.args(["minCandidateNodesPercentage", "minCandidateNodesAbsolute", "evictOtherSchedulersPods"])?;
        let limits = (percentage.int(0..=100)?, absolute.int(0..=i32::MAX.into())?);
        percentage.require(limits != (Some(0), Some(0)), "may not be 0 when minCandidateNodesAbsolute is 0")?;
        [percentage, absolute].iter().for_each(|field| field.unused("berth always considers every node"));
        let schedulers = (others.flag()? == Some(false)).then(|| settings.schedulers.clone());
        Ok(Plugin { preemption: Some(Preemption { schedulers, within_queue: false }), ..Plugin::default() })
    });

#[derive(Clone)]
pub(crate) struct Preemption {
    /// Whose pods may be victims; `None` is anyone's.
    schedulers: Option<Vec<Sym>>,
    /// Priority alone evicts no pod of another queue.
    pub within_queue: bool,
}

impl Preemption {
    pub fn may_evict(&self, pod: &Pod) -> bool {
        self.schedulers.as_ref().is_none_or(|own| own.contains(&pod.shape.scheduler))
    }
}
