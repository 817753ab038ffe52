//! Nodes grouped into domains by one label.

use foldhash::HashMap;
use slab::Slab;

use super::{NodeId, NodeSet};
use crate::model::Sym;

/// The nodes that share one value of the label, as an index below `Topology::capacity`.
pub(crate) type Domain = usize;

#[derive(Clone, Default)]
pub(crate) struct Topology {
    /// For each node slot, its domain and its position among that domain's members.
    places: Vec<(u32, u32)>,
    labelled: NodeSet,
    domains: Slab<(Sym, Vec<NodeId>)>,
    by_value: HashMap<Sym, Domain>,
}

impl Topology {
    pub fn domain_of(&self, node: NodeId) -> Option<Domain> {
        self.labelled.contains(node).then(|| self.places[node.index()].0 as Domain)
    }

    pub fn domain_named(&self, value: &Sym) -> Option<Domain> {
        self.by_value.get(value).copied()
    }

    pub fn members(&self, domain: Domain) -> &[NodeId] {
        &self.domains[domain].1
    }

    /// The members of each domain.
    pub fn domains(&self) -> impl Iterator<Item = &[NodeId]> {
        self.domains.iter().map(|(_, (_, members))| &members[..])
    }

    /// The nodes that have the label.
    pub fn labelled(&self) -> &NodeSet {
        &self.labelled
    }

    /// Counts by node, as counts by domain.
    pub fn sum<'a>(&self, counts: impl IntoIterator<Item = (&'a NodeId, &'a i32)>) -> HashMap<Domain, i64> {
        let mut sums = HashMap::default();
        for (node, count) in counts {
            if let Some(domain) = self.domain_of(*node) {
                *sums.entry(domain).or_default() += i64::from(*count);
            }
        }
        sums
    }

    pub fn capacity(&self) -> usize {
        self.domains.capacity()
    }

    pub(super) fn assign(&mut self, node: NodeId, value: Option<&Sym>) {
        if let Some(domain) = self.domain_of(node) {
            let position = self.places[node.index()].1;
            let members = &mut self.domains[domain].1;
            members.swap_remove(position as usize);
            if let Some(moved) = members.get(position as usize) {
                self.places[moved.index()].1 = position;
            }
            if members.is_empty() {
                self.by_value.remove(&self.domains.remove(domain).0);
            }
        }
        self.labelled.set(node, value.is_some());
        if let Some(value) = value {
            let create = || self.domains.insert((value.clone(), Vec::new()));
            let domain = *self.by_value.entry(value.clone()).or_insert_with(create);
            let members = &mut self.domains[domain].1;
            self.places.resize(self.places.len().max(node.index() + 1), (0, 0));
            self.places[node.index()] = (domain as u32, members.len() as u32);
            members.push(node);
        }
    }
}
