//! Checks that what worked with release 0.1.0 still works, through the binary and the public API only.
//!
//! `hack/record-release` recorded the fixtures from a build of that release. Never edit them to make a test pass.
//! The checks that need an API server are in `e2e/tests/e2e/compatibility.rs`.

mod commands;
mod crds;
mod library;

use std::process::Command;

use berth_e2e::{Output, release};

/// Runs berth in the folder of the fixtures, with no cluster in reach.
fn berth<'a>(args: impl IntoIterator<Item = &'a str>) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_berth"));
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("KUBECONFIG", "/dev/null");
    Output::of(command.args(args).current_dir(release::path("")))
}
