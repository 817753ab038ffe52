//! `cargo bench --bench page`: the page in Chromium, at 5,000 nodes and 150,000 pods, as a report and live.
//!
//! It needs `KUBEBUILDER_ASSETS`, as `hack/tools` prints it.

#[path = "cluster/spread.rs"]
mod spread;

use std::time::{Duration, Instant};

use anyhow::Result;
use berth_e2e::browser::Browser;
use berth_e2e::workload::{Workload, node_name};
use berth_e2e::{Berth, Cluster, Output, berth};

use spread::Spread;

const RUNS: usize = 5;
const WATCHED_FOR: Duration = Duration::from_secs(40);
const PAINTED: &str = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))";

/// The milliseconds from the start of navigation, or from an edit of the search field, until the result is painted.
fn time(browser: &mut Browser, title: &str, url: &str) {
    let mut figures: [Vec<f64>; 3] = Default::default();
    for run in 0..RUNS {
        // berth gives an answer again for a while, so each run has other words.
        let words = [&"default/old"[run..], &node_name(4000 + run)].map(String::from);
        browser.open(url);
        figures[0].extend(browser.evaluate(&format!("(await {PAINTED}, performance.now())")).as_f64());
        std::thread::sleep(Duration::from_secs(1));
        for (figure, words) in figures[1..].iter_mut().zip(words) {
            let script = format!(
                "((window.began = performance.now()), (byId('find').value = '{words}'), await search(), await {PAINTED}, performance.now() - began)"
            );
            figure.extend(browser.evaluate(&script).as_f64());
        }
    }
    let [open, wide, narrow] = figures.map(|all| Spread::of(all).expect("a run"));
    println!(
        "{title}: opens in {open:.0} ms; a search for all pods takes {wide:.0} ms, and one for a node {narrow:.0} ms"
    );
}

fn percent_of_a_core(berth: &Berth) -> f64 {
    let (before, start) = (berth.usage().cpu, Instant::now());
    std::thread::sleep(WATCHED_FOR);
    100.0 * berth.usage().cpu.saturating_sub(before).as_secs_f64() / start.elapsed().as_secs_f64()
}

fn main() -> Result<()> {
    let mut workload = Workload::find(&["basic".into()], 1.0)?.remove(0);
    (workload.running.count, workload.backlog.count) = (150_000, 0);
    let (folder, mut browser) = (tempfile::tempdir()?, Browser::start());
    let [dump, page] = ["dump.json", "page.html"].map(|name| folder.path().join(name));
    workload.write_dump(&dump)?;
    Output::of(berth(["simulate", "--repack", "--profile", "berth-pack", "-f"]).arg(&dump).arg("--report").arg(&page))
        .success();
    let title = format!("A report of two panels, {} MB", page.metadata()?.len() / 1_000_000);
    time(&mut browser, &title, &format!("file://{}", page.display()));

    let cluster = Cluster::start();
    workload.load(&cluster, 0);
    let berth = cluster.berth().config(&workload.config(None)).args(["--ui", "127.0.0.1:0"]).start();
    let url = format!("http://{}/", berth.address("serving the picture"));
    println!("berth with no page open: {:.2}% of a core", percent_of_a_core(&berth));
    time(&mut browser, "Live", &url);
    for view in [
        "overview".into(),
        format!("node&name={}", node_name(1)),
        "pod&name=default/old-000001".into(),
        "search&q=old".into(),
    ] {
        browser.open(&format!("{url}#view={view}"));
        println!("berth with {view} open: {:.2}% of a core", percent_of_a_core(&berth));
    }
    Ok(())
}
