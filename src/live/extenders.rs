//! Talks to extenders over HTTP.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, anyhow, ensure};
use foldhash::HashMap;
use futures::future::join_all;
use http::header::CONTENT_TYPE;
use http_body_util::{BodyExt, Limited};
use k8s_openapi::ByteString;
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
};
use prometheus::IntCounterVec;
use serde_json::json;
use tokio::task::spawn_blocking;
use tracing::warn;

use crate::{
    config::Extender,
    engine::{Advice, Call, Proposal, Reply},
    model::{Pod, Sym, Whole},
    wire::extender as protocol,
};

/// A reply may be this much larger than twice its request, which it may echo.
const REPLY_ALLOWANCE: usize = 4 << 20;

/// Far beyond any sum of plugins' scores, and far from overflowing one.
const MAX_POINTS: i64 = 1 << 40;

/// Clones share their connections.
#[derive(Clone)]
pub(super) struct Extenders {
    clients: Arc<Mutex<HashMap<Arc<Extender>, Client>>>,
    errors: IntCounterVec,
}

/// `tlsConfig` is a kubeconfig's TLS settings under other names, so kube's client serves.
async fn connect(extender: &Extender) -> anyhow::Result<Client> {
    let tls = &extender.tls;
    let [cert, key, ca] = tls.files.clone().map(|(path, pem)| (path, (!pem.is_empty()).then_some(ByteString(pem))));
    let cluster = json!({
        "server": extender.url_prefix,
        "insecure-skip-tls-verify": tls.insecure,
        "tls-server-name": tls.server_name,
        "certificate-authority": ca.0,
        "certificate-authority-data": ca.1,
    });
    let user = json!({
        "client-certificate": cert.0,
        "client-certificate-data": cert.1,
        "client-key": key.0,
        "client-key-data": key.1,
    });
    let kubeconfig: Kubeconfig = serde_json::from_value(json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
    }))?;
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
    config.default_retry = false;
    let is_https = config.cluster_url.scheme_str() == Some("https");
    ensure!(is_https || config.cluster_url.scheme_str() == Some("http"), "its urlPrefix is not an HTTP URL");
    config.proxy_url = config.proxy_url.filter(|_| is_https);
    // berth's image has no trust store, and asking for one fails.
    if tls.insecure || !is_https {
        config.root_cert = Some(Vec::new());
    }
    Ok(Client::try_from(config)?)
}

impl Extenders {
    pub fn new(errors: IntCounterVec) -> Self {
        Self { clients: Arc::default(), errors }
    }

    fn clients(&self) -> MutexGuard<'_, HashMap<Arc<Extender>, Client>> {
        self.clients.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Drops the connections, after a change of config.
    pub fn reset(&self) {
        self.clients().clear();
    }

    pub async fn answer(&self, call: &Call) -> Reply {
        let result = match call {
            Call::Consult { pod, extenders, nodes } => self.consult(pod, extenders, nodes.clone()).await,
            Call::Vet { pod, extenders, plans } => self.vet(pod, extenders, plans.clone()).await,
            Call::Bind { pod, node, via: Some(extender) } => self.bind(pod, node.clone(), extender).await,
            _ => Err("this call is for the API server".into()),
        };
        result.unwrap_or_else(|message| Reply::Failed { code: None, message })
    }

    async fn exchange(&self, extender: &Arc<Extender>, verb: &str, body: Vec<u8>) -> anyhow::Result<bytes::Bytes> {
        let known = self.clients().get(extender).cloned();
        let client = if let Some(client) = known { client } else { connect(extender).await? };
        let limit = 2 * body.len() + REPLY_ALLOWANCE;
        let request = http::Request::post(format!("/{verb}")).header(CONTENT_TYPE, "application/json");
        self.clients().insert(extender.clone(), client.clone());
        // After a failure the client is made anew, which reads certificates that have been replaced.
        let response = client.send(request.body(Body::from(body))?).await;
        let response = response.inspect_err(|_| _ = self.clients().remove(extender))?;
        ensure!(response.status() == 200, "it answered {}", response.status());
        let body = Limited::new(response.into_body(), limit).collect().await;
        Ok(body.map_err(|error| anyhow!(error)).context("cannot read its reply")?.to_bytes())
    }

    /// One call. The messages can be large, so another thread writes and reads them.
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
            let reply = tokio::time::timeout(extender.timeout, self.exchange(extender, verb, request)).await;
            let reply = reply.map_err(|_| anyhow!("no answer within {:?}", extender.timeout))??;
            spawn_blocking(move || read(&reading.0, &reading.1, &reply)).await?.map_err(anyhow::Error::msg)
        };
        call.await.map_err(|error: anyhow::Error| {
            self.errors.with_label_values(&[what]).inc();
            let message = format!("{what} call to {extender}: {error:#}");
            message[..message.floor_char_boundary(1024)].into()
        })
    }

    /// The nodes that the extender turns down, with the reasons.
    async fn filter(
        &self,
        pod: &Arc<Pod>,
        extender: &Arc<Extender>,
        nodes: &[(Sym, Whole)],
    ) -> Result<HashMap<Sym, Sym>, String> {
        let Some(verb) = extender.filter.as_ref().filter(|_| !nodes.is_empty()) else { return Ok(HashMap::default()) };
        let failed = self.call(
            (extender, "filter", verb),
            (pod.clone(), nodes.to_vec()),
            |extender, (pod, nodes)| protocol::nodes_request(extender, pod, nodes),
            |extender, (_, nodes), reply| protocol::filter_reply(extender, reply, nodes),
        );
        Ok(forgive(extender.ignorable, pod, failed.await)?.unwrap_or_default())
    }

    async fn consult(
        &self,
        pod: &Arc<Pod>,
        extenders: &[Arc<Extender>],
        mut nodes: Vec<(Sym, Whole)>,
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
            for (node, points) in forgive(true, pod, scores)?.into_iter().flatten() {
                let total = totals.entry(node).or_default();
                *total = total.saturating_add(points).clamp(-MAX_POINTS, MAX_POINTS);
            }
        }
        advice.passed =
            nodes.into_iter().map(|(name, _)| (name.clone(), totals.get(&name).copied().unwrap_or(0))).collect();
        Ok(Reply::Advised(advice))
    }

    async fn vet(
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
                plans = forgive(extender.ignorable, pod, kept.await)?.unwrap_or(plans);
            } else {
                // It can't say what evictions would change, so no pod is evicted from a node that it refuses.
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
        // 409 is the engine's sign of a refusal that a read has yet to confirm.
        let refused =
            |why: String| Reply::Failed { code: Some(409), message: format!("bind call to {extender}: {why:.1024}") };
        Ok(refusal.await?.map_or(Reply::Done, refused))
    }
}

/// `None` for a failure that may be ignored.
fn forgive<T>(ignorable: bool, pod: &Pod, result: Result<T, String>) -> Result<Option<T>, String> {
    match result {
        Err(error) if ignorable => {
            warn!(%pod, error, "going on without an extender");
            Ok(None)
        }
        result => result.map(Some),
    }
}
