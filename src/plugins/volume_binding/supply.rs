//! Where unbound claims can get volumes: from those that exist, or else from a provisioner.

use foldhash::HashMap;

use crate::{
    cache::{Cache, NodeId, NodeSet},
    model::{Claim, Name, NodeRule, Pod, Shared, Sym, Volume},
};

#[derive(Default)]
pub(super) struct Supply<'a> {
    /// For each node, the existing volumes that claims would get there.
    matches: HashMap<NodeId, Vec<(&'a Name, &'a Volume)>>,
    /// The nodes where some claim has no volume and can't be provisioned.
    pub unserved: NodeSet,
    /// The nodes where it could be, but for the lack of space.
    pub short: NodeSet,
}

/// The node that a claim is being provisioned for, if the pod can wait for that volume on any node.
///
/// A lone pod is tried again once the volume is there. A gang cannot be, since no claim is provisioned until every
/// member has a node. Each member's node is checked against the volume before any bind.
pub(super) fn shared_provisioning<'a>(pod: &Pod, claim: &'a Claim, cache: &'a Cache) -> Option<&'a Sym> {
    let is_for_many_nodes =
        claim.terms.access_modes.iter().any(|mode| matches!(&**mode, "ReadWriteMany" | "ReadOnlyMany"));
    let node = cache.storage().selected_node(claim).filter(|node| cache.nodes().find(node).is_some());
    node.filter(|_| is_for_many_nodes && pod.gang().is_some())
}

impl<'a> Supply<'a> {
    pub fn find(pod: &Pod, claims: &[&'a Claim], nodes: &NodeSet, cache: &'a Cache) -> Self {
        let (storage, mut supply) = (cache.storage(), Self::default());
        let own = claims.iter().filter(|claim| shared_provisioning(pod, claim, cache).is_none());
        let (selected, mut others): (Vec<&Claim>, Vec<&Claim>) =
            own.partition(|claim| storage.selected_node(claim).is_some());
        for name in selected.iter().filter_map(|claim| storage.selected_node(claim)) {
            supply.unserved.unite(&nodes.minus(&cache.nodes().id(name).into_iter().collect()));
        }
        let open = nodes.minus(&supply.unserved);
        for claim in selected {
            supply.provision(claim, &open, cache);
        }
        others.sort_by_key(|claim| claim.terms.bytes);
        for claim in others {
            let unmatched = supply.match_existing(claim, claims.len(), &open, cache);
            supply.provision(claim, &unmatched, cache);
        }
        supply
    }

    pub fn volume_for(&self, claim: &Claim, node: NodeId) -> Option<&'a Volume> {
        self.matches.get(&node)?.iter().find(|(name, _)| **name == claim.name).map(|(_, volume)| *volume)
    }

    /// Gives the claim the smallest volume that each node reaches. Returns the nodes that have none.
    fn match_existing(&mut self, claim: &'a Claim, claim_count: usize, nodes: &NodeSet, cache: &'a Cache) -> NodeSet {
        let storage = cache.storage();
        let reserved = storage.reserved_for(claim).find(|volume| volume.can_hold(claim));
        let unclaimed = storage.unclaimed(&claim.terms.class).take_while(|_| reserved.is_none());
        let (mut unmatched, mut left) = (nodes.clone(), nodes.len());
        // The pod can take no more volumes with one reach than it has claims.
        let mut tried = HashMap::<&Shared<NodeRule>, usize>::default();
        for volume in reserved.into_iter().chain(unclaimed.filter(|volume| volume.suits(claim))) {
            let times = tried.entry(&volume.affinity).or_default();
            *times += 1;
            if left == 0 {
                break;
            } else if *times > claim_count {
                continue;
            }
            for node in cache.nodes().select(&volume.affinity, &unmatched) {
                let taken = self.matches.entry(node).or_default();
                if unmatched.contains(node) && !taken.iter().any(|(_, other)| other.name == volume.name) {
                    taken.push((&claim.name, volume));
                    unmatched.set(node, false);
                    left -= 1;
                }
            }
        }
        unmatched
    }

    /// A node that has already failed for one claim gets no second reason.
    fn provision(&mut self, claim: &Claim, nodes: &NodeSet, cache: &Cache) {
        let (storage, nodes) = (cache.storage(), nodes.minus(&self.unserved).minus(&self.short));
        let class = storage.class(&claim.terms.class);
        let Some(class) = class.filter(|class| class.provisions()) else {
            return self.unserved.unite(&nodes);
        };
        let mut allowed = nodes.and(&cache.nodes().matching(&class.allowed));
        self.unserved.unite(&nodes.minus(&allowed));
        if storage.driver(&class.provisioner).is_some_and(|driver| driver.publishes_capacity) {
            for capacity in storage.capacities(&claim.terms.class).filter(|c| c.largest_volume >= claim.terms.bytes) {
                cache.nodes().select(&capacity.nodes, &allowed).into_iter().for_each(|node| allowed.set(node, false));
            }
            self.short.unite(&allowed);
        }
    }
}
