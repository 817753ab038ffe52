//! Talks to extenders over HTTP.

use std::sync::Arc;

use anyhow::anyhow;
use foldhash::HashMap;
use futures::future::join_all;
use prometheus::IntCounterVec;
use tokio::task::spawn_blocking;
use tracing::warn;

use super::http_clients::HttpClients;
use crate::{
    config::Extender,
    engine::{Call, Proposal, Reply},
    model::{Pod, RawObject, Sym},
    placement::Advice,
    wire::extender as protocol,
};

/// A reply may echo its request, so its size limit is twice that of the request plus this.
const REPLY_ALLOWANCE: usize = 4 << 20;

/// This is far above any sum of plugin scores, and too small to make such a sum overflow.
const MAX_POINTS: i64 = 1 << 40;

/// Clones share their connections.
#[derive(Clone)]
pub(super) struct Extenders {
    pub http_clients: HttpClients,
    errors: IntCounterVec,
}

impl Extenders {
    pub fn new(errors: IntCounterVec) -> Self {
        Self { http_clients: HttpClients::default(), errors }
    }

    pub async fn answer(&self, call: &Call) -> Reply {
        let result = match call {
            Call::Consult { pod, extenders, nodes } => self.filter_and_prioritize(pod, extenders, nodes.clone()).await,
            Call::Vet { pod, extenders, plans } => self.review_preemption(pod, extenders, plans.clone()).await,
            Call::Bind { pod, node, via: Some(extender), .. } => self.bind(pod, node.clone(), extender).await,
            _ => Err("this call is for the API server".into()),
        };
        result.unwrap_or_else(|message| Reply::Failed { code: None, message })
    }

    /// Makes one call. The messages can be large, so they are encoded and decoded on another thread.
    async fn call<S: Send + Sync + 'static, T: Send + 'static>(
        &self,
        (extender, what, verb): (&Arc<Extender>, &str, &str),
        subject: S,
        write: fn(&Extender, &S) -> Result<Vec<u8>, String>,
        read: fn(&Extender, &S, &[u8]) -> Result<T, String>,
    ) -> Result<T, String> {
        let writing = Arc::new((extender.clone(), subject));
        let reading = writing.clone();
        let call = async {
            let request = spawn_blocking(move || write(&writing.0, &writing.1)).await?.map_err(anyhow::Error::msg)?;
            let (address, limit) =
                ((extender.url_prefix.clone(), extender.tls.clone()), 2 * request.len() + REPLY_ALLOWANCE);
            let reply = tokio::time::timeout(
                extender.timeout,
                self.http_clients.post(address, &format!("/{verb}"), request, limit),
            )
            .await;
            let reply = reply.map_err(|_| anyhow!("no answer within {:?}", extender.timeout))??;
            spawn_blocking(move || read(&reading.0, &reading.1, &reply)).await?.map_err(anyhow::Error::msg)
        };
        call.await.map_err(|error: anyhow::Error| {
            self.errors.with_label_values(&[what]).inc();
            let message = format!("{what} call to {extender}: {error:#}");
            message[..message.floor_char_boundary(1024)].into()
        })
    }

    /// The nodes that the extender rejects, with the reasons.
    async fn filter(
        &self,
        pod: &Arc<Pod>,
        extender: &Arc<Extender>,
        nodes: &[(Sym, RawObject)],
    ) -> Result<HashMap<Sym, Sym>, String> {
        let Some(verb) = extender.filter.as_ref().filter(|_| !nodes.is_empty()) else { return Ok(HashMap::default()) };
        let failed = self.call(
            (extender, "filter", verb),
            (pod.clone(), nodes.to_vec()),
            |extender, (pod, nodes)| protocol::nodes_request(extender, pod, nodes),
            |extender, (_, nodes), reply| protocol::filter_reply(extender, reply, nodes),
        );
        Ok(ignore_if_allowed(extender.ignorable, pod, failed.await)?.unwrap_or_default())
    }

    async fn filter_and_prioritize(
        &self,
        pod: &Arc<Pod>,
        extenders: &[Arc<Extender>],
        mut nodes: Vec<(Sym, RawObject)>,
    ) -> Result<Reply, String> {
        let mut advice = Advice::default();
        for extender in extenders {
            let failed = self.filter(pod, extender, &nodes).await?;
            nodes.retain(|(name, _)| !failed.contains_key(name));
            advice.failed.extend(failed);
        }
        let scorers = extenders.iter().filter(|_| nodes.len() > 1).filter_map(|extender| {
            Some(self.call(
                (extender, "prioritize", extender.prioritize.as_ref()?),
                (pod.clone(), nodes.clone()),
                |extender, (pod, nodes)| protocol::nodes_request(extender, pod, nodes),
                |extender, _, reply| protocol::prioritize_reply(extender, reply),
            ))
        });
        let mut totals = HashMap::<Sym, i64>::default();
        for scores in join_all(scorers.collect::<Vec<_>>()).await {
            for (node, points) in ignore_if_allowed(true, pod, scores)?.into_iter().flatten() {
                let total = totals.entry(node).or_default();
                *total = total.saturating_add(points).clamp(-MAX_POINTS, MAX_POINTS);
            }
        }
        advice.passed =
            nodes.into_iter().map(|(name, _)| (name.clone(), totals.get(&name).copied().unwrap_or(0))).collect();
        Ok(Reply::Advised(advice))
    }

    async fn review_preemption(
        &self,
        pod: &Arc<Pod>,
        extenders: &[Arc<Extender>],
        mut plans: Vec<Proposal>,
    ) -> Result<Reply, String> {
        for extender in extenders {
            if let Some(verb) = extender.preempt.as_ref().filter(|_| !plans.is_empty()) {
                let kept = self.call(
                    (extender, "preempt", verb),
                    (pod.clone(), plans.clone()),
                    |extender, (pod, plans)| protocol::preempt_request(extender, pod, plans),
                    |_, (_, plans), reply| protocol::preempt_reply(reply, plans),
                );
                plans = ignore_if_allowed(extender.ignorable, pod, kept.await)?.unwrap_or(plans);
            } else {
                // Without a preempt verb the extender cannot say whether evictions would help, so nodes that it rejects
                // are dropped.
                let nodes: Vec<_> = plans.iter().map(|plan| plan.node.clone()).collect();
                let failed = self.filter(pod, extender, &nodes).await?;
                plans.retain(|plan| !failed.contains_key(&plan.node.0));
            }
        }
        Ok(Reply::Vetted(plans))
    }

    async fn bind(&self, pod: &Arc<Pod>, node: Sym, extender: &Arc<Extender>) -> Result<Reply, String> {
        let refusal = self.call(
            (extender, "bind", extender.bind.as_deref().unwrap_or_default()),
            (pod.clone(), node),
            |_, (pod, node)| protocol::bind_request(pod, node),
            |_, _, reply| protocol::bind_reply(reply),
        );
        // On a 409, the engine reads the pod to confirm that the bind failed.
        let refused =
            |why: String| Reply::Failed { code: Some(409), message: format!("bind call to {extender}: {why:.1024}") };
        Ok(refusal.await?.map_or(Reply::Done, refused))
    }
}

/// Turns an error into `None` if the extender is `ignorable`.
fn ignore_if_allowed<T>(ignorable: bool, pod: &Pod, result: Result<T, String>) -> Result<Option<T>, String> {
    match result {
        Err(error) if ignorable => {
            warn!(%pod, error, "going on without an extender");
            Ok(None)
        }
        result => result.map(Some),
    }
}
