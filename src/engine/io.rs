//! What goes into the engine and what comes out.

use std::{collections::BTreeMap, rc::Rc, sync::Arc, time::Duration};

use foldhash::HashMap;

use super::History;
use crate::{
    config::{Config, Extender, Hook},
    eviction::Cause,
    fairness::{BidReport, QueueReport},
    model::{Billed, Condition, Key, Kind, Load, Object, Pod, PodEdit, RawObject, Sym, Time, Uid, Write},
    placement::{Advice, Profile, Sale},
};

pub(crate) enum Input {
    /// An object was added, changed or listed.
    Apply(Object),
    Delete(Key),
    Feed(Kind, FeedEvent),
    /// Every node's load, as far as that is known and fresh.
    Measure(HashMap<Sym, Load>),
    Configure(Box<Config<Profile>>),
    /// The engine may write until this time.
    Lead {
        until: Time,
    },
    /// The Unix time at the engine's time 0, which markets bill by. With none, they bill nobody.
    Epoch(Option<Duration>),
    Reply(CallId, Reply),
    /// Place no more pods, and let the binds under way end.
    Stop,
}

/// A change in the state of the stream of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FeedEvent {
    /// A consistent list begins.
    Listing,
    /// The list is complete: what it did not hold is gone.
    Listed,
    /// Changes are arriving as they happen.
    Watching,
    /// They no longer are, and should be again in a moment.
    Interrupted,
    /// They are not, and may not be for long.
    Failed,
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
        /// The extender that binds it, if the API server is not to be asked directly.
        via: Option<Arc<Extender>>,
        sale: Option<Sale>,
        is_backfilled: bool,
    },
    /// A consistent read, to learn whether a bind landed.
    Read {
        pod: Arc<Pod>,
    },
    /// Sets the nominated node and, with a condition, `PodScheduled` to `False`, unless the pod has changed since this record.
    Status {
        pod: Arc<Pod>,
        condition: Option<Condition>,
        nominated: Option<Sym>,
    },
    Event(Event),
    /// A write that a plugin has asked for, for the sake of `pod`.
    Write {
        pod: Arc<Pod>,
        write: Write,
    },
    Evict {
        victim: Arc<Pod>,
        preemptor: Arc<Pod>,
        step: EvictStep,
        cause: Cause,
    },
    /// Writes the status of a Queue, a Bid or a PodGroup.
    Publish {
        key: Key,
        update: StatusUpdate,
    },
    EditPod {
        pod: Arc<Pod>,
        edit: PodEdit,
    },
    NodeEvent(NodeEvent),
    /// Reads the controller of a PodGroup, given by its API version, kind and name.
    ReadGroupOwner {
        group: Key,
        owner: [Sym; 3],
    },
    ReadMoveLog,
    WriteMoveLog(MoveCounts),
    /// Has each extender filter `nodes`, and then score those that are left.
    Consult {
        pod: Arc<Pod>,
        extenders: Vec<Arc<Extender>>,
        nodes: Vec<(Sym, RawObject)>,
    },
    /// Has each extender accept, change or drop each plan.
    Vet {
        pod: Arc<Pod>,
        extenders: Vec<Arc<Extender>>,
        plans: Vec<Proposal>,
    },
    Score(Question),
}

/// How many moves each profile has started in each minute of Unix time.
pub(crate) type MoveCounts = BTreeMap<Sym, BTreeMap<u64, usize>>;

#[derive(Clone, Debug)]
pub(crate) struct NodeEvent {
    pub profile: Sym,
    pub node: Sym,
    pub kind: NodeEventKind,
    pub message: String,
}

/// The names are the events' reasons, and a public format.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NodeEventKind {
    WouldEmpty,
    Emptying,
    Emptied,
    EmptyingAbandoned,
}

/// How desirable a hook finds each of some nodes for a pod.
#[derive(Clone, Debug)]
pub(crate) struct Question {
    /// Whose hook it is. A pod that is explained may name another profile, or none.
    pub profile: Sym,
    pub hook: Arc<Hook>,
    pub pod: Arc<Pod>,
    pub nodes: Vec<Sym>,
    /// No pod waits for the answer. It only shows whether the hook works again.
    pub is_probe: bool,
}

/// Answers a question at once, for a driver that can wait for the hook.
pub(crate) type HookCaller = Rc<dyn Fn(&Question) -> Reply>;

/// Each names the victim's UID, so none can touch a namesake.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EvictStep {
    /// A dry run of the deletion.
    DryRun,
    /// Sets `DisruptionTarget`.
    Mark,
    Delete,
}

#[derive(Clone, Debug)]
pub(crate) enum StatusUpdate {
    Queue {
        report: Box<QueueReport>,
        generation: i64,
        /// The time in its condition, if that is to stay.
        ready_since: Option<Sym>,
    },
    /// It is written only if the queue is still at `version`.
    Bill {
        version: Box<str>,
        billed: Billed,
    },
    Bid {
        report: Box<BidReport>,
        generation: i64,
    },
    Group(GroupStatus),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct GroupStatus {
    pub phase: GroupPhase,
    pub running: usize,
    /// Why it waits.
    pub why: Option<Condition>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GroupPhase {
    Waiting,
    Bound,
    Running,
    /// It was bound, and all its pods have gone.
    Ended,
}

/// A plan for preemption, as extenders see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Proposal {
    pub node: (Sym, RawObject),
    pub victims: Vec<Arc<Pod>>,
    pub violations: usize,
    /// All the pods on the node, any of which an extender may name instead.
    pub residents: Vec<Arc<Pod>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub pod: Arc<Pod>,
    pub at: Time,
    pub what: EventKind,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum EventKind {
    Scheduled { node: Sym },
    FailedScheduling { message: Sym },
    Unserved { message: Sym },
    Preempted { by: Arc<Pod>, node: Sym },
    Reclaimed { by: Arc<Pod>, why: Sym },
    Released,
    GaveWay { by: Arc<Pod> },
    Moved { why: Sym },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Reply {
    Done,
    /// The answer to `Call::Read`.
    Found {
        uid: Uid,
        node: Option<Sym>,
    },
    /// The answer to `Call::Consult`.
    Advised(Advice),
    /// The answer to `Call::Vet`.
    Vetted(Vec<Proposal>),
    /// The answer to `Call::Score`: from 0 to 100 for each node.
    Scored(Vec<f64>),
    /// The answer to `Call::ReadGroupOwner`: each `schedulerName` in its spec.
    Schedulers(Vec<Sym>),
    /// The answer to `Call::ReadMoveLog`.
    MoveLog(MoveCounts),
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
    /// A pod that fits nowhere was considered for preemption.
    PreemptionTried,
    /// The deletions of a plan's victims have begun.
    Preempting {
        pod: Arc<Pod>,
        node: Sym,
        victims: usize,
    },
    /// `why` is the text of the victim's event, if it is reclaimed or moved.
    Evicted {
        victim: Arc<Pod>,
        node: Sym,
        by: Arc<Pod>,
        cause: Cause,
        why: Sym,
    },
    /// The pod's replacement is ready on the node `to`.
    Moved {
        profile: Sym,
        pod: Arc<Pod>,
        from: Sym,
        to: Sym,
    },
    /// `node` is the one to empty, unless the plan made room for a pod. `failure` says why it was abandoned.
    MovePlanEnded {
        profile: Sym,
        node: Option<Sym>,
        failure: Option<String>,
    },
    Hook {
        profile: Sym,
        news: HookNews,
    },
    /// Someone else's pod overfilled a node that berth had just bound a pod to.
    Collision {
        pod: Arc<Pod>,
        node: Sym,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum HookNews {
    Answered,
    Failed(String),
    /// A pod is tried with no answer.
    Skipped,
    Breaker {
        is_open: bool,
    },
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
