//! Nodes as a tree of domains, such as blocks and their racks, from an ordered list of node labels.

use std::collections::BTreeMap;

use super::{NodeId, NodeSet, Nodes};
use crate::model::{ResourceName, Sym};

/// The nodes that agree in the labels of one level and of all wider ones. Racks of one name in two blocks are two domains.
pub(crate) struct TopologyDomain {
    /// The value of the level's label. It is empty for the root, and for the nodes that lack the label.
    pub name: Sym,
    pub nodes: NodeSet,
    /// The domains of the next level, by name.
    pub children: Vec<TopologyDomain>,
}

impl TopologyDomain {
    fn new(name: Sym, members: &[NodeId], levels: &[Sym], nodes: &Nodes) -> Self {
        let mut children = Vec::new();
        if let Some((label, narrower)) = levels.split_first() {
            let mut by_value = BTreeMap::<Sym, Vec<NodeId>>::new();
            for &id in members {
                by_value.entry(nodes[id].node.labels.get(label).cloned().unwrap_or_default()).or_default().push(id);
            }
            children.extend(by_value.into_iter().map(|(name, members)| Self::new(name, &members, narrower, nodes)));
        }
        Self { name, nodes: members.iter().copied().collect(), children }
    }

    /// How much of a resource its nodes have free, together. `None` if none of them has the resource at all.
    pub fn free(&self, resource: &ResourceName, nodes: &Nodes) -> Option<i128> {
        let levels = self.nodes.iter().map(|id| nodes[id].room.level(resource));
        levels.filter(|level| level.allocatable > 0).map(|level| i128::from(level.free())).reduce(|sum, one| sum + one)
    }
}

pub(crate) struct Topology {
    root: TopologyDomain,
}

impl Topology {
    /// `levels` are node labels, from the widest to the narrowest.
    pub(super) fn new(levels: &[Sym], nodes: &Nodes) -> Self {
        Self { root: TopologyDomain::new(Sym::default(), &nodes.existing().to_vec(), levels, nodes) }
    }

    pub fn root(&self) -> &TopologyDomain {
        &self.root
    }

    /// The domains of one level that have any of `nodes`, in the order of their paths. The widest level is 0.
    pub fn domains(&self, level: usize, nodes: &NodeSet) -> Vec<&TopologyDomain> {
        let mut domains = vec![&self.root];
        for _ in 0..=level {
            let children = domains.into_iter().flat_map(|domain| &domain.children);
            domains = children.filter(|domain| domain.nodes.overlaps(nodes)).collect();
        }
        domains
    }
}

#[cfg(test)]
mod tests {
    use berth_e2e::{node, pod};

    use super::*;
    use crate::{cache::Cache, fixtures};

    #[test]
    fn a_domain_is_its_whole_path_and_its_free_room_follows_its_pods() {
        let mut cache = Cache::default();
        for (name, block, rack) in [("a1", "a", "r1"), ("a2", "a", "r1"), ("a3", "a", "r2"), ("b1", "b", "r1")] {
            cache.upsert(fixtures::object(node(name).cpu(4).label("block", block).label("rack", rack)));
        }
        cache.upsert(fixtures::object(node("bare").cpu(4)));
        cache.upsert(fixtures::object(pod("web").cpu(3).on("a2")));
        let free_cpus = |cache: &Cache, level| {
            let (nodes, topology) = (cache.nodes(), cache.nodes().topology(&["block".into(), "rack".into()]));
            let describe =
                |it: &TopologyDomain| format!("{}={}", it.name, it.free(&ResourceName::Cpu, nodes).unwrap() / 1000);
            Vec::from_iter(topology.domains(level, nodes.existing()).into_iter().map(describe))
        };
        assert_eq!(free_cpus(&cache, 0), ["=4", "a=9", "b=4"]);
        assert_eq!(free_cpus(&cache, 1), ["=4", "r1=5", "r2=4", "r1=4"]);
        cache.upsert(fixtures::object(node("bare").cpu(4).label("block", "b").label("rack", "r1")));
        assert_eq!(free_cpus(&cache, 1), ["r1=5", "r2=4", "r1=8"]);
    }
}
