//! Keeps a gang's binds together.
//!
//! No bind goes out until every member has its permit and has passed `pre_bind`. If one drops out before any has gone,
//! all give their room back. After that the rest go on, and the gang is repaired ahead of all other work.

use super::{
    binding::{BindProgress, Binder},
    context::Context,
};
use crate::{
    cache::{GangMembers, PodId},
    framework::UnreserveCause,
    model::{Key, Reason, Time},
};

pub(super) struct GangPermit {
    /// How many members were placed before it, and how many with it.
    before: usize,
    quorum: usize,
    /// Whether the binds may go out.
    is_granted: bool,
    deadline: Time,
}

impl GangPermit {
    pub fn new(placed: usize, starting: usize, deadline: Time) -> Self {
        Self { before: placed, quorum: placed + starting, is_granted: false, deadline }
    }

    /// Until when a member that is ready waits for the others. `None` if it need not.
    pub fn deadline(&self) -> Option<Time> {
        (!self.is_granted).then_some(self.deadline)
    }

    /// Returns itself while it still has binds to keep together.
    pub fn review(mut self, key: &Key, gang: &GangMembers, binder: &mut Binder, ctx: &mut Context) -> Option<Self> {
        let members = |is_wanted: fn(BindProgress) -> bool| {
            Vec::from_iter(gang.placed.iter().copied().filter(|id: &PodId| binder.progress(*id).is_some_and(is_wanted)))
        };
        let (unsent, ready) = (members(|it| it != BindProgress::Sent), members(|it| it == BindProgress::AwaitsGang));
        if unsent.is_empty() || (self.is_granted && gang.placed.len() - unsent.len() > self.before) {
            return None;
        }
        let is_complete = ready.len() == unsent.len();
        if gang.placed.len() < self.quorum || (is_complete && !ready.iter().all(|id| binder.choice_holds(*id, ctx))) {
            unsent.into_iter().for_each(|id| _ = binder.recall(id, UnreserveCause::Interrupted, ctx));
            return None;
        }
        self.is_granted |= is_complete;
        for id in ready {
            if is_complete {
                binder.release_from_gang(id);
            } else {
                let name = key.full_name();
                let message =
                    format!("the pod has a node, and others of the gang {name} wait for a permit or a volume");
                ctx.report(id, Reason::WaitingForGang, message.into());
            }
        }
        Some(self)
    }
}
