//! Whether a gang has the members to start, and whether they all fit.

use std::cmp::Reverse;

use super::{
    Diagnosis, FilterSet, Party, Planner, Seat,
    seating::{Means, Shortfall},
};
use crate::{
    cache::{Cache, Draft, GangMembers, PodId},
    fairness::Amounts,
    model::{Key, Kind, Pod, Reason, ResourceName},
};

/// Those of a gang's `waiting` members that have to start together; `None` if each may start alone.
///
/// A gang that `has_run` whole may have lost members by their success, so it makes do with the ones that there are.
pub(crate) fn muster(
    key: &Key,
    roll: &GangMembers,
    mut waiting: Vec<PodId>,
    has_run: bool,
    cache: &Cache,
) -> Result<Option<Party>, Diagnosis> {
    let ((_, name), group) = (key.name(), cache.pod_group(key));
    if let Some(why) = group.and_then(|group| group.unsupported.as_ref()) {
        return Err(Diagnosis::held(Reason::Unsupported, why));
    }
    let Some(min) = roll.min else {
        let hint = if key.kind() == Kind::NativePodGroup {
            ""
        } else {
            ", and no member has the annotation berth.dev/min-members"
        };
        return Err(Diagnosis::held(Reason::WaitingForGang, &format!("the gang {name:?} has no PodGroup{hint}")));
    };
    let mut need = min.max(1).saturating_sub(roll.placed.len());
    if need == 0 {
        return Ok(None);
    }
    if waiting.len() < need && (!has_run || waiting.is_empty()) {
        return Err(Diagnosis::held(
            Reason::WaitingForGang,
            &format!("the gang {name:?} needs {min} members, and fewer are ready to start"),
        ));
    }
    let needs_all = group.is_some_and(|group| group.needs_all);
    if needs_all && waiting.len() < roll.unplaced.len() {
        return Err(Diagnosis::held(
            Reason::WaitingForGang,
            &format!("the gang {name:?} has minTaskMember, and not all its members are ready to start"),
        ));
    }
    if waiting.len() < need || needs_all {
        need = waiting.len();
    }
    // The largest go first, while there are the most gaps to choose from.
    let size = |pod: &Pod| {
        let requests = &pod.shape.demand.requests;
        let scalars = requests.iter().filter(|(name, _)| name.is_extended()).map(|(_, amount)| amount).max();
        (scalars, requests.get(&ResourceName::Cpu), requests.get(&ResourceName::Memory))
    };
    waiting.sort_by_cached_key(|id| {
        let pod = cache.pod(*id);
        (!pod.shape.membership.is_driver, Reverse(pod.priority()), Reverse(size(pod)), &pod.name)
    });
    Ok(Some(Party { members: waiting, need }))
}

/// A limit that the party would pass, whatever nodes it got.
fn limit(party: &Party, cache: &Cache) -> Option<String> {
    let ledger = cache.ledger()?;
    let ask: Vec<_> =
        party.members[party.members.len() - party.need..].iter().map(|id| (Some(*id), &**cache.pod(*id))).collect();
    let (first, asked) = (ask[0].1, ledger.pool_asked_by(ask[0].1));
    let is_alike = |pod: &Pod| ledger.pool_asked_by(pod) == asked && cache.share_a_queue(pod, first);
    (ledger.is_limited(first) && asked.1 && ask.iter().all(|(_, pod)| is_alike(pod)))
        .then(|| ledger.obstacle(&ask, asked.0))?
}

/// The first of the PodGroup's `minResources` that its placed members and the free room together fall short of.
pub(super) fn lacking(key: &Key, cache: &Cache) -> Option<String> {
    let mut wanted = cache.pod_group(key)?.min_resources.iter().peekable();
    wanted.peek()?;
    let own: Amounts = cache.roll(key).placed.iter().map(|id| &*cache.pod(*id).shape.demand).collect();
    wanted.filter(|(name, amount)| own.get(name) < (*amount).into()).find_map(|(name, amount)| {
        let open = cache.nodes().existing().iter().map(|id| &cache.nodes()[id]).filter(|state| !state.node.cordoned);
        let room = open.map(|state| i128::from(state.room.level(name).free())).sum::<i128>() + own.get(name);
        (room < amount.into()).then(|| {
            format!(
                "its minResources has {} {name}, and there is room for {}",
                name.show(amount),
                name.show(room as i64)
            )
        })
    })
}

/// Gives a node to each pod that the party needs, and leaves them there if `commit`; or changes nothing.
/// If the gang was auctioned, its price comes too.
pub(crate) fn try_gang(
    key: &Key,
    party: &Party,
    planner: &mut Planner,
    commit: bool,
    cache: &mut Cache,
) -> Result<(Vec<Seat>, Option<f64>), Diagnosis> {
    let (_, name) = key.name();
    let everything = |diagnosis| Diagnosis { rejected_by: FilterSet::ALL, ..diagnosis };
    if let Some(why) = limit(party, cache).filter(|_| planner.profiles.of(cache.pod(party.members[0])).queues.is_some())
    {
        return Err(everything(Diagnosis::held(Reason::QueueLimit, &format!("the gang {name:?} cannot start: {why}"))));
    }
    let conclude = |draft: Draft, seated| {
        if let Some(why) = lacking(key, &draft) {
            let message = format!("the gang {name:?} cannot start: {why}.");
            return Err(everything(Diagnosis { is_final: true, ..Diagnosis::bare(message.into()) }));
        }
        if commit {
            draft.commit();
        }
        Ok(seated)
    };
    if let Some((seats, price)) = planner.auction(party, cache) {
        let mut draft = cache.draft();
        party.members.iter().for_each(|id| _ = draft.unnominate(*id));
        seats.iter().for_each(|seat| planner.sit(*seat, &mut draft));
        return conclude(draft, (seats, price));
    }
    let mut first = None;
    // Unlike members that are each put on their best node can leave gaps that none of the rest fits.
    for means in [Means::Scores].into_iter().chain((!party.is_uniform(cache)).then_some(Means::TightFit)) {
        let mut draft = cache.draft();
        match planner.seat(party, means, &mut draft) {
            Err(shortfall) => _ = first.get_or_insert(shortfall),
            Ok((seats, _)) => return conclude(draft, (seats, None)),
        }
    }
    let Some(Shortfall { seated, member, mut diagnosis }) = first else { return Err(Diagnosis::default()) };
    let (need, member) = (party.need, &cache.pod(member).name);
    let message = format!(
        "the gang {name:?} needs {need} more placed together, and only {seated} can be. For {member}: {}",
        diagnosis.message
    );
    diagnosis.message = message.into();
    Err(diagnosis)
}
