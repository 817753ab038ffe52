//! An explanation for a terminal.

use std::fmt::{self, Display, Formatter};

use super::{Cause, Explanation, Gaps, PodState};
use crate::{
    fairness::BuyerAccount,
    placement::Sale,
    report::{Table, printable},
};

const MAX_GROUPS: usize = 12;
const MAX_NAMES: usize = 4;

impl Display for Gaps {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&format!("{} {}", self.node, self.gaps.join(", and "))))
    }
}

impl Explanation {
    fn headline(&self) -> String {
        let Self { pod, profile, nodes, feasible_nodes, .. } = self;
        let (node, message) = (self.node.as_deref().unwrap_or_default(), self.message.as_deref().unwrap_or_default());
        match self.state {
            PodState::Placed => format!(
                "{pod} is on {node}. As things stand, {profile} finds room for it on {feasible_nodes} of {nodes} nodes."
            ),
            PodState::Fits if !self.causes.is_empty() => {
                format!("Otherwise it fits on {feasible_nodes} of {nodes} nodes, and {profile} would choose {node}.")
            }
            PodState::Fits => format!(
                "{pod} is not placed, but fits on {feasible_nodes} of {nodes} nodes. {profile} would choose {node}."
            ),
            PodState::Unschedulable => format!("{pod} fits nowhere under {profile}: {message}"),
            PodState::Held => format!("{pod} waits: {message}."),
        }
    }

    fn score_table(&self) -> Table {
        let line = |label: &str, cell: &dyn Fn(&super::Scores) -> String| {
            [label.to_owned()].into_iter().chain(self.scores.iter().map(cell)).collect::<Vec<_>>()
        };
        let points = |points: f64| ((points * 100.0).round() / 100.0).to_string();
        let mut rows = vec![line("SCORES", &|scores| scores.node.to_string())];
        rows.extend(self.scores[0].plugins.keys().map(|plugin| line(plugin, &|scores| points(scores.plugins[plugin]))));
        rows.extend([line("Total", &|scores| points(scores.total)), line("Rank", &|scores| scores.rank.to_string())]);
        for plugin in self.scores[0].values.keys() {
            let value = |scores: &super::Scores| {
                scores.values[plugin].map_or("-".into(), |value| ((value * 1e4).round() / 1e4 + 0.0).to_string())
            };
            rows.push(line(&format!("Value in {plugin}"), &value));
        }
        Table { rows, text_columns: 1 }
    }
}

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (index, Cause { message, .. }) in self.causes.iter().enumerate() {
            let lead = if index == 0 { format!("{} waits", self.pod) } else { "Also".into() };
            let stop = if message.ends_with('?') { "" } else { "." };
            writeln!(f, "{}", printable(&format!("{lead}: {message}{stop}")))?;
        }
        if !self.causes.is_empty() {
            writeln!(f)?;
        }
        writeln!(f, "{}", printable(&self.headline()))?;
        if let Some(shown) =
            self.condition.as_ref().filter(|shown| !self.message.as_ref().is_some_and(|now| shown.ends_with(&**now)))
        {
            writeln!(f, "Its status says: {}", printable(shown))?;
        }
        let namespace = self.pod.split('/').next().unwrap_or_default();
        let queue = self.queue.iter().map(|name| format!("the queue {name:?}"));
        let gang = self.gang.iter().map(|name| format!("the gang {}", printable(&format!("{namespace}/{name}"))));
        let membership = Vec::from_iter(queue.chain(gang));
        if !membership.is_empty() {
            writeln!(f, "It is in {}.", membership.join(" and "))?;
        }
        self.place_in_line.iter().try_for_each(|place| writeln!(f, "It is number {place} in line."))?;
        self.expected_start.iter().try_for_each(|start| writeln!(f, "It should start at {start}."))?;
        if let Some(why) = &self.start_unknown_because {
            writeln!(f, "Its start is not known, because {}.", printable(why))?;
        }
        if let Some(BuyerAccount { state, rate, price, share, balance, .. }) = &self.account {
            let bought = 100.0 * share;
            writeln!(
                f,
                "Its queue is a buyer ({state:?}): a rate of {rate} at a price of {price} buys {bought:.0}%, and {balance} credits are left."
            )?;
        }
        match (self.state, &self.nearest[..]) {
            (_, []) => {}
            (PodState::Placed, [own, ..]) => writeln!(f, "It could not be placed there now: {own}.")?,
            (_, [nearest, others @ ..]) => {
                writeln!(f, "\nNearest miss: {nearest}.")?;
                others.iter().try_for_each(|other| writeln!(f, "        then: {other}."))?;
            }
        }
        if let Some(plan) = &self.preemption {
            let (node, victims) = (printable(&plan.node), printable(&plan.victims.join(", ")));
            if plan.victims.is_empty() {
                writeln!(f, "It will fit on {node} once the pods that are terminating there have gone.")?;
            } else {
                writeln!(f, "Preemption can make room on {node}, by evicting {victims}.")?;
            }
        }
        if let Some(Sale { rack, price }) = &self.auction {
            writeln!(f, "The rack {:?} wins the auction, at a price of {price}.", printable(rack))?;
        }
        if !self.scores.is_empty() {
            write!(f, "\n{}", self.score_table())?;
        }
        if !self.refusals.is_empty() {
            writeln!(f, "\nNodes that refuse it:")?;
        }
        for group in self.refusals.iter().take(MAX_GROUPS) {
            let (count, names) =
                (group.nodes.len(), Vec::from_iter(group.nodes.iter().take(MAX_NAMES).map(|name| &**name)).join(", "));
            let more = if count > MAX_NAMES { ", ..." } else { "" };
            writeln!(f, "{count:6}  {}\n        {}{more}", printable(&group.reasons.join("; ")), printable(&names))?;
        }
        match self.refusals.len().checked_sub(MAX_GROUPS) {
            Some(rest @ 1..) => writeln!(f, "        and {rest} more groups; -o json has them all"),
            _ => Ok(()),
        }
    }
}
