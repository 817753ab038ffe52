//! `cargo bench --bench gpus -- DIR`: how much of the openb trace's GPUs each profile puts to use.
//!
//! The first part is the experiment of "Beware of Fragmentation" (Weng et al., USENIX ATC 2023), with shares of GPUs.

use std::path::Path;

use anyhow::{Context, Result};
use berth::harness::{Harness, Records};
use berth_e2e::config::{PACK, SPREAD, packing, spreading, unthrottled};
use berth_e2e::devices::{asking, claim_template, gpu_class, slice};
use berth_e2e::workload::stored;
use berth_e2e::{Output, berth, items, node, pod, text};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use serde::Deserialize;
use serde_json::{Value, json};

const SEEDS: std::ops::Range<u64> = 42..52;
/// The pods that are offered ask for this many percent of the GPUs.
const LOAD: u64 = 130;

/// A node or a pod.
#[derive(Deserialize)]
struct Row {
    #[serde(alias = "sn")]
    name: String,
    cpu_milli: u64,
    memory_mib: u64,
    #[serde(alias = "num_gpu")]
    gpu: u64,
    #[serde(default)]
    gpu_milli: u64,
}

impl Row {
    fn template(&self) -> String {
        format!("gpu-{}x{}", self.gpu, self.gpu_milli)
    }
}

fn cluster(nodes: &[Row], pods: &[Row]) -> Records {
    let mut objects = vec![gpu_class()];
    for Row { name, cpu_milli, memory_mib, gpu, .. } in nodes.iter().filter(|node| node.gpu > 0) {
        let device = |index| json!({"name": format!("gpu-{index}"), "allowMultipleAllocations": true, "capacity": {"share": {"value": "1"}}});
        let sized = node(name).cpu(format!("{cpu_milli}m")).memory(format!("{memory_mib}Mi")).resource("pods", 1001);
        objects.extend([sized.into(), slice(name, (0..*gpu).map(device))]);
    }
    for pod in pods.iter().filter(|pod| pod.gpu > 0) {
        let asked =
            asking(json!({"count": pod.gpu, "capacity": {"requests": {"share": format!("{}m", pod.gpu_milli)}}}));
        objects.push(claim_template(&pod.template(), &asked));
    }
    objects.into_iter().collect()
}

/// The percentage of the GPUs that is allocated once each pod has been offered, in order. One that does not fit is deleted.
fn allocated(profile: &Value, cluster: &Records, capacity: u64, list: &[Row], seed: u64) -> f64 {
    let (mut pods, mut dice) = (Vec::from_iter(list), StdRng::seed_from_u64(seed));
    pods.shuffle(&mut dice);
    let mut offered: u64 = pods.iter().map(|pod| pod.gpu * pod.gpu_milli).sum();
    while let Some(copy) = list.choose(&mut dice).filter(|copy| 100 * (offered + copy.gpu_milli) <= LOAD * capacity) {
        offered += copy.gpu * copy.gpu_milli;
        pods.push(copy);
    }
    let (mut engine, mut placed) = (Harness::new(&unthrottled(std::slice::from_ref(profile))), 0);
    engine.feed(cluster.clone());
    for (index, row) in pods.into_iter().enumerate() {
        let it = pod(&format!("p{seed}-{index}")).scheduler(text(&profile["schedulerName"]));
        let it = it.cpu(format!("{}m", row.cpu_milli)).memory(format!("{}Mi", row.memory_mib));
        let record = Records::from_iter([stored(if row.gpu > 0 { it.claim_template(&row.template()) } else { it })]);
        if engine.offer(record.clone()) == 1 {
            placed += row.gpu * row.gpu_milli;
        } else {
            engine.remove(&record);
        }
    }
    100.0 * placed as f64 / capacity as f64
}

/// The pods left pending of the whole trace with whole GPUs, and their price: 1 for a CPU or 8 GiB, and 32 for a GPU.
fn pending(profile: &str, files: &[std::path::PathBuf; 2], list: &[Row]) -> Result<(usize, f64)> {
    let mut command = berth(["simulate", "-o", "json", "--profile", profile]);
    files.iter().for_each(|file| _ = command.arg("-f").arg(file));
    let run: Value = serde_json::from_str(&Output::of(&mut command).success())?;
    let names = std::collections::BTreeSet::from_iter(
        items(&run["pending"]).iter().filter_map(|it| text(&it["pod"]).rsplit('/').next()),
    );
    let price = |pod: &Row| pod.cpu_milli as f64 / 1000.0 + pod.memory_mib as f64 / 8192.0 + pod.gpu as f64 * 32.0;
    Ok((names.len(), list.iter().filter(|pod| names.contains(&*pod.name)).map(price).sum()))
}

fn main() -> Result<()> {
    let folder = std::env::args().skip(1).find(|arg| arg != "--bench").context("name the folder of the trace")?;
    let files =
        ["node_list_all_node", "pod_list_default"].map(|name| Path::new(&folder).join(format!("openb_{name}.csv")));
    let read = |path: &Path| {
        let rows = csv::Reader::from_path(path).and_then(|mut file| file.deserialize().collect());
        rows.with_context(|| path.display().to_string())
    };
    let [nodes, pods]: [Vec<Row>; 2] = [read(&files[0])?, read(&files[1])?];
    for profile in [PACK, SPREAD] {
        let (count, price) = pending(profile, &files, &pods)?;
        println!("{profile}: with whole GPUs, {count} pods are left pending, at a price of {price:.0}");
    }
    let (cluster, capacity) = (cluster(&nodes, &pods), nodes.iter().map(|node| 1000 * node.gpu).sum());
    for profile in [packing(PACK), spreading(SPREAD)] {
        let each = Vec::from_iter(SEEDS.map(|seed| allocated(&profile, &cluster, capacity, &pods, seed)));
        let (least, most) = each.iter().fold((f64::MAX, 0.0_f64), |(least, most), it| (least.min(*it), most.max(*it)));
        let mean = each.iter().sum::<f64>() / each.len() as f64;
        println!(
            "{}: with shares, {mean:.2}% of the GPUs are allocated ({least:.2} to {most:.2})",
            text(&profile["schedulerName"])
        );
    }
    Ok(())
}
