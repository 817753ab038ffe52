//! Why a pod waits, or why it is where it is. The names of the serialized fields are a public format.

mod causes;
mod for_page;
mod node;
mod scores;
mod text;

use std::{collections::BTreeMap, sync::Arc};

use serde::Serialize;

pub(crate) use self::causes::{Cause, CauseKind};
pub(crate) use self::for_page::{explain_for_report, node_text, pod_text};
pub(crate) use self::node::{NodeExplanation, explain_node};
use self::scores::{Scores, ask_hook};
use crate::{
    cache::{Cache, NodeId, NodeSet, PodId},
    config::{Config, near_miss},
    engine::HookCaller,
    eviction::{ReservationSearch, Search},
    fairness::BuyerAccount,
    framework::ClusterState,
    model::{LineNotice, Pod, Reason, Sym, show_time},
    placement::{Decision, Diagnosis, GangStart, Miss, Placer, PodHints, PodSet, Profile, Sale, decide},
};

const NEAREST: usize = 3;
const CUT_SHORT: &str = "a long search for pods to evict or wait for was left out here; berth explain does it in full";

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
enum PodState {
    Placed,
    /// The pod is pending, although it fits a node.
    Fits,
    Unschedulable,
    /// Something other than a lack of nodes keeps it waiting.
    Held,
}

/// The nodes that refuse the pod for the same reasons.
#[derive(Serialize)]
struct RejectedNodes {
    reasons: Vec<String>,
    nodes: Vec<Sym>,
}

/// Everything that would have to change on one node for the pod to fit there.
#[derive(Serialize)]
struct Gaps {
    node: Sym,
    gaps: Vec<String>,
}

#[derive(Serialize)]
struct PreemptionPreview {
    node: Sym,
    victims: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Explanation {
    pod: String,
    profile: Sym,
    queue: Option<Sym>,
    gang: Option<String>,
    /// The account of the pod's queue, if that queue buys in a market.
    account: Option<BuyerAccount>,
    state: PodState,
    /// What keeps it waiting however much room comes free, the most certain first.
    causes: Vec<Cause>,
    /// Where it is, or would go.
    node: Option<Sym>,
    /// The message that berth would give the pod now.
    message: Option<Sym>,
    /// The reason and message of the pod's PodScheduled condition.
    condition: Option<String>,
    /// Its place in the line for reservations, as its condition gives it.
    place_in_line: Option<usize>,
    expected_start: Option<String>,
    /// Why that is not known, where the pod waits for others to end.
    start_unknown_because: Option<String>,
    nodes: usize,
    feasible_nodes: usize,
    refusals: Vec<RejectedNodes>,
    /// For a placed pod: its own node, if that would no longer take it.
    nearest: Vec<Gaps>,
    preemption: Option<PreemptionPreview>,
    /// As it was recorded on a placed pod, or else as it would be.
    auction: Option<Sale>,
    /// The pod's node comes first, followed by the best of the others.
    scores: Vec<Scores>,
    pub notes: Vec<String>,
    /// How many runs a search may take.
    #[serde(skip)]
    search_runs: usize,
}

fn name(node: NodeId, cache: &Cache) -> Sym {
    cache.nodes().name(node).clone()
}

/// The profile to judge a pod by: the one of this name, or the one that it is a misspelling of, or else the first.
pub(crate) fn profile_position(name: &str, config: &Config<Profile>) -> usize {
    let meant = near_miss(name, &config.settings.schedulers).map_or(name, |meant| meant);
    config.profiles.iter().position(|profile| *profile.name == *meant).unwrap_or(0)
}

pub(crate) fn extender_note(pod: &Pod, config: &Config<Profile>) -> Option<String> {
    let is_managed = config.settings.extenders.iter().any(|extender| extender.manages(&pod.shape.demand.requests));
    is_managed.then(|| "the config's extenders also have a say, and were not asked".into())
}

/// Looks at the cluster as it would be without the pod.
pub(crate) fn explain(
    id: PodId,
    profile: &mut Profile,
    call_hook: Option<&HookCaller>,
    cache: &mut ClusterState,
) -> Explanation {
    explain_within(usize::MAX, (id, &cache.pod(id).clone()), profile, call_hook, cache)
}

/// The same with a limit on searches. `pod` is the cache's record, or one that has more of a placed pod.
fn explain_within(
    search_runs: usize,
    (id, pod): (PodId, &Arc<Pod>),
    profile: &mut Profile,
    call_hook: Option<&HookCaller>,
    cache: &mut ClusterState,
) -> Explanation {
    let shown = pod.status.as_ref().and_then(|status| status.condition.as_ref());
    let mut it = Explanation {
        pod: pod.to_string(),
        profile: profile.name.clone(),
        queue: cache.ledger().map(|ledger| ledger.name(ledger.queue_of(pod)).clone()),
        gang: pod.gang().map(|key| key.name().1.into()),
        account: cache.ledger().and_then(|ledger| Some(ledger.buyer_of(pod)?.1.clone())),
        state: PodState::Placed,
        causes: Vec::new(),
        node: pod.node.clone(),
        message: None,
        condition: shown.map(|shown| format!("{}: {}", shown.reason, shown.message)),
        place_in_line: None,
        expected_start: None,
        start_unknown_because: None,
        nodes: cache.nodes().existing().len(),
        feasible_nodes: 0,
        refusals: Vec::new(),
        nearest: Vec::new(),
        preemption: None,
        auction: None,
        scores: Vec::new(),
        notes: Vec::new(),
        search_runs,
    };
    if pod.node.is_none() {
        it.message = if pod.terminating {
            Some("the pod is being deleted".into())
        } else if profile.gates(pod) {
            Some("the pod has scheduling gates, and is left alone until they are all removed".into())
        } else {
            pod.shape.unsupported.clone()
        };
        if it.message.is_some() {
            it.state = PodState::Held;
            return it;
        }
    }
    let (feasible, hints) = cache.without(id, |cache| {
        let feasible = profile.feasible(pod, cache);
        let hook_points = call_hook.and_then(|call_hook| ask_hook(pod, &feasible, profile, call_hook, cache));
        (feasible, PodHints { hook_points, ..PodHints::default() })
    });
    it.feasible_nodes = feasible.len();
    let auction = if pod.node.is_none() { it.decide(id, profile, &hints, cache) } else { None };
    if pod.node.is_none() && feasible.is_empty() {
        it.find_causes(pod, profile, cache);
    }
    if it.state != PodState::Held {
        cache.without(id, |cache| it.compare_nodes(pod, feasible, &hints, profile, cache));
    }
    it.auction = auction.or(it.auction);
    it
}

/// The pod alone, or with the members of its gang that have to start together.
fn pod_set(id: PodId, profile: &Profile, cache: &ClusterState) -> Result<PodSet, Diagnosis> {
    let Some(key) = cache.pod(id).gang().filter(|_| profile.gangs.is_some()) else { return Ok(PodSet::lone(id)) };
    let gang = cache.gang_members(key);
    let can_start = |pod: &Pod| !profile.gates(pod) && pod.shape.unsupported.is_none();
    let ready = gang.unplaced.iter().copied().filter(|id| can_start(cache.pod(*id))).collect();
    Ok(GangStart { key, gang: &gang, ready, accepts_fewer: false }.pod_set(id, cache)?.unwrap_or(PodSet::lone(id)))
}

impl Explanation {
    /// Whether the pod is pending although a node would take it.
    pub fn fits(&self) -> bool {
        self.state == PodState::Fits
    }

    /// Decides for a waiting pod as the engine would. Returns the sale, if it would be auctioned.
    fn decide(
        &mut self,
        id: PodId,
        profile: &mut Profile,
        hints: &PodHints,
        cluster: &mut ClusterState,
    ) -> Option<Sale> {
        let pods = pod_set(id, profile, cluster);
        let mut placer = Placer::new(profile, hints);
        let decided = pods.map(|pods| (decide(cluster, &mut placer, &pods, &mut |_| {}), pods));
        let diagnosis = match decided {
            Ok((Decision::Place(placements), pods)) => {
                let own = placements.iter().find(|it| it.pod == id).unwrap_or(&placements[0]);
                (self.state, self.node) = (PodState::Fits, Some(name(own.assignment.node, cluster)));
                if pods.gang.is_some() {
                    self.notes.push("its whole gang fits, and the members' nodes depend on one another".into());
                }
                return own.sale.clone();
            }
            Ok((Decision::Wait(diagnosis), pods)) => {
                let diagnosis = self.plan_evictions(id, pods.clone(), diagnosis, &mut placer, cluster);
                if self.preemption.is_none() {
                    self.find_start(id, pods, &diagnosis, &mut placer, cluster);
                }
                diagnosis
            }
            Err(diagnosis) => diagnosis,
        };
        let (reason, message) = match self.preemption {
            Some(_) => (diagnosis.reason(), diagnosis.message),
            None => diagnosis.with_lack_of_funds(cluster.pod(id), cluster),
        };
        let needs_nodes = match (reason, cluster.ledger()) {
            (Reason::QueueLimit, Some(ledger)) => ledger.admits_to_new_node(cluster.pod(id), cluster),
            _ => reason == Reason::Unschedulable,
        };
        self.state = if needs_nodes { PodState::Unschedulable } else { PodState::Held };
        self.message = Some(message);
        None
    }

    /// Returns whether the search has ended.
    fn run_search(&mut self, search: &mut Search, placer: &mut Placer, cluster: &mut ClusterState) -> bool {
        let has_ended = search.run_alone(self.search_runs, placer, cluster);
        if !has_ended && self.notes.iter().all(|note| note != CUT_SHORT) {
            self.notes.push(CUT_SHORT.into());
        }
        has_ended
    }

    /// Returns the diagnosis, which says why if there is no plan.
    fn plan_evictions(
        &mut self,
        id: PodId,
        pods: PodSet,
        diagnosis: Diagnosis,
        placer: &mut Placer,
        cluster: &mut ClusterState,
    ) -> Diagnosis {
        let mut search = match Search::for_victims(pods, diagnosis.clone(), None, placer.profiles, cluster) {
            Ok(search) => search,
            Err(diagnosis) => return diagnosis,
        };
        if !self.run_search(&mut search, placer, cluster) {
            return diagnosis;
        }
        let (_, diagnosis, plans) = search.finish(placer.profiles, cluster);
        self.preemption = plans.first().map(|plan| {
            let (_, node) = plan.reservations.iter().find(|(member, _)| *member == id).unwrap_or(&plan.reservations[0]);
            PreemptionPreview {
                node: node.clone(),
                victims: plan.victim_ids().map(|id| cluster.pod(id).to_string()).collect(),
            }
        });
        diagnosis
    }

    /// The scheduler's own word counts, since only it knows the line. Failing that, a gang's start is worked out here.
    fn find_start(
        &mut self,
        id: PodId,
        pods: PodSet,
        diagnosis: &Diagnosis,
        placer: &mut Placer,
        cluster: &mut ClusterState,
    ) {
        let mut notice = cluster.pod(id).line_notice();
        let is_batch_job = pods.gang.is_some() || cluster.expected_end(cluster.pod(id)).is_some();
        if notice == LineNotice::default() && is_batch_job && diagnosis.held_as.is_none() && !diagnosis.is_final {
            let wanted =
                ReservationSearch { nodes: cluster.nodes().existing().clone(), newcomer: None, may_move: true };
            let mut search = Search::for_reservation(pods, diagnosis.clone(), wanted, placer.profiles, cluster);
            if !self.run_search(&mut search, placer, cluster) {
                return;
            }
            let plan = search.finish(placer.profiles, cluster).2.into_iter().next();
            notice = plan.map(|plan| plan.notice(None, plan.start(), cluster)).unwrap_or_default();
        }
        (self.place_in_line, self.expected_start) = (notice.place, notice.known_start().map(show_time));
        self.start_unknown_because = notice.start.and_then(Result::err);
    }

    /// Adds why each node that refuses the pod does, and how the pod's own node scores against the others.
    fn compare_nodes(
        &mut self,
        pod: &Pod,
        mut feasible: NodeSet,
        hints: &PodHints,
        profile: &mut Profile,
        cache: &ClusterState,
    ) {
        let misses = profile.misses(pod, &feasible, cache);
        let gaps = |miss: &Miss| Gaps { node: name(miss.node, cache), gaps: profile.gaps(pod, miss, cache) };
        let Some(own) = &self.node else {
            self.nearest = misses.iter().take(if feasible.is_empty() { NEAREST } else { 0 }).map(gaps).collect();
            return self.group(&misses, cache);
        };
        let Some(own) = cache.nodes().find(own) else { return self.notes.push("its node no longer exists".into()) };
        self.nearest.extend(misses.iter().find(|miss| miss.node == own && pod.node.is_some()).map(gaps));
        self.group(&misses, cache);
        feasible.set(own, true);
        self.score(pod, own, &feasible, &Vec::from_iter(hints.hook_bonus(cache)), profile, cache);
    }

    fn group(&mut self, misses: &[Miss], cache: &Cache) {
        let mut groups = BTreeMap::<Vec<String>, Vec<Sym>>::new();
        for miss in misses {
            groups.entry(miss.reasons().map(Into::into).collect()).or_default().push(name(miss.node, cache));
        }
        self.refusals = groups.into_iter().map(|(reasons, nodes)| RejectedNodes { reasons, nodes }).collect();
        self.refusals.sort_by_key(|group| std::cmp::Reverse(group.nodes.len()));
    }
}
