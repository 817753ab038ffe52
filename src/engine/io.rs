//! What goes into the engine and what comes out.

use std::{sync::Arc, time::Duration};

use crate::{
    config::Config,
    model::{Condition, Key, Kind, Object, Pod, Sym, Time, Uid},
    placement::Profile,
    queue::History,
};

pub(crate) enum Input {
    /// An object was added, changed or listed.
    Apply(Object),
    Delete(Key),
    Feed(Kind, FeedEvent),
    Configure(Box<Config<Profile>>),
    /// The engine may write until this time.
    Lead {
        until: Time,
    },
    Reply(CallId, Reply),
    /// Place no more pods, and let the binds under way end.
    Stop,
}

/// A turn in the life of the stream of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FeedEvent {
    /// A consistent list begins.
    Listing,
    /// The list is complete: what it did not hold is gone.
    Listed,
    /// Changes are arriving as they happen.
    Watching,
    /// They no longer are.
    Interrupted,
}

#[derive(Debug)]
pub(crate) enum Effect {
    /// Make this request, and answer with exactly one `Input::Reply`.
    Call(CallId, Call),
    Note(Note),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct CallId(pub u64);

#[derive(Clone, Debug)]
pub(crate) enum Call {
    Bind {
        pod: Arc<Pod>,
        node: Sym,
    },
    /// A consistent read, to learn whether a bind landed.
    Read {
        pod: Arc<Pod>,
    },
    /// Sets `PodScheduled` to `False`, unless the pod has changed since this record.
    Status {
        pod: Arc<Pod>,
        condition: Condition,
    },
    Event(Event),
}

#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub pod: Arc<Pod>,
    pub at: Time,
    pub what: Happening,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Happening {
    Scheduled { node: Sym },
    FailedScheduling { message: Sym },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reply {
    Done,
    /// The answer to `Call::Read`.
    Found {
        uid: Uid,
        node: Option<Sym>,
    },
    /// The server did nothing, and asks for a pause.
    Throttled(Duration),
    /// `code` is the HTTP status, if there was an answer.
    Failed {
        code: Option<u16>,
        message: String,
    },
}

/// Something for the log and the metrics.
#[derive(Debug)]
pub(crate) enum Note {
    /// An attempt ended. `binding` is the time since the pod was assumed.
    Attempted {
        pod: Arc<Pod>,
        outcome: Outcome,
        binding: Duration,
    },
    BindAnswered {
        profile: Sym,
        answer: BindAnswer,
        took: Duration,
    },
    EventDropped,
}

#[derive(Debug)]
pub(crate) enum Outcome {
    Scheduled { node: Sym, history: History },
    Unschedulable(Sym),
    Error(Sym),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BindAnswer {
    Done,
    Refused,
    Unknown,
}
