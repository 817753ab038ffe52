//! Calls scoring hooks for the engine. They have their own thread, because starting a process blocks.

mod command;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use http::uri::PathAndQuery;
use tokio::{
    runtime::{Builder, Handle, Runtime},
    sync::watch,
};

use super::{http_clients::HttpClients, signals::Signals};
use crate::{
    config::Target,
    engine::{Question, Reply},
    wire::hook as protocol,
};

const MAX_REPLY_BYTES: usize = 4 << 20;

/// Dropping it cancels every call and kills their processes. It must not be dropped in async code.
pub(super) struct HookThread(Option<Runtime>);

impl HookThread {
    pub fn start() -> std::io::Result<(Self, HookClient)> {
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("hooks").enable_all().build()?;
        let hooks = HookClient { thread: runtime.handle().clone(), http_clients: HttpClients::default() };
        Ok((Self(Some(runtime)), hooks))
    }
}

/// A blocking caller for `simulate` and `explain`. Ctrl-C does not reach a hook's process group, so this ends it on a
/// signal.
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
pub(super) struct HookClient {
    pub thread: Handle,
    pub http_clients: HttpClients,
}

impl HookClient {
    /// It has to run on `thread`.
    pub async fn answer(&self, question: &Question) -> Reply {
        let timeout = question.hook.timeout;
        match tokio::time::timeout(timeout, self.scores(question)).await {
            Ok(Ok(scores)) => Reply::Scored(scores),
            Ok(Err(error)) => Reply::Failed { code: None, message: format!("{:.1024}", format!("{error:#}")) },
            // The status code tells an engine on a virtual clock that the timeout has passed.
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
                let reply = self.http_clients.post(
                    (server, (**tls).clone()),
                    &path,
                    protocol::request(pod, nodes),
                    MAX_REPLY_BYTES,
                );
                protocol::reply(&reply.await?, nodes)
            }
        }
    }
}
