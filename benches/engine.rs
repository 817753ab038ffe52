//! `cargo bench [-- WORKLOAD...]`: the engine alone, on the workloads of `hack/bench`.

#[path = "cluster/alone.rs"]
mod alone;

use berth_e2e::workload::Workload;

fn main() -> anyhow::Result<()> {
    let names: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").map(Into::into).collect();
    println!("{:12}  {:>9}  {:>11}", "workload", "µs/pod", "decisions/s");
    for workload in Workload::find(&names, 1.0)? {
        let seconds = alone::time_per_pod(&workload).as_secs_f64();
        println!("{:12}  {:9.1}  {:11.0}", workload.name, seconds * 1e6, 1.0 / seconds);
    }
    Ok(())
}
