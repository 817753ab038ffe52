//! Kubernetes' own scheduler and controllers. None of them serves a port or takes a lease.

use std::path::Path;

use serde_json::{Value, json};

use crate::{Cluster, Process, merge};

const QUIET: [&str; 2] = ["--secure-port=0", "--leader-elect=false"];

/// Starts kube-scheduler without waiting for it.
pub fn scheduler(cluster: &Cluster, kubeconfig: &Path, config: &Value, flags: &[&str]) -> Process {
    // With a config file, kube-scheduler ignores its --kubeconfig flag.
    let mut config = config.clone();
    merge(&mut config, json!({"clientConnection": {"kubeconfig": kubeconfig}}));
    let file = cluster.write("kube-scheduler.json", config.to_string());
    let mut command = cluster.tool("kube-scheduler");
    command.args(QUIET).args(flags).arg("--config").arg(file);
    // It would wait for ever to list resource claims.
    if !cluster.is_at_least(34) {
        command.arg("--feature-gates=DynamicResourceAllocation=false");
    }
    Process::spawn_client("kube-scheduler", &mut command, cluster)
}

/// Starts kube-controller-manager with only these controllers, such as `deployment,replicaset`.
pub fn controllers(cluster: &Cluster, names: &str) -> Process {
    let mut command = cluster.tool("kube-controller-manager");
    command.args(QUIET).args(["--controllers", names]);
    command.args(["--kube-api-qps=1000", "--kube-api-burst=1000"]);
    command.arg("--kubeconfig").arg(cluster.kubeconfig());
    Process::spawn_client("kube-controller-manager", &mut command, cluster)
}
