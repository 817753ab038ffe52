//! Puts the engine's questions to scoring hooks, on a thread of their own: starting a process blocks.

mod command;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use http::uri::PathAndQuery;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::watch,
};

use super::{peers::Peers, signals::Signals};
use crate::{
    config::Target,
    engine::{Question, Reply},
    wire::hook as protocol,
};

const MAX_REPLY_BYTES: usize = 4 << 20;

/// Dropping it ends every call, and the processes that those started. That may not be done in async code.
pub(super) struct HookThread(Option<Runtime>);

impl HookThread {
    pub fn start() -> std::io::Result<(Self, Hooks)> {
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("hooks").enable_all().build()?;
        let hooks = Hooks { thread: runtime.handle().clone(), peers: Peers::default() };
        Ok((Self(Some(runtime)), hooks))
    }
}

/// For a command that waits for each answer. A signal ends the hook's processes, which the terminal's does not reach.
pub(crate) fn blocking() -> Result<impl Fn(&Question) -> Reply> {
    let ((thread, hooks), (interrupt, interrupted)) = (HookThread::start()?, watch::channel(()));
    let mut signals = hooks.thread.block_on(async { Signals::listen() })?;
    hooks.thread.spawn(async move {
        signals.next().await;
        interrupt.send_replace(());
        tokio::time::sleep(Duration::from_millis(200)).await;
        std::process::exit(130);
    });
    Ok(move |question: &Question| {
        let (_thread, mut interrupted) = (&thread, interrupted.clone());
        hooks.thread.block_on(async {
            tokio::select! {
                biased;
                _ = interrupted.changed() => std::future::pending().await,
                reply = hooks.answer(question) => reply,
            }
        })
    })
}

impl Drop for HookThread {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|runtime| runtime.shutdown_timeout(Duration::from_secs(1)));
    }
}

#[derive(Clone)]
pub(super) struct Hooks {
    pub thread: Handle,
    pub peers: Peers,
}

impl Hooks {
    /// It has to run on `thread`.
    pub async fn answer(&self, question: &Question) -> Reply {
        let timeout = question.hook.timeout;
        match tokio::time::timeout(timeout, self.scores(question)).await {
            Ok(Ok(scores)) => Reply::Scored(scores),
            Ok(Err(error)) => Reply::Failed { code: None, message: format!("{:.1024}", format!("{error:#}")) },
            // The code tells an engine on a virtual clock that the time has passed.
            Err(_) => Reply::Failed { code: Some(408), message: format!("no answer within {timeout:?}") },
        }
    }

    async fn scores(&self, Question { hook, pod, nodes, .. }: &Question) -> Result<Vec<f64>> {
        match &hook.target {
            Target::Command(words) => {
                let score = |index: usize| async move {
                    let output = command::run(words, [pod.to_string(), nodes[index].to_string()]).await?;
                    anyhow::Ok((index, protocol::printed(&output)?))
                };
                let scores = stream::iter(0..nodes.len()).map(score).buffer_unordered(hook.concurrency);
                Ok(scores.try_collect::<BTreeMap<_, _>>().await?.into_values().collect())
            }
            Target::Url(url, tls) => {
                let server = format!(
                    "{}://{}",
                    url.scheme_str().unwrap_or_default(),
                    url.authority().map_or("", |host| host.as_str())
                );
                let path =
                    format!("/{}", url.path_and_query().map_or("", PathAndQuery::as_str).trim_start_matches('/'));
                let reply =
                    self.peers.post((server, (**tls).clone()), &path, protocol::request(pod, nodes), MAX_REPLY_BYTES);
                protocol::reply(&reply.await?, nodes)
            }
        }
    }
}
