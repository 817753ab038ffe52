//! `cargo bench --bench scale`: `berth simulate` on the workload `basic`, with 30 pods to place on each node, at
//! 5,000 nodes and at 50,000.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use berth_e2e::workload::Workload;
use berth_e2e::{Usage, berth};

const PODS_PER_NODE: usize = 30;

/// Microseconds and bytes of peak RSS, for each pod.
fn measure(nodes: usize) -> Result<[f64; 2]> {
    let mut workload = Workload::find(&["basic".into()], 1.0)?.remove(0);
    (workload.nodes, workload.running.count, workload.backlog.count) = (nodes, 0, nodes * PODS_PER_NODE);
    let folder = tempfile::tempdir()?;
    let [dump, config] = ["dump.json", "config.json"].map(|name| folder.path().join(name));
    std::fs::write(&config, workload.config(None).to_string())?;
    let mut file = BufWriter::new(File::create(&dump)?);
    workload.setting().chain(workload.waiting()).try_for_each(|object| writeln!(file, "{object}"))?;
    file.flush()?;

    let mut command = berth(["simulate", "--fail-on-pending", "-f"]);
    let (start, mut peak) = (Instant::now(), 0);
    let mut child = command.arg(dump).arg("--config").arg(config).stdout(Stdio::null()).spawn()?;
    while let Some(usage) = Usage::of(child.id()) {
        peak = usage.peak_rss_bytes;
        std::thread::sleep(Duration::from_millis(5));
    }
    ensure!(child.wait()?.success(), "berth simulate failed, or left a pod pending");
    let (seconds, pods) = (start.elapsed().as_secs_f64(), workload.backlog.count);
    let each = [seconds * 1e6, peak as f64].map(|total| total / pods as f64);
    println!("{nodes:6}  {pods:7}  {seconds:7.1}  {:8}  {:6.1}  {:9.0}", peak >> 20, each[0], each[1]);
    Ok(each)
}

fn main() -> Result<()> {
    println!(" nodes     pods  seconds  peak MiB  µs/pod  bytes/pod");
    let (small, large) = (measure(5_000)?, measure(50_000)?);
    println!("{:34}  {:6.2}  {:9.2}", "large / small", large[0] / small[0], large[1] / small[1]);
    Ok(())
}
