//! Which nodes hold which images.

use foldhash::HashMap;

use super::{NodeId, NodeSet};
use crate::model::Sym;

pub(crate) struct Image {
    /// In bytes, as the first node to hold it reported.
    pub size: i64,
    pub holders: NodeSet,
}

#[derive(Default)]
pub(crate) struct Images {
    by_name: HashMap<Sym, Image>,
}

impl Images {
    pub fn get(&self, name: &Sym) -> Option<&Image> {
        self.by_name.get(name)
    }

    pub(super) fn replace(&mut self, node: NodeId, old: &[(Sym, i64)], new: &[(Sym, i64)]) {
        for (name, _) in old {
            if let Some(image) = self.by_name.get_mut(name) {
                image.holders.set(node, false);
                if image.holders.is_empty() {
                    self.by_name.remove(name);
                }
            }
        }
        for (name, size) in new {
            let first = || Image { size: *size, holders: NodeSet::default() };
            self.by_name.entry(name.clone()).or_insert_with(first).holders.set(node, true);
        }
    }
}
