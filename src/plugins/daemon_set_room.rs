//! DaemonSetRoom: keeps room on a node for the daemon pods that have yet to arrive.

use std::time::Duration;

use super::{Descriptor, Filter, Plugin, Sieve, Wake, WhatIf, api::wakes_when_freed};
use crate::{
    cache::{Cache, Change, NodeId},
    config::Point,
    model::{Pod, ResourceName, Time},
};

pub(super) const PLUGIN: Descriptor = Descriptor::new("DaemonSetRoom", &[Point::Filter], |args, _| {
    let [seconds] = args.args(["holdSeconds"])?;
    let hold = Duration::from_secs(seconds.int(0..=86_400)?.unwrap_or(60) as u64);
    Ok(Plugin::filter(DaemonSetRoom { hold }))
});

#[derive(Clone, Copy)]
struct DaemonSetRoom {
    /// How long room is kept for a pod that does not exist.
    hold: Duration,
}

impl DaemonSetRoom {
    /// The daemon pods that `pod` has to leave room for on a node, each with when that lapses.
    fn holds<'a>(self, pod: &'a Pod, node: NodeId, cache: &'a Cache) -> impl Iterator<Item = (&'a Pod, Option<Time>)> {
        let owed = cache.owed_daemons(node).map(move |owed| (owed.pod, owed.missing_since.map(|at| at + self.hold)));
        // A pod that outranks a waiting daemon on a full node must not have to evict for the daemon's sake too.
        owed.filter(move |(daemon, lapses)| match lapses {
            Some(time) => *time > cache.now,
            None => daemon.priority() >= pod.priority() || cache.now < cache.nodes()[node].added + self.hold,
        })
    }
}

struct Held<'a> {
    plugin: DaemonSetRoom,
    pod: &'a Pod,
    cache: &'a Cache,
    /// For each resource that both the pod and a daemon need: what would be left with all of them there.
    spare: Vec<(&'a ResourceName, i128)>,
    takes_port: bool,
}

fn need(pod: &Pod, name: &ResourceName) -> i128 {
    pod.shape.demand.takes(name).into()
}

impl WhatIf for Held<'_> {
    fn visit(&mut self, node: NodeId) {
        let (pod, cache) = (self.pod, self.cache);
        let daemons: Vec<_> = self.plugin.holds(pod, node, cache).map(|(daemon, _)| daemon).collect();
        let mut ports = daemons.iter().flat_map(|daemon| daemon.shape.ports.iter());
        self.takes_port = ports.any(|held| pod.shape.ports.iter().any(|port| port.clashes(held)));
        self.spare.clear();
        for name in pod.shape.demand.requests.iter().map(|(name, _)| name).chain([&ResourceName::Pods]) {
            let held: i128 = daemons.iter().map(|daemon| need(daemon, name)).sum();
            if held > 0 {
                let level = cache.nodes()[node].room.level(name);
                self.spare.push((name, i128::from(level.allocatable) - level.requested - held - need(pod, name)));
            }
        }
    }

    fn shift(&mut self, other: &Pod, sign: i32) {
        // A daemon that is nominated here is counted already.
        if other.node.is_some() || other.shape.daemon_set().is_none() {
            self.spare.iter_mut().for_each(|(name, spare)| *spare -= i128::from(sign) * need(other, name));
        }
    }

    fn object(&self, say: &mut dyn FnMut(&str)) {
        if self.takes_port || self.spare.iter().any(|(_, spare)| *spare < 0) {
            say("node(s) were keeping room for DaemonSet pods");
        }
    }
}

impl Filter for DaemonSetRoom {
    fn filter(&mut self, pod: &Pod, cache: &Cache, sieve: &mut Sieve) {
        if cache.nodes_owed_daemons().next().is_none() {
            return;
        }
        let Some(mut held) = self.what_if(pod, cache) else { return };
        let before = sieve.explains().then(|| sieve.remaining().clone());
        sieve.remove_objected(cache.nodes_owed_daemons(), &mut *held);
        for node in before.map(|before| before.minus(sieve.remaining())).unwrap_or_default().iter() {
            let new_until = Some(cache.nodes()[node].added + self.hold).filter(|until| *until > cache.now);
            for lapses in self.holds(pod, node, cache).filter_map(|(_, lapses)| lapses.or(new_until)) {
                sieve.lapses_at(lapses);
            }
        }
    }

    fn what_if<'a>(&self, pod: &'a Pod, cache: &'a Cache) -> Option<Box<dyn WhatIf + 'a>> {
        let held = Held { plugin: *self, pod, cache, spare: Vec::new(), takes_port: false };
        (!pod.shape.is_daemon()).then(|| Box::new(held) as _)
    }

    fn wakes(&self, pod: &Pod, change: &Change, cache: &Cache) -> Wake {
        match change {
            // The pod may now be refused for another reason, and may preempt.
            Change::Released(_) => Wake::Yes,
            _ => wakes_when_freed(self, pod, change, cache),
        }
    }
}
