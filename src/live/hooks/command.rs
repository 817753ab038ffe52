//! Runs a hook's program once, in its own process group, which is killed when the program ends.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};
use tokio::{
    io::{AsyncRead, AsyncReadExt, copy, sink},
    process::{Child, Command},
    runtime::Handle,
};

const MAX_OUTPUT_BYTES: usize = 256;

/// All its processes are killed when it is dropped.
struct ProcessGroup {
    id: Pid,
    leader: Option<Child>,
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        _ = kill_process_group(self.id, Signal::KILL);
        let (id, leader) = (self.id, self.leader.take());
        let reap = async move {
            if let Some(mut leader) = leader {
                _ = leader.start_kill();
                _ = leader.wait().await;
            }
            // As a container's first process, berth inherits the group's orphans. Otherwise the first wait fails.
            for _ in 0..1000 {
                match waitpgid(id, WaitOptions::NOHANG) {
                    Ok(Some(_)) => {}
                    Ok(None) => tokio::time::sleep(Duration::from_millis(5)).await,
                    Err(_) => return,
                }
            }
        };
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(reap);
        }
    }
}

/// Reads at most one byte past the limit, so that the caller can tell when the output is too long.
async fn head(pipe: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.take(MAX_OUTPUT_BYTES as u64 + 1).read_to_end(&mut bytes).await?;
    Ok(bytes)
}

/// What the program printed.
pub(super) async fn run(words: &[String], subjects: [String; 2]) -> Result<Vec<u8>> {
    let (program, arguments) = words.split_first().context("there is no program")?;
    let mut command = Command::new(program);
    command.args(arguments).args(subjects).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.process_group(0).spawn().with_context(|| format!("cannot run {program}"))?;
    let (mut stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).context("it has no pipes")?;
    let id = child.id().and_then(|id| Pid::from_raw(id as i32)).context("it has no process id")?;
    let mut group = ProcessGroup { id, leader: Some(child) };

    let output = async {
        let output = head(&mut stdout).await?;
        ensure!(output.len() <= MAX_OUTPUT_BYTES, "it printed more than {MAX_OUTPUT_BYTES} bytes");
        Ok(output)
    };
    let complaint = async {
        let complaint = head(&mut stderr).await?;
        copy(&mut stderr, &mut sink()).await?;
        Ok(complaint)
    };
    let status = async move {
        let status = group.leader.as_mut().context("it has ended")?.wait().await?;
        // Child processes that are still running would keep the pipes open.
        drop(group);
        Ok(status)
    };
    let (output, complaint, status) = tokio::try_join!(output, complaint, status)?;
    ensure!(status.success(), "it ended with {status}, and said {:?}", String::from_utf8_lossy(&complaint).trim());
    Ok(output)
}
