//! Why a pod waits.

use super::{Condition, Sym};

/// The reason of a `PodScheduled` condition that is `False`. The names are a public format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// More nodes would help. Autoscalers buy them for this reason alone.
    Unschedulable,
    Unsupported,
    QueueLimit,
    InvalidQueue,
    NoBudget,
    WaitingForGang,
    WaitingForMove,
    WaitingForVolume,
    WaitingForClaim,
    WaitingForPreBind,
    WaitingForExtender,
    WaitingForScore,
    WaitingForPermit,
    PermitDenied,
    SchedulerError,
}

impl Reason {
    pub fn because(self, message: Sym) -> Condition {
        Condition { reason: format!("{self:?}").into(), message }
    }
}
