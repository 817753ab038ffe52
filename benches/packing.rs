//! `cargo bench --bench packing -- DIR`: TightPack and MostAllocated on shuffles of the openb trace.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::path::Path;

use anyhow::{Context, Result};
use berth_e2e::config::{packing, with_profiles};
use berth_e2e::{Output, berth, items, text};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use serde::Deserialize;
use serde_json::{Value, json};

const SHUFFLES: u64 = 5;
const PROFILES: [&str; 2] = ["tight-pack", "most-allocated"];

/// A node or a pod.
#[derive(Clone, Deserialize)]
struct Row {
    cpu_milli: u64,
    memory_mib: u64,
    #[serde(alias = "num_gpu")]
    gpu: u64,
    #[serde(alias = "gpu_spec")]
    model: String,
}

impl Row {
    fn price(&self) -> f64 {
        self.cpu_milli as f64 / 1000.0 + self.memory_mib as f64 / 8192.0 + self.gpu as f64 * 32.0
    }

    fn cells(&self) -> String {
        format!("{},{},{},{}", self.cpu_milli, self.memory_mib, self.gpu, self.model)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Arrival {
    Backlog,
    OneByOne,
    /// The list comes twice over, and pods live so long that the share runs at once.
    Churn,
}

/// Each pod, with the seconds of its creation and deletion.
fn timetable(list: &[Row], share: f64, arrival: Arrival, seed: u64) -> Vec<(&Row, usize, usize)> {
    let (mut pods, mut dice) = (Vec::from_iter(list), StdRng::seed_from_u64(seed));
    pods.shuffle(&mut dice);
    let running = list.len() as f64 * share;
    let count = if arrival == Arrival::Churn { 2 * list.len() } else { running as usize };
    let time = |(from, pod): (usize, _)| {
        let life = if arrival == Arrival::Churn { (-running * dice.random::<f64>().ln()) as usize + 1 } else { count };
        (pod, from, count.min(from.saturating_add(life)))
    };
    pods.into_iter().cycle().take(count).enumerate().map(time).collect()
}

/// The cost of the nodes in use over that of the pods on them, at the second `at`.
fn cost_ratio(run: &Value, nodes: &[Row], pods: &[(&Row, usize, usize)], at: usize) -> f64 {
    let number = |name: &Value| text(name).rsplit('-').next().and_then(|n| n.parse::<usize>().ok()).expect("a number");
    let placed = items(&run["placements"]).iter().map(|it| (pods[number(&it["pod"])], number(&it["node"])));
    let running: Vec<_> = placed.filter(|((_, from, to), _)| (from..to).contains(&&at)).collect();
    let in_use: BTreeMap<_, _> = running.iter().map(|(_, node)| (node, nodes[*node].price())).collect();
    in_use.values().sum::<f64>() / running.iter().map(|((pod, ..), _)| pod.price()).sum::<f64>()
}

fn config() -> Value {
    let args = json!({"scoringStrategy": {"type": "MostAllocated"}});
    let most = json!({
        "schedulerName": PROFILES[1],
        "plugins": {"score": {"disabled": [{"name": "NodeResourcesBalancedAllocation"}]}},
        "pluginConfig": [{"name": "NodeResourcesFit", "args": args}],
    });
    with_profiles(&[packing(PROFILES[0]), most])
}

fn compare(title: &str, nodes: &[Row], list: &[Row], share: f64, arrival: Arrival) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let save = |name, content: String| std::fs::write(folder.path().join(name), content);
    let mut csv = String::from("sn,cpu_milli,memory_mib,gpu,model\n");
    nodes.iter().enumerate().try_for_each(|(index, node)| writeln!(csv, "node-{index},{}", node.cells()))?;
    save("nodes.csv", csv)?;
    save("config.json", config().to_string())?;

    let mut totals = HashMap::<&str, (f64, usize)>::new();
    for seed in 0..SHUFFLES {
        let pods = timetable(list, share, arrival, seed);
        let mut csv = String::from("name,cpu_milli,memory_mib,num_gpu,gpu_spec,creation_time,deletion_time\n");
        pods.iter().try_for_each(|(pod, from, to)| writeln!(csv, "pod-{from},{},{from},{to}", pod.cells()))?;
        save("pods.csv", csv)?;
        for profile in PROFILES {
            let mut command = berth("simulate -o json -f nodes.csv -f pods.csv --config config.json".split(' '));
            command.args(["--profile", profile]).args((arrival != Arrival::Backlog).then_some("--replay"));
            let run: Value = serde_json::from_str(&Output::of(command.current_dir(&folder)).success())?;
            let waited = run["replay"]["podsThatWaited"].as_u64().map_or(items(&run["pending"]).len(), |n| n as usize);
            let (ratio, pending) = totals.entry(profile).or_default();
            *ratio += cost_ratio(&run, nodes, &pods, pods.len() - 1) / SHUFFLES as f64;
            *pending += waited;
        }
    }
    let cells = PROFILES.map(|profile| format!("  {:14.3}  {:7}", totals[profile].0, totals[profile].1));
    println!("{title:28}{}", cells.concat());
    Ok(())
}

fn main() -> Result<()> {
    let folder = std::env::args().skip(1).find(|arg| arg != "--bench").context("name the folder of the trace")?;
    let read = |name: &str| {
        let path = Path::new(&folder).join(format!("openb_{name}.csv"));
        let rows = csv::Reader::from_path(&path).and_then(|mut file| file.deserialize().collect());
        rows.with_context(|| path.display().to_string())
    };
    let [nodes, default, by_model]: [Vec<Row>; 3] =
        [read("node_list_all_node")?, read("pod_list_default")?, read("pod_list_gpuspec33")?];
    let cpu_pods = Vec::from_iter(default.iter().filter(|pod| pod.gpu == 0).cloned());
    let no_gpus = |rows: &[Row]| Vec::from_iter(rows.iter().map(|row| Row { gpu: 0, model: String::new(), ..*row }));

    println!("{:28}{}", "", PROFILES.map(|profile| format!("  {profile:>14}  pending")).concat());
    compare("default, 40%", &nodes, &default, 0.4, Arrival::Backlog)?;
    compare("default, 70%", &nodes, &default, 0.7, Arrival::Backlog)?;
    compare("default, 70%, one by one", &nodes, &default, 0.7, Arrival::OneByOne)?;
    compare("default, 40%, under churn", &nodes, &default, 0.4, Arrival::Churn)?;
    compare("gpuspec33, 40%", &nodes, &by_model, 0.4, Arrival::Backlog)?;
    compare("gpuspec33, 70%", &nodes, &by_model, 0.7, Arrival::Backlog)?;
    compare("the CPU pods, 70%", &nodes, &cpu_pods, 0.7, Arrival::Backlog)?;
    compare("GPUs left out, 70%", &no_gpus(&nodes), &no_gpus(&default), 0.7, Arrival::Backlog)
}
