//! What berth's memory does not depend on.

use berth_e2e::{Cluster, in_parallel, node, pod};
use serde_json::json;

#[test]
fn env_and_finished_pods_take_no_memory_even_during_the_first_list() {
    const PODS: usize = 800;
    let peak_mib = |kilobytes, finished| {
        let cluster = Cluster::start();
        cluster.create(node("a"));
        in_parallel(4, PODS + finished, |index| {
            let created = cluster.create(pod(&format!("p{index}")).env_kilobytes(kilobytes).on("elsewhere"));
            if index >= PODS {
                cluster.patch_status(created, &json!({"phase": "Succeeded"}));
            }
        });
        let berth = cluster.berth().start();
        cluster.place(pod("web"));
        berth.await_metric(r#"scheduler_cache_size{type="pods"}"#, PODS as u64 + 1);
        berth.usage().peak_rss_bytes >> 20
    };
    // The running pods alone have 15 MiB of env.
    let (lean, fat) = (peak_mib(0, 0), peak_mib(20, PODS / 4));
    assert!(fat < lean + 6, "{fat} MiB against {lean}");
}
