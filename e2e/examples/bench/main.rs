//! Puts workloads to berth, to kube-scheduler and to a control. `hack/bench` builds and runs this.

mod control;
mod legal;
mod measure;
mod report;
mod workload;

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use berth_e2e::repository;
use clap::{Parser, ValueEnum};

use measure::Contender;
use workload::Workload;

/// Measures berth and kube-scheduler in turn, each on a fresh control plane
#[derive(Parser)]
#[command(name = "hack/bench", bin_name = "hack/bench")]
struct Args {
    /// Names from e2e/workloads, or files like them [default: all]
    workloads: Vec<PathBuf>,

    /// The contenders to run [default: all]
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    only: Vec<Contender>,

    /// Multiplies the numbers of nodes and pods
    #[arg(long, default_value_t = 1.0)]
    scale: f64,

    /// Also write the figures to this file, after each run
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

fn workloads(args: &Args) -> Result<Vec<Workload>> {
    let folder = repository().join("e2e/workloads");
    let find = |path: &PathBuf| if path.is_file() { path.clone() } else { folder.join(path).with_extension("yaml") };
    let mut paths: Vec<_> = args.workloads.iter().map(find).collect();
    if paths.is_empty() {
        paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
        paths.sort();
    }
    paths.iter().map(|path| Workload::read(path, args.scale)).collect()
}

fn main() -> Result<()> {
    let args = Args::parse();
    ensure!(args.scale > 0.0 && args.scale <= 10.0, "--scale must be above 0 and at most 10");
    let contenders = if args.only.is_empty() { Contender::value_variants() } else { &args.only };
    let mut results = BTreeMap::<_, BTreeMap<_, _>>::new();
    for workload in workloads(&args)? {
        println!("\n{}", report::heading(&workload.name));
        for &contender in contenders {
            // Binds alone are no ceiling for a scheduler that also has to evict.
            if contender == Contender::Control && workload.preempts() {
                continue;
            }
            let figures = measure::run(&workload, contender).context(contender.name())?;
            println!("{}", figures.row(contender.name()));
            results.entry(workload.name.clone()).or_default().insert(contender.name(), figures);
            if let Some(path) = &args.json {
                std::fs::write(path, serde_json::to_string_pretty(&results)?).context(path.display().to_string())?;
            }
        }
        let figures = |name| results.get(&workload.name)?.get(name);
        for name in [Contender::KubeScheduler, Contender::Control].map(Contender::name) {
            if let Some((berth, peer)) = figures(Contender::Berth.name()).zip(figures(name)) {
                println!("{}", berth.ratios(&format!("berth / {name}"), peer));
            }
        }
    }
    Ok(())
}

#[test]
fn every_workload_reads() {
    assert!(workloads(&Args::parse_from(["bench"])).unwrap().len() >= 9);
}
