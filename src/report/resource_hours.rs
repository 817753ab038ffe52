//! What each queue, user and application used during a replay.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{self, Formatter},
};

use serde::Serialize;

use super::table::listing;
use crate::model::{Pod, ResourceName, Sym, Time};

/// By owner and resource: cores, bytes or units, times hours.
type HoursByOwner = BTreeMap<String, BTreeMap<String, f64>>;

/// The names of the serialized fields are a public format.
#[derive(Default, Serialize)]
pub(crate) struct ResourceHours {
    queues: HoursByOwner,
    users: HoursByOwner,
    applications: HoursByOwner,
}

impl ResourceHours {
    pub fn add(&mut self, pod: &Pod, queue: Option<Sym>, ran_for: Time) {
        let application = pod.shape.membership.application.as_ref().map(|name| format!("{}/{name}", pod.namespace()));
        let owners = [
            (&mut self.queues, queue.map(|name| name.to_string())),
            (&mut self.users, Some(pod.namespace().to_string())),
            (&mut self.applications, application),
        ];
        for hours in owners.into_iter().filter_map(|(all, owner)| Some(all.entry(owner?).or_default())) {
            for (name, amount) in pod.shape.demand.requests.iter() {
                *hours.entry(name.to_string()).or_default() +=
                    amount as f64 / name.unit() as f64 * ran_for.as_secs_f64() / 3600.0;
            }
        }
    }

    pub fn round(&mut self) {
        let owners =
            [&mut self.queues, &mut self.users, &mut self.applications].into_iter().flat_map(BTreeMap::values_mut);
        owners.flat_map(BTreeMap::values_mut).for_each(|hours| *hours = (*hours * 1e4).round() / 1e4);
    }

    /// A table for each kind of owner, with those that used the most first. Devices come before the other resources.
    pub(super) fn print(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let names = BTreeSet::from_iter(
            self.users.values().flat_map(BTreeMap::keys).filter_map(|name| ResourceName::parse(name)),
        );
        let mut names = Vec::from_iter(names);
        names.sort_by_key(|name| !name.is_device());
        let scale = |name: &ResourceName| if name.is_in_bytes() { f64::from(1 << 30) } else { 1.0 };
        let titles = Vec::from_iter(
            names.iter().map(|name| format!("{name} {}hours", if name.is_in_bytes() { "GiB-" } else { "" })),
        );
        for (kind, owners) in [("QUEUE", &self.queues), ("USER", &self.users), ("APPLICATION", &self.applications)] {
            let hours = |own: &BTreeMap<String, f64>| {
                Vec::from_iter(names.iter().map(|it| own.get(it.as_str()).unwrap_or(&0.0) / scale(it)))
            };
            let mut rows = Vec::from_iter(
                owners.iter().filter(|(_, own)| !own.is_empty()).map(|(owner, own)| (owner, hours(own))),
            );
            rows.sort_by(|a, b| b.1.partial_cmp(&a.1).unwrap_or(std::cmp::Ordering::Equal));
            let cells = |(owner, hours): (&String, Vec<f64>)| {
                [owner.clone()].into_iter().chain(hours.iter().map(|it| format!("{it:.1}"))).collect()
            };
            let heading = Vec::from_iter([kind].into_iter().chain(titles.iter().map(String::as_str)));
            listing(f, &heading, rows.into_iter().map(cells))?;
        }
        Ok(())
    }
}
