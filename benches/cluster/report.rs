//! The figures of a run, as rows of a table.

use serde::Serialize;
use serde_json::{Value, json};

use crate::spread::Spread;

/// Times of CPU are for each pod of the backlog. The control has no process of its own, and no steady arrivals.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Figures {
    pub pods_per_second: f64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub cpu_ms: Option<f64>,
    pub control_plane_cpu_ms: Option<f64>,
    #[serde(rename = "peakRssMiB")]
    pub peak_rss_mib: Option<f64>,
    pub first_bind_seconds: Option<f64>,
    /// A scheduler may drop events under pressure, which saves it work.
    pub events: u64,
    pub evicted: usize,
}

/// Each heading, with its decimals.
const COLUMNS: [(&str, usize); 9] = [
    ("pods/s", 0),
    ("p50 ms", 1),
    ("p99 ms", 1),
    ("CPU ms/pod", 4),
    ("servers ms/pod", 2),
    ("peak MiB", 1),
    ("first bind s", 2),
    ("events", 0),
    ("evicted", 0),
];

fn line(label: &str, cells: [String; 9]) -> String {
    let cells =
        COLUMNS.iter().zip(cells).map(|((heading, _), cell)| format!("  {cell:>width$}", width = heading.len()));
    format!("{label:24}{}", String::from_iter(cells))
}

pub fn heading(workload: &str) -> String {
    line(workload, COLUMNS.map(|(heading, _)| heading.into()))
}

impl Figures {
    fn values(&self) -> [Option<f64>; 9] {
        [
            Some(self.pods_per_second),
            self.p50_ms,
            self.p99_ms,
            self.cpu_ms,
            self.control_plane_cpu_ms,
            self.peak_rss_mib,
            self.first_bind_seconds,
            Some(self.events as f64),
            Some(self.evicted as f64),
        ]
    }

    pub fn row(&self, label: &str) -> String {
        let cell = |index: usize| self.values()[index].map(|value| format!("{value:.*}", COLUMNS[index].1));
        line(label, std::array::from_fn(|index| cell(index).unwrap_or("-".into())))
    }
}

/// The medians of some runs and, if there are several, a row each for the least and the most.
fn spread_rows(label: &str, runs: &[[Option<f64>; 9]], decimals: impl Fn(usize) -> usize) -> String {
    let row = |label, pick: fn(Spread) -> f64| {
        let cell = |index| {
            Spread::of(runs.iter().filter_map(|run| run[index])).map(|it| format!("{:.*}", decimals(index), pick(it)))
        };
        line(label, std::array::from_fn(|index| cell(index).unwrap_or("-".into())))
    };
    let rows = [row(label, |it| it.median), row("  least", |it| it.least), row("  most", |it| it.most)];
    rows[..if runs.len() > 1 { 3 } else { 1 }].join("\n")
}

pub fn summary(name: &str, runs: &[Figures]) -> String {
    spread_rows(&format!("{name}, median"), &Vec::from_iter(runs.iter().map(Figures::values)), |index| COLUMNS[index].1)
}

/// Each figure over the peer's of the same round.
pub fn ratios(label: &str, own: &[Figures], peer: &[Figures]) -> String {
    let of_round = |(own, peer): (&Figures, &Figures)| {
        std::array::from_fn(|index| Some(own.values()[index]? / peer.values()[index].filter(|value| *value > 0.0)?))
    };
    spread_rows(label, &Vec::from_iter(own.iter().zip(peer).map(of_round)), |_| 4)
}

/// The median of each figure, and under `runs` the figures of each run.
pub fn to_json(runs: &[Figures]) -> Value {
    let runs = Vec::from_iter(runs.iter().map(|run| json!(run)));
    let median = |name: &String| {
        let median = Spread::of(runs.iter().filter_map(|run| run[name].as_f64())).map(|it| it.median);
        // A count stays a whole number.
        (name.clone(), if runs[0][name].is_u64() { json!(median.map(|it| it as u64)) } else { json!(median) })
    };
    let names = runs.first().and_then(Value::as_object).into_iter().flat_map(serde_json::Map::keys);
    Value::Object(names.map(median).chain([("runs".into(), json!(runs))]).collect())
}
