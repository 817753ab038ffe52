//! What `berth queues` prints.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::{Table, printable};
use crate::{
    fairness::{Amounts, Ledger, QueueStanding},
    framework::ClusterState,
    model::ResourceName,
};

/// The names of the serialized fields are a public format.
#[derive(Serialize)]
pub(crate) struct QueueList {
    queues: Vec<QueueStanding>,
}

impl QueueList {
    pub fn of(cluster: &ClusterState) -> Self {
        Self { queues: cluster.ledger().map(Ledger::standings).unwrap_or_default() }
    }
}

/// The resources that get a row: those with a guarantee or a limit, and the devices. With none of those, CPU and memory.
fn shown_resources(in_pool: &[QueueStanding]) -> Vec<&ResourceName> {
    let promised = in_pool.iter().flat_map(|it| it.terms.guaranteed.shared().chain(it.terms.max.iter()));
    let devices = in_pool
        .iter()
        .flat_map(|it| it.used.iter().chain(it.terms.entitled.iter()))
        .filter(|(name, _)| name.is_device());
    let mut names =
        Vec::from_iter(promised.chain(devices).map(|(name, _)| name).filter(|name| **name != ResourceName::Pods));
    names.sort_by_key(|name| (!name.is_device(), *name));
    names.dedup();
    if names.is_empty() { vec![&ResourceName::Cpu, &ResourceName::Memory] } else { names }
}

impl Display for QueueList {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.queues.is_empty() {
            return writeln!(f, "There is no Queue object, so pods go in order of priority.");
        }
        let heading = [
            "QUEUE",
            "POOL",
            "RESOURCE",
            "WEIGHT",
            "GUARANTEED",
            "ENTITLED",
            "USED",
            "MAX",
            "SHARE",
            "PAST SHARE",
            "PENDING",
        ];
        let (mut rows, percent) =
            (vec![heading.map(String::from).to_vec()], |share: f64| format!("{:.0}%", 100.0 * share));
        for in_pool in self.queues.chunk_by(|a, b| a.pool == b.pool) {
            for (name, it) in
                shown_resources(in_pool).into_iter().flat_map(|name| in_pool.iter().map(move |it| (name, it)))
            {
                let if_set = |amounts: &Amounts| amounts.find(name).map_or("-".into(), |amount| name.show_sum(amount));
                rows.push(vec![
                    format!("{}{}", "  ".repeat(it.depth), it.name),
                    it.pool.to_string(),
                    name.to_string(),
                    it.weight.to_string(),
                    if_set(&it.terms.guaranteed),
                    name.show_sum(it.terms.entitled.get(name)),
                    name.show_sum(it.used.get(name)),
                    if_set(&it.terms.max),
                    percent(it.share),
                    it.terms.past_share.map_or("-".into(), percent),
                    it.pending_pods.to_string(),
                ]);
            }
        }
        write!(f, "{}", Table { rows, text_columns: 3 })?;
        let problems =
            self.queues.iter().filter_map(|it| Some(format!("The queue {}: {}.", it.name, it.problem.as_ref()?)));
        std::collections::BTreeSet::from_iter(problems).iter().try_for_each(|line| writeln!(f, "{}", printable(line)))
    }
}
