//! NodeResourcesFit: a pod's requests must fit in what the node has left.

mod score;

use self::score::AllocationScore;
use super::{Descriptor, Filter, Plugin, Sieve, Wake, api::wakes_when_freed};
use crate::{
    cache::{Cache, Change, NodeState, SetMemo},
    config::{Field, Point, Result, Settings},
    model::{Demand, Pod, Requirement, ResourceName, Shared},
};

pub(super) const PLUGIN: Descriptor =
    Descriptor::new("NodeResourcesFit", &[Point::PreFilter, Point::Filter, Point::PreScore, Point::Score], build);

fn build(args: &Field, settings: &Settings) -> Result<Plugin> {
    let [names, groups, strategy] = args.args(["ignoredResources", "ignoredResourceGroups", "scoringStrategy"])?;
    let name = |field: &Field| {
        let name = field.text()?;
        field.require(Requirement::is_key(name), format_args!("{name:?} is not a valid resource name"))?;
        Ok(name.to_owned())
    };
    let mut ignored = Ignored {
        names: names.list(name)?,
        groups: groups.list(|field| {
            field.require(!field.text()?.contains('/'), "a group is the part of a name before the slash")?;
            name(field)
        })?,
    };
    let left_to_extenders: Vec<_> = settings.extenders.iter().flat_map(|extender| &extender.ignored).collect();
    if !left_to_extenders.is_empty() {
        names.unused("the extenders' ignoredByScheduler resources replace it");
        ignored.names = left_to_extenders.iter().map(ToString::to_string).collect();
    }
    let fit = Fit { ignored, fitting: SetMemo::default() };
    Ok(Plugin::filter(fit).with_local_score(AllocationScore::read(&strategy)?))
}

/// Extended resources that the filter leaves to someone else.
struct Ignored {
    names: Vec<String>,
    groups: Vec<String>,
}

impl Ignored {
    fn covers(&self, resource: &ResourceName) -> bool {
        let name = resource.as_str();
        let in_group = |group: &String| name.split_once('/').is_some_and(|(prefix, _)| prefix == group);
        (self.names.iter().any(|ignored| ignored == name) || self.groups.iter().any(in_group)) && resource.is_extended()
    }

    /// What a node must have free, the pod's own slot included.
    fn needs<'a>(&self, demand: &'a Demand) -> impl Iterator<Item = (&'a ResourceName, i64)> {
        let requests = demand.requests.iter().filter(|(name, _)| !self.covers(name));
        [(&ResourceName::Pods, 1)].into_iter().chain(requests)
    }

    fn fits(&self, demand: &Demand, node: &NodeState) -> bool {
        self.needs(demand).all(|(name, amount)| node.room.level(name).has(amount))
    }
}

struct Fit {
    ignored: Ignored,
    fitting: SetMemo<Shared<Demand>>,
}

impl Filter for Fit {
    fn filter(&mut self, pod: &Pod, cache: &Cache, sieve: &mut Sieve) {
        let (demand, nodes) = (&pod.shape.demand, cache.nodes());
        if sieve.explains() {
            for (name, amount) in self.ignored.needs(demand) {
                let short = sieve.remaining().iter().filter(|id| !nodes[*id].room.level(name).has(amount)).collect();
                match name {
                    ResourceName::Pods => sieve.note(&short, "Too many pods"),
                    _ => sieve.note(&short, format_args!("Insufficient {name}")),
                }
            }
        }
        let test = |id| nodes.get(id).is_some_and(|node| self.ignored.fits(demand, node));
        sieve.keep_noted(self.fitting.get(demand, nodes.all_changes(), test));
    }

    fn admits(&self, pod: &Pod, node: &NodeState) -> bool {
        self.ignored.fits(&pod.shape.demand, node)
    }

    fn wakes(&self, pod: &Pod, change: &Change, cache: &Cache) -> Wake {
        wakes_when_freed(self, pod, change, cache)
    }
}
