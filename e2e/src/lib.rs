//! A harness for testing the `berth` binary from outside, against a real control plane.
//!
//! Calls block, and panic when they fail, so that a test is only its scenario. Objects are plain JSON: one suite then
//! serves every Kubernetes version.
//!
//! | Variable | Meaning |
//! |---|---|
//! | `KUBEBUILDER_ASSETS` | The folder with etcd, the Kubernetes programs and helm. `hack/tools test` prints one |
//! | `BERTH_BIN` | The binary under test. By default, the `berth` that cargo last built with the same profile |
//! | `GOGC` | Passed on to etcd and the Kubernetes programs. A high value saves CPU time and costs memory |

mod api;
mod berth;
pub mod browser;
mod cluster;
pub mod config;
mod control_plane;
pub mod devices;
pub mod extender;
pub mod guide;
pub mod kubelets;
mod objects;
pub mod operators;
mod overcommit;
mod pods;
mod process;
pub mod proxy;
pub mod random;
pub mod realistic;
pub mod release;
pub mod services;
pub mod tenancy;
pub mod training;
pub mod turnover;
pub mod upstream;
mod violations;
mod wait;
pub mod workload;

pub use api::{Api, Refusal, in_parallel};
pub use berth::{Berth, berth, example, validate};
pub use cluster::{Cluster, Saved, repository};
pub use objects::{Node, Pod, budget, items, merge, namespace, node, object, pod, storage, text};
pub use overcommit::overcommits;
pub use pods::{Outcome, Waiting};
pub use process::{Output, Process, Signal, Usage};
pub use violations::violations;
pub use wait::{eventually, promptly};

use std::sync::LazyLock;
use tokio::runtime::{Builder, Runtime};

/// Carries the API clients' connections and the proxies of every test in the process.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().enable_all().build();
    runtime.expect("starting the async runtime")
});
