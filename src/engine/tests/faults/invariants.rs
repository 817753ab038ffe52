//! berth's promises, checked against what the API server has.

use std::collections::BTreeMap;

use berth_e2e::{
    budget,
    config::PACK,
    devices::{allocation_faults, claim_names, results},
    items,
    storage::claim,
    tenancy::queue,
    text,
};
use serde_json::Value;

use super::{
    users::{CPUS, NODES, RACK, rack_of},
    world::{World, new_engine},
};
use crate::{
    cache::ReservationKind,
    engine::tests::{
        controllers::{is_ready, pods_of},
        rig::EPOCH,
    },
};
use crate::{
    engine::{Call, Effect, Engine, EvictStep, FeedEvent, Input, StatusUpdate},
    eviction::Cause,
    fixtures,
    model::{ClaimChange, Credits, Kind, ObjectChange, Pod, Time, Uid, Write},
    placement::Profiles,
};

pub fn title(call: &Call) -> String {
    match call {
        Call::Bind { pod, node, .. } => format!("a bind of {pod} to {node}"),
        Call::Read { pod } => format!("a read of {pod}"),
        Call::Status { pod, condition, nominated } => format!("{pod}'s status {condition:?} {nominated:?}"),
        Call::Evict { victim, preemptor, step, cause } => format!("{step:?} of {victim} for {preemptor}, as {cause:?}"),
        Call::Event(event) => format!("an event for {}", event.pod),
        Call::Write { pod, write } => format!("{write:?} for {pod}"),
        other => format!("{other:?}"),
    }
}

fn calls_of(engine: &mut Engine, now: Time) -> Vec<Call> {
    while engine.step(now, &mut |_, _| {}) {}
    engine.effects().filter_map(|effect| if let Effect::Call(_, call) = effect { Some(call) } else { None }).collect()
}

/// A leader that was stopped until its lease had run out writes nothing more.
pub fn check_thawed(mut engine: Engine, now: Time) {
    assert_eq!(Vec::from_iter(calls_of(&mut engine, now).iter().map(title)), [""; 0]);
}

fn cpus(pod: &Value) -> usize {
    text(&pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]).parse().unwrap()
}

fn is_solo(pod: &Value) -> bool {
    pod["metadata"]["labels"]["app"] == "solo"
}

fn gang(pod: &Value) -> Option<&str> {
    pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"].as_str()
}

impl World {
    fn pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Value> {
        self.store.of(Kind::Pod).filter(move |pod| pod["spec"]["nodeName"] == node)
    }

    /// No eviction is without cause, by all that the leader knows when it asks for it.
    pub fn check_request(&mut self, call: &Call) {
        let (Call::Evict { victim, preemptor, step: EvictStep::Delete, cause }, Some(leader)) =
            (call, &mut self.leader)
        else {
            return;
        };
        if matches!(cause, Cause::Move | Cause::Orphan) {
            return self.check_move(victim, *cause);
        }
        let is_justified = match cause {
            Cause::Priority => victim.priority() < preemptor.priority(),
            Cause::Reclaim => !leader.cache().share_a_queue(victim, preemptor),
            // A new leader may have bound the rest of a backfilled gang, which goes whole.
            Cause::Backfill => {
                let mut all = leader.cache().pod_ids().map(|id| leader.cache().pod(id));
                victim.is_backfilled
                    || victim.gang().is_some_and(|key| {
                        self.evicted_gangs.contains(key) || all.any(|pod| pod.is_backfilled && pod.gang() == Some(key))
                    })
            }
            _ => victim.gang() == preemptor.gang(),
        };
        let waits = leader.cache().pod_id(&preemptor.uid).is_some_and(|id| leader.cache().node_of(id).is_none());
        // Room that is reserved for another queue may be open to the preemptor only because its victim no longer counts.
        let feasible = leader.ctx.profiles.of(preemptor).feasible(preemptor, &leader.ctx.cluster);
        let cache = leader.cache();
        let is_of_another_queue = |it| !cache.share_a_queue(cache.owner_of(it), preemptor);
        let fits = preemptor.gang().is_none()
            && feasible
                .iter()
                .any(|node| !cache.reservations().on(cache.nodes().name(node)).iter().any(is_of_another_queue));
        // What is left of a gang that has lost a member is of no use, and goes even if the preemptor no longer waits.
        let is_rest_of_gang =
            *cause != Cause::Release && victim.gang().is_some_and(|key| self.evicted_gangs.contains(key));
        self.evicted_gangs.extend(victim.gang().cloned());
        assert!(is_justified && (is_rest_of_gang || (waits && !fits)), "needless: {}", title(call));
    }

    /// A move takes no protected pod, none that its own plan has placed, and none of a workload that lacks one.
    fn check_move(&mut self, victim: &Pod, cause: Cause) {
        let mobility = &victim.shape.mobility;
        assert!(
            cause == Cause::Move && mobility.pin.is_none() && victim.shape.scheduler == PACK.into(),
            "{victim} may not be moved"
        );
        assert_eq!(
            mobility.surges,
            mobility.surged_from.is_some(),
            "{victim} is evicted before its replacement exists"
        );
        let created: u64 = victim.uid.0.parse().unwrap();
        assert!(mobility.surges || created <= self.move_plans.1, "{victim} is moved again by the plan that placed it");
        self.count(if mobility.surges { "surge" } else { "move" });
    }

    /// For a request that is about to take effect.
    pub fn check_landing(&mut self, call: &Call) {
        match call {
            Call::Bind { pod, node, .. } => {
                self.count("bind");
                let is_lost = self.store.get(berth_e2e::node(node)).is_none();
                self.gangs_on_lost_nodes.extend(pod.gang().filter(|_| is_lost).map(|key| key.name().1.to_owned()));
            }
            Call::Evict { victim, cause, .. } => {
                self.count("eviction");
                let app = Value::from(victim.labels.get(&"app".into()).map(ToString::to_string));
                let has_budget = self.store.get(budget(text(&app), 1)).is_some();
                let others =
                    pods_of(&app, &self.store).filter(|pod| is_ready(pod) && pod["metadata"]["name"] != *victim.name);
                assert!(
                    *cause != Cause::Move || !has_budget || others.count() > 0,
                    "the move of {victim} breaks its budget"
                );
            }
            Call::Write { write: Write { change: ObjectChange::ResourceClaim(_, change), .. }, .. } => match change {
                ClaimChange::Release(_) | ClaimChange::Delete(_) => self.count("claim taken back"),
                _ => self.count("claim"),
            },
            Call::Write { write: Write { change: ObjectChange::ExtendedClaimStatus(_), .. }, .. } => {
                self.count("claim");
            }
            Call::Write { .. } => self.count("volume"),
            Call::Publish { key, update: StatusUpdate::Bill { billed, .. } } => {
                self.count("bill");
                let before = &self.store.get(queue(key.name().1)).unwrap()["status"]["billing"];
                let paid: Credits = text(&before["spent"]).parse().unwrap_or_default();
                let since = text(&before["billedUntil"])
                    .parse()
                    .map_or(EPOCH.as_secs(), |time: jiff::Timestamp| time.as_second() as u64);
                let intervals = (billed.until.as_secs().saturating_sub(since) / 20) as f64;
                let most = intervals * (NODES.len() * CPUS) as f64;
                assert!(billed.spent > paid && billed.spent.less(paid).as_f64() <= most, "{billed:?} after {before}");
                assert!(billed.until <= EPOCH + self.now);
            }
            _ => {}
        }
    }

    /// No node is overcommitted, no device is given twice, and no hard constraint is broken.
    pub fn check_cluster(&self) {
        let claims = Vec::from_iter(self.store.of(Kind::ResourceClaim));
        assert_eq!(allocation_faults(&claims, self.store.of(Kind::Pod)), [""; 0]);
        for pod in self.store.of(Kind::Pod).filter(|pod| pod["spec"]["nodeName"].is_string()) {
            let has_gpu = pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"].is_string();
            assert_eq!(
                claim_names(pod).count(),
                items(&pod["spec"]["resourceClaims"]).len() + usize::from(has_gpu),
                "{pod}"
            );
        }
        let mut racks = BTreeMap::new();
        for pod in
            self.store.of(Kind::Pod).filter(|pod| pod["metadata"]["annotations"]["berth.dev/topology-required"] == RACK)
        {
            let Some(rack) = pod["spec"]["nodeName"].as_str().map(rack_of) else { continue };
            let is_excused = self.gangs_on_lost_nodes.iter().any(|name| gang(pod) == Some(name));
            assert!(*racks.entry(gang(pod)).or_insert(rack) == rack || is_excused, "a gang is in two racks");
        }
        for node in NODES {
            assert!(self.pods_on(node).map(cpus).sum::<usize>() <= CPUS, "{node} is overcommitted");
            assert!(
                self.pods_on(node).filter(|pod| is_solo(pod)).count() <= 1,
                "{node} has two pods that repel each other"
            );
            for mount in self.pods_on(node).flat_map(|pod| items(&pod["spec"]["volumes"])) {
                let claim = self.store.get(claim(text(&mount["persistentVolumeClaim"]["claimName"]), "", 0));
                assert!(claim.is_none_or(|claim| claim["spec"]["volumeName"] == node), "a pod is away from its volume");
            }
        }
    }

    /// Once the faults are over: no room is leaked, and each pod that waits says why.
    pub fn check_rest(&self) {
        let leader = self.leader.as_ref().expect("a leader");
        assert!(!leader.has_unsettled_binds() && leader.cache().pod_ids().len() == self.store.of(Kind::Pod).count());
        let mut gangs = BTreeMap::<&str, Vec<bool>>::new();
        for pod in self.store.of(Kind::Pod) {
            let (name, home) = (&pod["metadata"]["name"], pod["spec"]["nodeName"].as_str());
            let id = leader.cache().pod_id(&Uid(text(&pod["metadata"]["uid"]).into())).unwrap();
            assert_eq!(leader.cache().node_of(id).map(|node| &*leader.cache().nodes()[node].node.name), home, "{name}");
            assert!(home.is_some() || pod["status"]["conditions"][0]["reason"].is_string(), "{name} gives no reason");
            gang(pod).into_iter().for_each(|gang| gangs.entry(gang).or_default().push(home.is_some()));
        }
        assert!(gangs.values().all(|bound| bound.len() < 2 || bound[0] == bound[1]), "a gang is torn: {gangs:?}");

        for claim in self.store.of(Kind::ResourceClaim) {
            let is_bound = |it: &Value| {
                self.store
                    .of(Kind::Pod)
                    .any(|pod| pod["metadata"]["uid"] == it["uid"] && pod["spec"]["nodeName"].is_string())
            };
            let reserved = items(&claim["status"]["reservedFor"]);
            assert!(
                reserved.iter().all(is_bound) && reserved.is_empty() == results(claim).is_empty(),
                "a claim stays allocated: {claim}"
            );
        }
        let inventory = &leader.cache().devices().inventory;
        let in_use = inventory.ids().filter(|id| inventory.used(*id).is_used()).count();
        let allocated = std::collections::BTreeSet::from_iter(
            self.store.of(Kind::ResourceClaim).flat_map(berth_e2e::devices::devices_of),
        );
        assert_eq!(in_use, allocated.len(), "berth counts a device as taken that no claim has");

        let (cache, reserved) = (leader.cache(), leader.cache().reservations());
        assert!(
            reserved.nodes().flat_map(|node| reserved.on(node)).all(|it| it.kind != ReservationKind::Move),
            "a move's reservation is left"
        );
        assert!(cache.emptying.is_empty() && cache.detached().is_empty(), "a node or a pod is left in mid-move");
    }

    /// No pod waits that could be placed.
    ///
    /// A fresh leader is the best judge, since it has no memory to be misled by. But it may reserve other nodes for the
    /// jobs in line, and so let other pods in. Where there are such reservations, the leader itself tries every pod again.
    pub fn check_nothing_fits(&mut self) {
        let mut leader = self.leader.take().expect("a leader");
        let cache = leader.cache();
        let waiting = Vec::from_iter(cache.pod_ids().filter(|id| cache.node_of(*id).is_none()));
        let mut has_jobs_in_line = false;
        for &id in &waiting {
            let reserved = cache.reservations().of(id).filter(|it| it.kind.seniority().is_some()).map(|it| &it.node);
            assert_eq!(reserved, cache.pod(id).line_notice().node.as_ref(), "{} hides its reservation", cache.pod(id));
            has_jobs_in_line |= reserved.is_some();
        }
        let calls = if has_jobs_in_line {
            leader.ctx.diagnoses.clear();
            waiting.into_iter().for_each(|id| leader.ctx.admit(id, ""));
            calls_of(&mut leader, self.now)
        } else {
            let mut fresh = new_engine(None);
            fresh.handle(Input::Epoch(Some(EPOCH + self.now)), Time::ZERO);
            self.store.all().for_each(|object| fresh.handle(fixtures::input(object, false), Time::ZERO));
            Kind::ALL.into_iter().for_each(|kind| fresh.handle(Input::Feed(kind, FeedEvent::Watching), Time::ZERO));
            calls_of(&mut fresh, Time::ZERO)
        };
        calls.iter().for_each(|call| self.trace(format_args!("at the end: {}", title(call))));
        let placed = calls.into_iter().filter(|call| matches!(call, Call::Bind { .. } | Call::Write { .. }));
        assert_eq!(Vec::from_iter(placed.map(|call| title(&call))), [""; 0], "a pod that fits was left waiting");
    }
}
