//! Settles a bind by its answer: done, refused, or unknown until a read of the pod says.

use std::time::Duration;

use super::{AssumedPod, BindStep, Binder, PAUSE_BEFORE_READ};
use crate::{
    cache::PodId,
    engine::{BindAnswer, CallId, Reply, context::Context},
    model::{Key, Pod, Reason, Time},
};

/// How long after its answer was lost a bind is assumed able to land.
const DOUBT: Duration = Duration::from_secs(10);
const MAX_SENDS: u32 = 3;
/// After this many 429s, a bind counts as refused, so that the pod says why it waits.
const MAX_THROTTLES: u32 = 3;
const PAUSE_AFTER_FAILED_READ: Duration = Duration::from_secs(1);

impl Binder {
    /// The pod that `call` was made for, and when, unless something has settled its bind since.
    fn awaiting(&mut self, call: CallId) -> Option<(PodId, &mut AssumedPod, Time)> {
        let id = *self.sent.get(&call)?;
        let assumed = self.assumed.get_mut(&id)?;
        let BindStep::Sent { at, .. } = assumed.step else { return None };
        Some((id, assumed, at))
    }

    pub fn bind_answered(&mut self, call: CallId, reply: &Reply, ctx: &mut Context) {
        let (Some((id, assumed, _)), now) = (self.awaiting(call), ctx.now()) else { return };
        // Only the API server knows what an extender did. It is not asked twice, since it may keep accounts.
        if assumed.via.is_some() {
            assumed.sends = MAX_SENDS;
            assumed.doubt_until = (reply.bind_answer() != BindAnswer::Refused).then_some(now + DOUBT);
            assumed.error = match reply {
                Reply::Failed { message, .. } => message,
                _ => "the extender said that it had bound the pod, but it has not",
            }
            .into();
            return self.go_to(id, BindStep::Paused, Some(now + PAUSE_BEFORE_READ));
        }
        let (code, message) = match reply {
            Reply::Throttled(_) if assumed.throttles < MAX_THROTTLES => {
                assumed.throttles += 1;
                return self.go_to(id, BindStep::ToBind, None);
            }
            Reply::Throttled(_) => (Some(429), "the API server keeps answering 429 Too Many Requests"),
            Reply::Failed { code, message } => (*code, &**message),
            _ => {
                let node = assumed.node.clone();
                return self.bound(id, &node, ctx);
            }
        };
        assumed.error = format!("running Bind plugin \"DefaultBinder\": {message}").into();
        if reply.bind_answer() == BindAnswer::Unknown {
            assumed.sends += 1;
            assumed.doubt_until = Some(now + DOUBT);
            self.go_to(id, BindStep::Paused, Some(now + PAUSE_BEFORE_READ));
        } else if assumed.doubt_until.is_some() || matches!(code, Some(404 | 409)) {
            assumed.sends = MAX_SENDS;
            self.go_to(id, BindStep::ToRead, None);
        } else {
            let error = assumed.error.clone();
            self.give_up(id, Reason::SchedulerError, error, ctx);
        }
    }

    /// Returns the pod's key if it turns out to have gone.
    pub fn read_answered(&mut self, pod: &Pod, call: CallId, reply: &Reply, ctx: &mut Context) -> Option<Key> {
        let (id, assumed, read_at) = self.awaiting(call)?;
        let error = assumed.error.clone();
        match reply {
            Reply::Found { uid, node: Some(node) } if *uid == pod.uid => self.bound(id, node, ctx),
            Reply::Found { uid, node: None } if *uid == pod.uid => {
                match assumed.doubt_until.filter(|until| *until > read_at) {
                    Some(_) if assumed.sends < MAX_SENDS => self.go_to(id, BindStep::ToBind, None),
                    Some(until) => {
                        self.go_to(id, BindStep::Paused, Some(until));
                        ctx.report(id, Reason::SchedulerError, error);
                    }
                    None => self.give_up(id, Reason::SchedulerError, error, ctx),
                }
            }
            Reply::Found { .. } | Reply::Failed { code: Some(404), .. } => return Some(Key::Pod(pod.uid.clone())),
            _ => {
                self.go_to(id, BindStep::Paused, Some(ctx.now() + PAUSE_AFTER_FAILED_READ));
                ctx.report(id, Reason::SchedulerError, error);
            }
        }
        None
    }
}

impl Reply {
    pub(in crate::engine) fn bind_answer(&self) -> BindAnswer {
        match self {
            // A proxy sends 408 or 499 when it gave up waiting, which says nothing of the server.
            Self::Throttled(_) | Self::Failed { code: Some(400..=407 | 409..=498), .. } => BindAnswer::Refused,
            Self::Failed { .. } => BindAnswer::Unknown,
            _ => BindAnswer::Done,
        }
    }
}
