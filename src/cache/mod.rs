//! What is where: nodes, pods, and the counts and sets that placement reads.
//!
//! Every pod with a node is charged to it, whoever placed it, and so is every pod that berth has assumed. This file
//! has the ways to read the cache, and `updates.rs` the ways to change it.

mod bit_planes;
mod change;

mod column;
mod counts;
mod daemon_sets;
mod demand_histogram;
mod devices;
mod disruptions;
mod gang_members;
mod gangs;
mod group_terms;
mod groups;
mod images;
mod journal;
mod label_domains;
mod memo;
mod node_counts;
mod node_set;
mod nodes;
mod nominated_room;
mod outages;
mod pods;
mod reservations;
mod room;
mod room_index;
mod run_times;
mod selector_index;
mod selectors;
mod storage;
mod topology;
mod updates;
mod workloads;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use foldhash::{HashMap, HashSet};

pub(crate) use self::{
    bit_planes::BitPlanes,
    change::{Change, Touched},
    column::Column,
    demand_histogram::DemandHistogram,
    devices::{ClaimState, DeviceId, DeviceMatch, DevicePoolId, DeviceRoom, DeviceUse, Devices, UnseenWrite},
    disruptions::{Disruptions, EvictionState},
    gang_members::{GangMembers, SubGroup},
    gangs::Gangs,
    images::Images,
    journal::{Cursor, Journal},
    label_domains::{Domain, LabelDomains},
    memo::{Memo, SetMemo},
    node_counts::NodeCounts,
    node_set::{NodeId, NodeSet},
    nodes::{NodeState, Nodes},
    pods::PodId,
    reservations::{Reservation, ReservationKind, ReservationOwner, Reservations, Seniority},
    room::Room,
    room_index::Fill,
    selector_index::{SelectorIndex, SelectorIndexKey},
    storage::StorageObjects,
    topology::{Topology, TopologyDomain},
    workloads::Workloads,
};
use self::{groups::Groups, nominated_room::NominatedRoom, pods::Pods, selectors::Selectors};
use crate::model::{
    AffinityTerm, Allocation, Key, Kind, Labels, Name, Pod, PodQuery, Selector, Shared, Sym, Time, Uid,
};

#[derive(Default)]
pub(crate) struct Cache {
    nodes: Nodes,
    pods: Pods,
    selectors: Selectors,
    demands: DemandHistogram,
    groups: Groups,
    storage: StorageObjects,
    devices: Devices,
    /// The pod that each DaemonSet would make.
    daemon_templates: BTreeMap<Name, Arc<Pod>>,
    disruptions: Disruptions,
    reservations: Reservations,
    allocations: HashMap<PodId, Vec<Allocation>>,
    gangs: Gangs,
    workloads: Workloads,
    /// The nodes where a pod's record, its eviction state or its budgets have changed, or a reservation has begun or ended.
    victim_changes: Journal,
    nominated_room: RefCell<NominatedRoom>,
    /// The old pods of surge moves, unless they are terminating.
    detached: BTreeSet<PodId>,
    backfilled: HashSet<PodId>,
    last_change: LastChange,
    outages: BTreeSet<Kind>,
    /// The nodes that moves are emptying. A new pod goes there only if it fits nowhere else.
    pub emptying: Vec<Sym>,
    /// Whether the adoption webhook is on.
    pub adopts_namespaces: bool,
    /// The Unix time at which `now` was 0, if that is known.
    pub epoch: Option<Duration>,
    /// What has happened that could let a waiting pod in. The owner takes these out.
    pub changes: Vec<Change>,
    /// What the ledger has to book again. It is `None` where there is no ledger.
    pub touched: Option<Vec<Touched>>,
    /// Set by the owner. Reservations and evictions are dated by it.
    pub now: Time,
}

/// The latest change to the objects that may alter which pods can be moved. A draft makes none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct LastChange {
    number: u64,
    pub at: Time,
}

impl Cache {
    pub fn workloads(&self) -> &Workloads {
        &self.workloads
    }

    pub fn detached(&self) -> &BTreeSet<PodId> {
        &self.detached
    }

    pub fn last_change(&self) -> LastChange {
        self.last_change
    }

    /// The time since 1970.
    pub fn wall_clock(&self) -> Option<Duration> {
        Some(self.epoch? + self.now)
    }

    pub fn emptying_nodes(&self) -> NodeSet {
        self.emptying.iter().filter_map(|name| self.nodes.find(name)).collect()
    }

    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub fn storage(&self) -> &StorageObjects {
        &self.storage
    }

    pub fn devices(&self) -> &Devices {
        &self.devices
    }

    pub fn demands(&self) -> &DemandHistogram {
        &self.demands
    }

    pub fn disruptions(&self) -> &Disruptions {
        &self.disruptions
    }

    pub fn reservations(&self) -> &Reservations {
        &self.reservations
    }

    pub fn gangs(&self) -> &Gangs {
        &self.gangs
    }

    pub fn pod_id(&self, uid: &Uid) -> Option<PodId> {
        self.pods.id(uid)
    }

    /// `None` if the pod has gone. Whoever keeps an id from one input to the next looks it up with this.
    pub fn get(&self, id: PodId) -> Option<&Arc<Pod>> {
        self.pods.get(id)
    }

    /// The pod of an id that the cache has just given out, or that `get` has just found.
    pub fn pod(&self, id: PodId) -> &Arc<Pod> {
        self.get(id).expect("the pod was there a moment ago")
    }

    pub fn pod_ids(&self) -> impl ExactSizeIterator<Item = PodId> {
        self.pods.ids()
    }

    /// The node that a pod is bound to or assumed on.
    pub fn node_of(&self, id: PodId) -> Option<NodeId> {
        self.pods.node_of(id)
    }

    /// The pods that are charged to a node.
    pub fn pods_on(&self, node: NodeId) -> impl Iterator<Item = &Pod> {
        self.nodes[node].pods.iter().map(|id| &**self.pod(*id))
    }

    /// Whether any placed pod has a priority below this.
    pub fn has_pods_below(&self, priority: i32) -> bool {
        self.pods.lowest_placed_priority().is_some_and(|lowest| lowest < priority)
    }

    /// Visits the nodes where other pods may have become the ones to evict. A node may be visited twice.
    pub fn catch_up_on_victims(&self, [of_pods, of_states]: &mut [Cursor; 2], mut visit: impl FnMut(NodeId)) {
        let is_new = *of_pods == Cursor::default();
        self.nodes.all_changes().catch_up(of_pods, &mut visit);
        if is_new {
            *of_states = self.victim_changes.head();
        }
        self.victim_changes.catch_up(of_states, visit);
    }

    pub fn eviction_state(&self, id: PodId) -> EvictionState {
        self.get(id).map_or(EvictionState::Unevictable, |pod| self.disruptions.state(id, pod, self.now))
    }

    /// What plugins have set aside for an assumed pod.
    pub fn allocations(&self, id: PodId) -> &[Allocation] {
        self.allocations.get(&id).map_or(&[], Vec::as_slice)
    }

    /// The node that room is kept on for the pod, if that node exists.
    pub fn reserved_node(&self, id: PodId) -> Option<NodeId> {
        self.nodes.find(&self.reservations.of(id)?.node)
    }

    /// The reservations that keep room on a node now, each with the pod that it keeps room for.
    pub fn active_reservations(&self, node: NodeId) -> impl Iterator<Item = (&Reservation, &Pod)> {
        let state = &self.nodes[node];
        let is_active = move |reservation: &&Reservation| match reservation.kind {
            ReservationKind::Daemon => self.daemon_needs_room(reservation, state),
            ReservationKind::Starvation { expires, .. } if expires <= self.now => false,
            _ => reservation.pod_id().is_none_or(|id| self.node_of(id).is_none()),
        };
        self.reservations.on(&state.node.name).iter().filter(is_active).map(|it| (it, self.owner_of(it)))
    }

    /// The pod that a reservation keeps room for, or its template.
    pub fn owner_of<'a>(&'a self, reservation: &'a Reservation) -> &'a Pod {
        match &reservation.owner {
            ReservationOwner::Pod(id) => self.pod(*id),
            ReservationOwner::Template(template) => template,
        }
    }

    /// The labels of the pod's namespace.
    pub fn namespace_labels(&self, pod: &Pod) -> Option<&Labels> {
        self.selectors.namespace_labels(pod)
    }

    /// The selectors of the pod's Services and its controller, joined.
    pub fn group_selector(&self, pod: &Pod) -> Selector {
        self.groups.selector_of(pod)
    }

    /// Reads how many pods on each node match `query`. `read` must not count another.
    pub fn count<T>(&self, query: &Shared<PodQuery>, read: impl FnOnce(&NodeCounts) -> T) -> T {
        self.selectors.count(query, &self.pods, read)
    }

    /// The affinity terms of placed pods that match `pod`, each with the number of pods per node that have it.
    pub fn terms_matching<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a AffinityTerm, &'a NodeCounts)> {
        self.selectors.terms_matching(pod)
    }

    /// The terms of placed pods that may match this pod, whatever the labels of its namespace are.
    pub fn terms_near<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a AffinityTerm> {
        self.selectors.terms_near(pod)
    }

    /// The keys of all objects of a kind.
    pub fn keys(&self, kind: Kind) -> Vec<Key> {
        let named = |name| Key::cluster_scoped(kind, name);
        match kind {
            Kind::Pod => {
                let uids = self.pod_ids().map(|id| &self.pod(id).uid).chain(self.gangs.succeeded_uids());
                uids.cloned().map(Key::Pod).collect()
            }
            Kind::PriorityClass => self.gangs.priority_classes.keys().map(named).collect(),
            Kind::Node => self.nodes.existing().iter().map(|id| named(self.nodes.name(id))).collect(),
            Kind::Namespace => self.selectors.namespaces().map(named).collect(),
            Kind::DaemonSet => self.daemon_templates.keys().map(|name| Key::namespaced(kind, name)).collect(),
            Kind::PodDisruptionBudget => self.disruptions.budget_keys().collect(),
            _ if kind.is_about_devices() => self.devices.keys(kind),
            _ if kind.describes_gangs() => self.gangs.group_keys().filter(|key| key.kind() == kind).cloned().collect(),
            _ => self.groups.keys().chain(self.storage.keys()).filter(|key| key.kind() == kind).cloned().collect(),
        }
    }
}
