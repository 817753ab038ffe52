//! What berth reads and keeps only where a formula asks for it.

use std::collections::BTreeSet;

use super::{ResourceName, Sym};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extras {
    pub node_annotations: BTreeSet<Sym>,
    pub pod_annotations: BTreeSet<Sym>,
    pub load: bool,
}

impl<'a> FromIterator<&'a Self> for Extras {
    fn from_iter<I: IntoIterator<Item = &'a Self>>(each: I) -> Self {
        each.into_iter().fold(Self::default(), |all, one| Self {
            node_annotations: &all.node_annotations | &one.node_annotations,
            pod_annotations: &all.pod_annotations | &one.pod_annotations,
            load: all.load || one.load,
        })
    }
}

/// A measurement of one node. Amounts are of its `RESOURCES`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Load {
    /// In seconds of Unix time.
    pub at: i64,
    pub used: [i64; 2],
    /// What its pods then requested. If that is not known, the cache takes what they do when it hears of the measurement.
    pub requested: Option<[i64; 2]>,
}

impl Load {
    pub const RESOURCES: [ResourceName; 2] = [ResourceName::Cpu, ResourceName::Memory];

    /// An older one is not used.
    pub const MAX_AGE_SECONDS: i64 = 180;
}
