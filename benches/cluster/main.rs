//! Puts workloads to berth, to kube-scheduler and to a control. `hack/bench` builds and runs this.

mod alone;
mod control;
mod measure;
mod report;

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

    /// Also write the figures to this file, after each run
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

fn main() -> Result<()> {
    std::env::var_os("BENCH_FOLDER").map(std::env::set_current_dir).transpose()?;
    let args = Args::parse_from(std::env::args_os().filter(|arg| arg != "--bench"));
    ensure!(args.scale > 0.0 && args.scale <= 10.0, "--scale must be above 0 and at most 10");
    let contenders = if args.only.is_empty() { Contender::value_variants() } else { &args.only };
    let mut results = BTreeMap::<_, BTreeMap<_, _>>::new();
    for workload in Workload::find(&args.workloads, args.scale)? {
        println!("\n{}", report::heading(&workload.name));
        let objects = LazyCell::new(|| measure::prepare(&workload));
        for &contender in contenders.iter().filter(|contender| contender.suits(&workload)) {
            let figures = measure::run(&workload, &objects, contender).context(contender.name())?;
            println!("{}", figures.row(contender.name()));
            results.entry(workload.name.clone()).or_default().insert(contender.name(), figures);
            if let Some(path) = &args.json {
                std::fs::write(path, serde_json::to_string_pretty(&results)?).context(path.display().to_string())?;
            }
        }
        let figures = |name| results.get(&workload.name)?.get(name);
        let (berth, upstream) = (Contender::Berth, Contender::KubeScheduler);
        let hooked = [Contender::UrlHook, Contender::CommandHook].map(|hooked| [hooked, berth]);
        for pair in
            [[berth, upstream], [berth, Contender::Control], [Contender::Engine, upstream]].into_iter().chain(hooked)
        {
            let names = pair.map(Contender::name);
            if let [Some(own), Some(peer)] = names.map(figures) {
                println!("{}", own.ratios(&names.join(" / "), peer));
            }
        }
    }
    Ok(())
}
