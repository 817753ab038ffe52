//! A report for a terminal.

use std::fmt::{self, Display, Formatter};

use super::{Picture, Run, SimulationReport};
use crate::model::{ResourceName, counted};

const MAX_ROWS: usize = 25;
const MAX_NAMES: usize = 5;

/// Makes text from the input safe to print, with no control characters for a terminal to act on.
pub(crate) fn printable(text: &str) -> String {
    text.chars().map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Rows of cells. The first `text_columns` are aligned left, and the rest right.
pub(crate) struct Table {
    pub rows: Vec<Vec<String>>,
    pub text_columns: usize,
}

impl Display for Table {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let rows: Vec<Vec<_>> = self.rows.iter().map(|row| row.iter().map(|cell| printable(cell)).collect()).collect();
        let width =
            |column| rows.iter().filter_map(|row| Some(row.get::<usize>(column)?.chars().count())).max().unwrap_or(0);
        let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
        for row in &rows {
            let pad = |(column, (cell, width)): (usize, (&String, &usize))| {
                let padding = " ".repeat(width - cell.chars().count());
                if column < self.text_columns { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
            };
            writeln!(f, "{}", Vec::from_iter(row.iter().zip(&widths).enumerate().map(pad)).join("   ").trim_end())?;
        }
        Ok(())
    }
}

fn and_more(total: usize, shown: usize) -> String {
    if total > shown { format!(" and {} more", total - shown) } else { String::new() }
}

pub(super) fn listing(
    f: &mut Formatter<'_>,
    heading: &[&str],
    rows: impl ExactSizeIterator<Item = Vec<String>>,
) -> fmt::Result {
    let total = rows.len();
    if total > 0 {
        let rows = [heading.iter().map(ToString::to_string).collect()].into_iter().chain(rows.take(MAX_ROWS)).collect();
        write!(f, "\n{}", Table { rows, text_columns: heading.len() })?;
    }
    if total > MAX_ROWS { writeln!(f, "...{}; -o json has them all", and_more(total, MAX_ROWS)) } else { Ok(()) }
}

impl Run {
    /// The queues that have pods, a bid or a fault, and the gangs.
    fn tenants(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut rows = Vec::new();
        for queue in &self.picture.queues {
            let waits = self.replay.as_ref().and_then(|replay| replay.queues.get(&queue.name));
            let waited = waits.map_or(String::new(), |waits| {
                format!("{}, up to {} s", counted(waits.pods_that_waited, "pod"), waits.longest_wait_seconds)
            });
            for (pool, has) in queue
                .pools
                .iter()
                .filter(|(_, has)| !(has.used.is_empty() && has.pending.is_empty() && has.reserved.is_empty()))
            {
                let pending = has.pending.get(&ResourceName::Pods) + has.reserved.get(&ResourceName::Pods);
                let share = format!("{:.0}%", 100.0 * has.share);
                rows.push(vec![
                    queue.name.to_string(),
                    pool.to_string(),
                    share,
                    has.used.to_string(),
                    pending.to_string(),
                    waited.clone(),
                ]);
            }
        }
        let heading = ["QUEUE", "POOL", "SHARE", "USED", "PENDING", "WAITED"];
        let columns = heading.len() - usize::from(self.replay.is_none());
        if self.replay.is_some() && !rows.is_empty() {
            write!(f, "\nUsage is at the peak, and waits are of the whole replay.")?;
        }
        listing(f, &heading[..columns], rows.into_iter())?;
        let buyers = self.picture.queues.iter().filter_map(|queue| {
            let at_end = self.replay.as_ref().and_then(|replay| replay.accounts.get(&queue.name));
            let has = at_end.or(queue.account.as_ref())?;
            let [rate, price, charge, balance, spent] =
                [has.rate, has.price, has.charge, has.balance, has.spent].map(|it| it.to_string());
            let (state, bought) = (format!("{:?}", has.state), format!("{:.0}%", 100.0 * has.share));
            Some(vec![queue.name.to_string(), state, rate, price, bought, charge, balance, spent])
        });
        let heading = ["BUYER", "STATE", "RATE", "PRICE", "BOUGHT", "CHARGE", "BALANCE", "SPENT"];
        listing(f, &heading, Vec::from_iter(buyers).into_iter())?;
        for queue in &self.picture.queues {
            let (state, remark) = match (&queue.fault, &queue.warning) {
                (Some(fault), _) => ("is not ready:", &fault.message),
                (None, Some(warning)) => ("works, but", warning),
                (None, None) => continue,
            };
            writeln!(f, "{}", printable(&format!("The queue {} {state} {remark}.", queue.name)))?;
        }
        let gangs = self.picture.gangs.iter().map(|gang| {
            vec![
                gang.name.clone(),
                gang.min_members.map_or("?".into(), |min| min.to_string()),
                gang.placed.to_string(),
                gang.pending.to_string(),
            ]
        });
        if self.replay.is_some() && !self.picture.gangs.is_empty() {
            write!(f, "\nThe gangs are those that existed at the peak.")?;
        }
        listing(f, &["GANG", "NEEDS", "PLACED", "PENDING"], gangs)
    }
}

type Cell<'a> = &'a dyn Fn(&Picture, Option<&Run>) -> Option<String>;

impl SimulationReport {
    fn cost_rows(&self, row: &mut dyn FnMut(&str, Cell)) {
        let (first, has_before) = (&self.runs[0].cost, self.shown_before().is_some());
        let is_money = first.monthly_saving.is_some();
        if has_before || is_money {
            row("Cores in use", &|_, run| Some(run.map_or(first.cores_before, |run| run.cost.cores_after).to_string()));
            let label = if is_money { "Cost an hour" } else { "Cost, in TightPack's units" };
            row(label, &|_, run| Some(format!("{:.2}", run.map_or(first.before, |run| run.cost.after))));
            row("Saved a month", &|_, run| Some(format!("{:.2}", run.filter(|_| has_before)?.cost.monthly_saving?)));
        }
    }

    fn overview(&self) -> Table {
        let runs = self.runs.iter().map(|run| (&run.picture, Some(run)));
        let columns: Vec<(&Picture, Option<&Run>)> =
            self.shown_before().map(|before| (before, None)).into_iter().chain(runs).collect();
        let mut rows = Vec::new();
        // A row that is empty for every run is left out.
        let mut row = |label: &str, cell: Cell| {
            let cells: Vec<_> = columns.iter().map(|(picture, run)| cell(picture, *run)).collect();
            if cells.iter().any(Option::is_some) {
                rows.push(
                    [label.to_owned()]
                        .into_iter()
                        .chain(cells.into_iter().map(|cell| cell.unwrap_or("-".into())))
                        .collect(),
                );
            }
        };
        let replays = self.runs[0].replay.is_some();
        let count = |count: usize| Some(count.to_string());
        row("", &|_, run| Some(run.map_or("now", Run::title).into()));
        row(if replays { "Nodes in use, at the peak" } else { "Nodes in use" }, &|picture, _| {
            Some(format!("{} of {}", picture.summary.nodes_used, picture.summary.nodes))
        });
        row("Nodes in use, on average", &|_, run| Some(format!("{:.1}", run?.replay.as_ref()?.mean_nodes_used)));
        row("Nodes freed", &|_, run| count(run.filter(|_| self.shown_before().is_some())?.nodes_freed.len()));
        row("Nodes opened", &|_, run| {
            count(Some(run?.cost.nodes_opened()).filter(|count| *count > 0 && self.shown_before().is_some())?)
        });
        self.cost_rows(&mut row);
        row("Pods moved", &|_, run| count(run?.moves.as_ref()?.len()));
        row("Nodes added", &|_, run| count(run?.nodes_added?));
        row("Pods placed", &|_, run| count(run?.placements.len()));
        row(if replays { "Pods never placed" } else { "Pods pending" }, &|picture, _| {
            count(picture.waits.iter().map(|wait| wait.count).sum())
        });
        row("Pods evicted", &|_, run| count(Some(run?.evictions.len()).filter(|count| *count > 0)?));
        row("Pods that waited", &|_, run| count(run?.replay.as_ref()?.waits.pods_that_waited));
        row("Longest wait, in seconds", &|_, run| Some(run?.replay.as_ref()?.waits.longest_wait_seconds.to_string()));
        for name in self.runs[0].picture.summary.resources.iter().map(|usage| &usage.name) {
            let usage = |picture: &Picture| {
                let usage = &picture.summary.resources[picture.summary.position_of(name)?];
                Some((usage.utilization, usage.stranded))
            };
            row(&format!("{name} used, on those nodes"), &|picture, _| {
                Some(format!("{:.0}%", 100.0 * usage(picture)?.0))
            });
            row(&format!("{name} stranded"), &|picture, _| Some(name.show(usage(picture)?.1)));
        }
        for (label, by_zone) in [("Workloads all on one node", false), ("Workloads all in one zone", true)] {
            row(label, &|picture, _| {
                let spread = Some(&picture.summary.spread).filter(|spread| spread.workloads > 0)?;
                Some(format!(
                    "{} of {}",
                    if by_zone { spread.in_one_zone } else { spread.on_one_node },
                    spread.workloads
                ))
            });
        }
        Table { rows, text_columns: 1 }
    }
}

impl Display for SimulationReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.overview())?;
        if let [run] = &self.runs[..] {
            run.tenants(f)?;
            run.replay.iter().try_for_each(|replay| replay.resource_hours.print(f))?;
            run.savings(f)?;
            let exposed = run.picture.summary.spread.exposed.iter();
            listing(f, &["EXPOSED WORKLOAD", "ALL IN"], exposed.map(|it| vec![it.workload.clone(), it.place()]))?;
            listing(
                f,
                &["POD", "NODE"],
                run.placements.iter().map(|placed| vec![placed.pod.clone(), placed.node.to_string()]),
            )?;
            let evictions = run
                .evictions
                .iter()
                .map(|evicted| vec![evicted.pod.clone(), evicted.node.to_string(), evicted.by.clone()]);
            listing(f, &["EVICTED", "FROM", "FOR"], evictions)?;
        }
        for run in self.runs.iter().filter(|run| !run.pending.is_empty()) {
            let (waits, under) = (&run.picture.waits, run.profile.as_ref().map(|name| format!(" under {name}")));
            writeln!(f, "\nPending{}:", printable(&under.unwrap_or_default()))?;
            for wait in waits.iter().take(MAX_ROWS) {
                let names = wait.pods[..wait.pods.len().min(MAX_NAMES)].join(", ");
                writeln!(
                    f,
                    "  {}{}\n    {}",
                    printable(&names),
                    and_more(wait.count, MAX_NAMES),
                    printable(&wait.reason)
                )?;
            }
            if waits.len() > MAX_ROWS {
                writeln!(f, "  ...{} reasons; -o json has them all", and_more(waits.len(), MAX_ROWS))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_cell_may_be_of_any_width() {
        let wide = "x".repeat(70_000);
        let table = super::Table { rows: vec![vec!["a".into(), "1".into()], vec![wide, "22".into()]], text_columns: 1 };
        assert_eq!(Vec::from_iter(table.to_string().lines().map(str::len)), [70_005, 70_005]);
    }
}
