//! Puts workloads to berth, to kube-scheduler and to a control. `hack/bench` builds and runs this.

mod alone;
mod control;
mod growth;
mod measure;
mod report;
mod simulate;
mod spread;

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use berth_e2e::workload::Workload;
use clap::{Parser, ValueEnum};

use measure::Contender;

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

    /// How often each contender runs each workload. They take turns
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,

    /// Simulate each workload at 500 nodes and at 5,000, and compare its growth with that of plain pods
    #[arg(long, conflicts_with_all = ["only", "json"])]
    growth: bool,

    /// Also write the figures to this file, after each run
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

fn main() -> Result<()> {
    std::env::var_os("BENCH_FOLDER").map(std::env::set_current_dir).transpose()?;
    let args = Args::parse_from(std::env::args_os().filter(|arg| arg != "--bench"));
    ensure!(args.scale > 0.0 && args.scale <= 10.0, "--scale must be above 0 and at most 10");
    if args.growth {
        return growth::run(&args.workloads, args.runs.into(), args.scale);
    }
    let contenders = if args.only.is_empty() { Contender::value_variants() } else { &args.only };
    let mut results = serde_json::json!({});
    for workload in Workload::find(&args.workloads, args.scale)? {
        println!("\n{}", report::heading(&workload.name));
        let (objects, mut runs) = (LazyCell::new(|| measure::prepare(&workload)), BTreeMap::<_, Vec<_>>::new());
        for &contender in (0..args.runs).flat_map(|_| contenders).filter(|contender| contender.suits(&workload)) {
            let figures = measure::run(&workload, &objects, contender).context(contender.name())?;
            println!("{}", figures.row(contender.name()));
            let own = runs.entry(contender.name()).or_default();
            own.push(figures);
            results[&workload.name][contender.name()] = report::to_json(own);
            if let Some(path) = &args.json {
                std::fs::write(path, format!("{results:#}")).context(path.display().to_string())?;
            }
        }
        for (name, runs) in runs.iter().filter(|_| args.runs > 1) {
            println!("{}", report::summary(name, runs));
        }
        let (berth, upstream) = (Contender::Berth, Contender::KubeScheduler);
        let hooked = [Contender::UrlHook, Contender::CommandHook].map(|hooked| [hooked, berth]);
        for pair in
            [[berth, upstream], [berth, Contender::Control], [Contender::Engine, upstream]].into_iter().chain(hooked)
        {
            let names = pair.map(Contender::name);
            if let [Some(own), Some(peer)] = names.map(|name| runs.get(name)) {
                println!("{}", report::ratios(&names.join(" / "), own, peer));
            }
        }
    }
    Ok(())
}
