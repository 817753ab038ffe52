//! How many of a gang's members each domain of the topology has room for, and in what order to fill the nodes.

use std::cmp::Reverse;

use super::Layout;
use crate::cache::{NodeId, NodeSet, TopologyDomain};

/// A domain, or a node at the bottom of the tree.
pub(super) struct DomainRoom<'a> {
    /// `None` for a node.
    pub domain: Option<&'a TopologyDomain>,
    /// The node, or any one of the domain's.
    pub node: NodeId,
    /// 0 for the root, and one more than its level for a domain.
    pub depth: usize,
    /// How many like the gang's largest member it has room for.
    pub slots: usize,
    pub parent_slots: usize,
    /// It has a member that is placed.
    pub is_anchored: bool,
    children: Vec<DomainRoom<'a>>,
}

/// What a tree is made from.
pub(super) struct RoomSurvey<'a> {
    pub layout: &'a Layout,
    /// No other node is in the tree.
    pub nodes: NodeSet,
    pub slots: &'a dyn Fn(NodeId) -> usize,
    /// Set if the domains at this depth take only whole segments of this size.
    pub segments: Option<(usize, usize)>,
}

impl<'a> RoomSurvey<'a> {
    /// `None` if it has no node.
    pub fn tree(&self) -> Option<DomainRoom<'a>> {
        self.room_of(self.layout.topology.as_ref()?.root(), 0)
    }

    fn room_of(&self, domain: &'a TopologyDomain, depth: usize) -> Option<DomainRoom<'a>> {
        let anchors = &self.layout.anchors;
        let of_node = |node| {
            let (slots, is_anchored) = ((self.slots)(node), anchors.contains(node));
            DomainRoom {
                domain: None,
                node,
                depth: depth + 1,
                slots,
                parent_slots: 0,
                is_anchored,
                children: Vec::new(),
            }
        };
        let mut children: Vec<_> = if domain.children.is_empty() {
            domain.nodes.iter().filter(|node| self.nodes.contains(*node)).map(of_node).collect()
        } else {
            domain.children.iter().filter_map(|child| self.room_of(child, depth + 1)).collect()
        };
        let mut slots = children.iter().map(|child| child.slots).fold(0, usize::saturating_add);
        if let Some((_, size)) = self.segments.filter(|(at, _)| *at == depth) {
            slots = if domain.name.is_empty() { 0 } else { slots - slots % size };
        }
        children.iter_mut().for_each(|child| child.parent_slots = slots);
        let (node, is_anchored) = (children.first()?.node, domain.nodes.overlaps(anchors));
        Some(DomainRoom { domain: Some(domain), node, depth, slots, parent_slots: 0, is_anchored, children })
    }
}

/// All of `parts`, each with how many members it should get. Those that get any come first.
///
/// The roomiest are filled until one can take all the rest, and then the fullest such one is taken. That uses the
/// fewest, and keeps large ones whole.
fn divide<'r, 'a>(parts: &[&'r DomainRoom<'a>], mut wanted: usize) -> Vec<(&'r DomainRoom<'a>, usize)> {
    let standing = |part: &DomainRoom| (!part.is_anchored, part.is_unlabelled());
    let mut by_room = Vec::from_iter(0..parts.len());
    by_room.sort_by_key(|index| (standing(parts[*index]), Reverse(parts[*index].slots)));
    let (mut shares, mut last) = (vec![0; parts.len()], None);
    for (position, &index) in by_room.iter().enumerate() {
        if parts[index].slots >= wanted {
            let roomy = by_room[position..].iter().copied().filter(|other| parts[*other].slots >= wanted);
            last = roomy.min_by_key(|it| (standing(parts[*it]), parts[*it].slots, parts[*it].parent_slots));
            last.into_iter().for_each(|last| shares[last] = wanted);
            break;
        }
        shares[index] = parts[index].slots;
        wanted -= parts[index].slots;
    }
    // The full ones stay in the order of their paths, so that neighbouring ranks are near each other.
    by_room.sort_by_key(|index| (shares[*index] == 0, Some(*index) == last, (shares[*index] > 0).then_some(*index)));
    by_room.into_iter().map(|index| (parts[index], shares[index])).collect()
}

impl DomainRoom<'_> {
    /// Whether it stands for the nodes that lack its level's label.
    pub fn is_unlabelled(&self) -> bool {
        self.depth > 0 && self.domain.is_some_and(|domain| domain.name.is_empty())
    }

    /// Itself or those below it at a depth, in the order of their paths.
    pub fn at_depth(&self, depth: usize) -> Vec<&Self> {
        let mut rooms = vec![self];
        for _ in self.depth..depth {
            rooms = rooms.into_iter().flat_map(|room| &room.children).collect();
        }
        rooms
    }

    /// How many more domains at a depth would have members.
    pub fn domains_opened(&self, depth: usize, wanted: usize) -> usize {
        divide(&self.at_depth(depth), wanted).iter().filter(|(part, share)| *share > 0 && !part.is_anchored).count()
    }

    /// Adds its nodes in the order in which to fill them, so that as few domains at `first_depth` as can be are used.
    pub fn add_nodes(&self, wanted: usize, first_depth: usize, order: &mut Vec<NodeId>) {
        match &self.children[..] {
            [] => order.push(self.node),
            [only] => only.add_nodes(wanted, first_depth, order),
            _ => {
                for (part, share) in divide(&self.at_depth(first_depth.max(self.depth + 1)), wanted) {
                    part.add_nodes(if share > 0 { share } else { part.slots }, 0, order);
                }
            }
        }
    }
}
