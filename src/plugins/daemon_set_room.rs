//! DaemonSetRoom: keeps room on a node for the daemon pods that have yet to arrive.

use std::time::Duration;

use super::{Descriptor, Filter, FilterContext, Plugin, Wake, WhatIf, api::wakes_when_freed};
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
    ///
    /// A hold lasts only for a daemon that exists and that the pod does not outrank. The others are brief.
    fn holds<'a>(self, pod: &'a Pod, node: NodeId, cache: &'a Cache) -> impl Iterator<Item = (&'a Pod, Option<Time>)> {
        let state = &cache.nodes()[node];
        let is_nominee = move || cache.pod_id(&pod.uid).and_then(|id| cache.nomination(id)) == Some(&state.node.name);
        cache.owed_daemons(node).filter_map(move |owed| match owed.missing_since {
            None if owed.pod.priority() >= pod.priority() => Some((owed.pod, None)),
            since => {
                let lapses = since.unwrap_or(state.added) + self.hold;
                (lapses > cache.now && !is_nominee()).then_some((owed.pod, Some(lapses)))
            }
        })
    }

    fn held<'a>(self, pod: &'a Pod, brief_too: bool, cache: &'a Cache) -> Option<Held<'a>> {
        (!pod.shape.is_daemon()).then(|| Held {
            plugin: self,
            pod,
            cache,
            brief_too,
            spare: Vec::new(),
            takes_port: false,
        })
    }
}

struct Held<'a> {
    plugin: DaemonSetRoom,
    pod: &'a Pod,
    cache: &'a Cache,
    brief_too: bool,
    /// For each resource that both the pod and a daemon need: what is held, and what the pod would leave.
    spare: Vec<(&'a ResourceName, i128, i128)>,
    takes_port: bool,
}

fn need(pod: &Pod, name: &ResourceName) -> i128 {
    pod.shape.demand.takes(name).into()
}

impl WhatIf for Held<'_> {
    fn visit(&mut self, node: NodeId) {
        let (pod, cache) = (self.pod, self.cache);
        let daemons: Vec<_> = self
            .plugin
            .holds(pod, node, cache)
            .filter(|(_, lapses)| self.brief_too || lapses.is_none())
            .map(|(daemon, _)| daemon)
            .collect();
        let mut ports = daemons.iter().flat_map(|daemon| daemon.shape.ports.iter());
        self.takes_port = ports.any(|held| pod.shape.ports.iter().any(|port| port.clashes(held)));
        self.spare.clear();
        for name in pod.shape.demand.requests.iter().map(|(name, _)| name).chain([&ResourceName::Pods]) {
            let held: i128 = daemons.iter().map(|daemon| need(daemon, name)).sum();
            if held > 0 {
                let level = cache.nodes()[node].room.level(name);
                self.spare.push((name, held, i128::from(level.allocatable) - level.requested - need(pod, name)));
            }
        }
    }

    fn shift(&mut self, other: &Pod, sign: i32) {
        // A daemon that is nominated here is counted already.
        if other.node.is_some() || other.shape.daemon_set().is_none() {
            self.spare.iter_mut().for_each(|(name, _, spare)| *spare -= i128::from(sign) * need(other, name));
        }
    }

    fn object(&self, say: &mut dyn FnMut(&str)) {
        if self.takes_port || self.spare.iter().any(|(_, held, spare)| (0..*held).contains(spare)) {
            say("node(s) were keeping room for DaemonSet pods");
        }
    }
}

impl Filter for DaemonSetRoom {
    fn filter(&mut self, pod: &Pod, cache: &Cache, context: &mut FilterContext) {
        if cache.nodes_owed_daemons().next().is_none() {
            return;
        }
        let Some(mut held) = self.held(pod, true, cache) else { return };
        let before = context.explains().then(|| context.remaining().clone());
        context.remove_objected(cache.nodes_owed_daemons(), &mut held);
        for node in before.map(|before| before.minus(context.remaining())).unwrap_or_default().iter() {
            self.holds(pod, node, cache).filter_map(|(_, lapses)| lapses).for_each(|time| context.lapses_at(time));
        }
    }

    /// Nobody is evicted for a brief hold, and the pod that is then nominated is exempt from it.
    fn what_if<'a>(&self, pod: &'a Pod, cache: &'a Cache) -> Option<Box<dyn WhatIf + 'a>> {
        Some(Box::new(self.held(pod, false, cache)?))
    }

    fn wakes(&self, pod: &Pod, change: &Change, cache: &Cache) -> Wake {
        match change {
            // The pod may now be refused for another reason, and may preempt.
            Change::Released(_) => Wake::Yes,
            _ => wakes_when_freed(self, pod, change, cache),
        }
    }
}
