//! Finds the levels that a gang names among those of its profile.

use crate::{
    cache::Cache,
    model::{HOSTNAME, LevelName, SubGroupPolicy, Sym, TopologyAsk},
};

/// The errors here are words to follow a gang's name.
pub(super) struct Levels {
    /// Node labels, from the widest to the narrowest.
    pub labels: Vec<Sym>,
    /// How many of Volcano's tiers there are.
    tiers: usize,
}

/// The part of a label after its prefix, such as `rack`.
pub(super) fn short_name(label: &str) -> &str {
    label.rsplit('/').next().unwrap_or(label)
}

impl Levels {
    /// With none `configured`, the labels that the gang names are the levels.
    pub fn new<'a>(
        configured: &[Sym],
        asks: impl Iterator<Item = &'a TopologyAsk> + Clone,
        policies: &'a [SubGroupPolicy],
        cache: &Cache,
    ) -> Result<Self, String> {
        let tiers = configured.iter().filter(|label| ***label != *HOSTNAME).count();
        let mut labels = configured.to_vec();
        let outer = asks.clone().flat_map(|ask| ask.required.iter().chain(&ask.preferred));
        let inner =
            asks.filter_map(|ask| Some(&ask.segment.as_ref()?.0)).chain(policies.iter().flat_map(|it| &it.required));
        for name in outer.chain(inner).filter(|_| configured.is_empty()) {
            if let LevelName::Label(label) = name
                && !labels.contains(label)
            {
                if cache.nodes().domains(label).labelled().is_empty() {
                    return Err(format!(
                        "asks for the topology level {:?}, which is neither in Coscheduling's topologyLevels nor a label of any node",
                        &label[..label.floor_char_boundary(100)]
                    ));
                }
                labels.push(label.clone());
            }
        }
        Ok(Self { labels, tiers })
    }

    /// `None` if there is no name, or it stands for the whole cluster.
    pub fn required(&self, name: Option<&LevelName>) -> Result<Option<usize>, String> {
        match name {
            None => Ok(None),
            Some(LevelName::Tier(_)) if self.tiers == 0 => {
                Err("has a hard spec.networkTopology, whose tiers need Coscheduling's topologyLevels".into())
            }
            Some(LevelName::Tier(tier)) => Ok(self.tiers.checked_sub((*tier).max(1) as usize)),
            Some(LevelName::Label(wanted)) => {
                let by_short_name = || self.labels.iter().position(|label| *short_name(label) == **wanted);
                let level = self.labels.iter().position(|label| label == wanted).or_else(by_short_name);
                level.map(Some).ok_or_else(|| {
                    let (wanted, known) = (
                        &wanted[..wanted.floor_char_boundary(100)],
                        Vec::from_iter(self.labels.iter().map(|it| &**it)),
                    );
                    format!(
                        "asks for the topology level {wanted:?}, but Coscheduling's topologyLevels are {}",
                        known.join(", ")
                    )
                })
            }
        }
    }

    /// The same, but Volcano's soft mode asks for nothing where there are no tiers.
    pub fn preferred(&self, name: Option<&LevelName>) -> Result<Option<usize>, String> {
        self.required(name.filter(|name| self.tiers > 0 || matches!(name, LevelName::Label(_))))
    }
}
