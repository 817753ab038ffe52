//! Puts Alibaba's "openb" GPU cluster trace to berth and to kube-scheduler. `hack/openb` builds and runs this.

mod measure;
#[path = "../../../src/sim/load/trace.rs"]
mod trace;

use std::io::stdin;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use berth_e2e::Cluster;
use clap::Parser;
use serde_json::Value;

use measure::{Report, Scheduler};

const NODES: &str = "openb_node_list_all_node.csv";
const PODS: &str = "openb_pod_list_default.csv";

/// Loads Alibaba's "openb" GPU cluster trace into a throwaway control plane, and measures schedulers on it
///
/// Each scheduler gets a fresh control plane, with every pod already waiting. The run fails if a node ends up
/// overcommitted, or a pod is left pending with no reason.
#[derive(Parser)]
#[command(name = "hack/openb", bin_name = "hack/openb")]
struct Args {
    /// The folder cluster-trace-gpu-v2023/csv of github.com/alibaba/clusterdata
    dir: PathBuf,

    /// Another of the trace's pod lists: a path, or a name in DIR
    #[arg(long, value_name = "FILE")]
    pods: Option<PathBuf>,

    /// The schedulers to measure [default: all]
    #[arg(long, value_delimiter = ',', value_name = "NAME")]
    scheduler: Vec<Scheduler>,

    /// Only load the trace, with its pods waiting for this scheduler, and keep the cluster up until Ctrl-C
    #[arg(long, value_name = "SCHEDULER_NAME", conflicts_with = "scheduler")]
    load_only: Option<String>,
}

struct Trace {
    nodes: Vec<Value>,
    pods: Vec<Value>,
}

fn objects(path: &Path) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    let mut read = || {
        trace::read(
            &std::fs::read_to_string(path)?,
            trace::GpuShares::RoundedUp,
            |trace::TraceObject { object, .. }, _| {
                objects.push(object);
                Ok(())
            },
        )
    };
    read().with_context(|| path.display().to_string())?;
    Ok(objects)
}

fn main() -> ExitCode {
    match run(Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: Args) -> Result<()> {
    let pods = match args.pods {
        Some(path) if path.exists() => path,
        name => args.dir.join(name.unwrap_or_else(|| PODS.into())),
    };
    let trace = Trace { nodes: objects(&args.dir.join(NODES))?, pods: objects(&pods)? };
    println!("{} nodes, {} pods", trace.nodes.len(), trace.pods.len());
    if let Some(scheduler_name) = args.load_only {
        load_only(&trace, &scheduler_name);
        Ok(())
    } else if args.scheduler.is_empty() {
        compare(&trace, clap::ValueEnum::value_variants())
    } else {
        compare(&trace, &args.scheduler)
    }
}

fn load_only(trace: &Trace, scheduler_name: &str) {
    let cluster = Cluster::start();
    measure::load(&cluster, trace, scheduler_name);
    println!("\nexport KUBECONFIG={}", cluster.kubeconfig().display());
    eprintln!("The cluster is up until Ctrl-C, or the end of standard input.");
    stdin().lines().map_while(Result::ok).for_each(drop);
}

fn compare(trace: &Trace, schedulers: &[Scheduler]) -> Result<()> {
    println!("\n{}", Report::HEADING);
    let mut faults = 0;
    for &scheduler in schedulers {
        let report = measure::run(trace, scheduler);
        println!("{report}");
        for fault in report.faults.iter().take(10) {
            eprintln!("  {fault}");
        }
        faults += report.faults.len();
    }
    ensure!(faults == 0, "{faults} overcommits or pods pending with no reason");
    println!("\nNo node is overcommitted, and every pending pod says why.");
    Ok(())
}
