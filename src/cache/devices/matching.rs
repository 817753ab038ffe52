//! Which devices will do for a request, whoever holds them. Each answer is kept until a slice, class or taint rule changes.

use super::{DeviceId, Devices};
use crate::{
    cache::Memo,
    device_selector::DeviceSelector,
    model::{Device, DeviceFilter, DeviceTaintRule, Reach, Shared, Sym, Taint},
};

/// The first test that a device fails for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DeviceMatch {
    OtherClass,
    SelectorError,
    NotSelected,
    LacksCapacity,
    Unsupported,
    Tainted,
    Matches,
}

/// What holds of a request over the whole cluster.
#[derive(Clone, Default)]
pub(crate) struct MatchSummary {
    pub matches_any: bool,
    /// The first error of a selector, as a sentence with no full stop.
    pub error: Option<Sym>,
    /// The most devices that match and are local to one node.
    pub most_on_a_node: usize,
    /// The largest part of one device that it would take, in thousandths.
    pub largest_part: i64,
}

#[derive(Default)]
struct KnownMatches {
    by_device: Vec<Option<DeviceMatch>>,
    error: Option<Sym>,
    summary: Option<MatchSummary>,
}

type Selectors = Memo<Sym, DeviceSelector>;

#[derive(Default)]
pub(super) struct Matching {
    selectors: Selectors,
    by_filter: Memo<Shared<DeviceFilter>, KnownMatches>,
}

impl Matching {
    pub fn forget_matches(&mut self) {
        self.by_filter.clear();
    }
}

fn all_hold(sources: &[Sym], device: &Device, selectors: &mut Selectors) -> Result<bool, String> {
    for source in sources {
        let result = selectors.get_or(source, || DeviceSelector::compile(source)).matches(device);
        let shown = || source.split_whitespace().collect::<Vec<_>>().join(" ");
        if !result.map_err(|why| format!("on the device {}, the selector `{:.120}` {why}", device.key, shown()))? {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Devices {
    fn is_in_class(&self, class: &Sym, device: &Device, selectors: &mut Selectors) -> Result<bool, String> {
        self.classes.get(class).map_or(Ok(false), |class| all_hold(&class.selectors, device, selectors))
    }

    /// The device's own taints, and those that rules give it.
    fn taints<'a>(&'a self, device: &'a Device, selectors: &mut Selectors) -> Vec<&'a Taint> {
        let applies = |rule: &&DeviceTaintRule| {
            let named =
                [(&rule.driver, &device.key.driver), (&rule.pool, &device.key.pool), (&rule.device, &device.key.name)];
            named.iter().all(|(wanted, own)| wanted.as_ref().is_none_or(|wanted| wanted == *own))
                && rule.class.as_ref().is_none_or(|class| self.is_in_class(class, device, selectors) == Ok(true))
                && all_hold(&rule.selectors, device, selectors) == Ok(true)
        };
        let of_rules = self.taint_rules.values().map(|rule| &**rule).filter(applies).map(|rule| &rule.taint);
        device.taints.iter().chain(of_rules).collect()
    }

    fn test(&self, filter: &DeviceFilter, device: &Device, selectors: &mut Selectors) -> Result<DeviceMatch, String> {
        Ok(match () {
            () if !self.is_in_class(&filter.class, device, selectors)? => DeviceMatch::OtherClass,
            () if !all_hold(&filter.selectors, device, selectors)? => DeviceMatch::NotSelected,
            () if device.share_for(&filter.capacities).is_none() => DeviceMatch::LacksCapacity,
            () if device.unsupported.is_some() => DeviceMatch::Unsupported,
            () if !self.taints(device, selectors).iter().all(|it| filter.tolerations.tolerate(it)) => {
                DeviceMatch::Tainted
            }
            () => DeviceMatch::Matches,
        })
    }

    /// Gives `take` each of the devices, and how it matches.
    pub fn each_match(
        &self,
        filter: &Shared<DeviceFilter>,
        devices: impl Iterator<Item = DeviceId>,
        mut take: impl FnMut(DeviceId, DeviceMatch),
    ) {
        let Matching { selectors, by_filter } = &mut *self.matching.borrow_mut();
        let KnownMatches { by_device, error, .. } = by_filter.get_or(filter, KnownMatches::default);
        by_device.resize(self.inventory.capacity(), None);
        for id in devices {
            let test = || {
                self.test(filter, &self.inventory[id].device, selectors).unwrap_or_else(|why| {
                    error.get_or_insert_with(|| why.into());
                    DeviceMatch::SelectorError
                })
            };
            take(id, *by_device[id].get_or_insert_with(test));
        }
    }

    pub fn summary(&self, filter: &Shared<DeviceFilter>) -> MatchSummary {
        if let Some(known) = &self.matching.borrow_mut().by_filter.get_or(filter, KnownMatches::default).summary {
            return known.clone();
        }
        let (mut summary, mut by_node) = (MatchSummary::default(), foldhash::HashMap::<&Sym, usize>::default());
        self.each_match(filter, self.inventory.ids(), |id, found| {
            let device = &self.inventory[id].device;
            summary.matches_any |= found >= DeviceMatch::LacksCapacity;
            if found == DeviceMatch::Matches {
                let share = device.is_shareable.then(|| device.share_for(&filter.capacities)).flatten();
                summary.largest_part = summary.largest_part.max(share.map_or(1000, |it| device.part_taken_by(&it)));
                if let Reach::Node(node) = &device.reach {
                    *by_node.entry(node).or_default() += 1;
                }
            }
        });
        let mut matching = self.matching.borrow_mut();
        let known = matching.by_filter.get_or(filter, KnownMatches::default);
        (summary.most_on_a_node, summary.error) = (by_node.into_values().max().unwrap_or(0), known.error.clone());
        known.summary.insert(summary).clone()
    }

    /// Records the classes of a device, and whether it is tainted.
    pub(super) fn classify(&mut self, id: DeviceId) {
        let (mut matching, device) = (self.matching.borrow_mut(), &self.inventory[id].device);
        let is_member = |(class, _): &&(Sym, _)| self.is_in_class(class, device, &mut matching.selectors) == Ok(true);
        let classes = self.class_resources.iter().filter(is_member).map(|(_, resource)| resource.clone()).collect();
        let is_tainted = !self.taints(device, &mut matching.selectors).is_empty();
        self.inventory.classify(id, classes, is_tainted);
    }
}
