//! Requests to the API server, each with a deadline and no hidden retries.

use std::{
    fmt,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use http::{HeaderValue, header};
use kube::{
    Client, Config,
    client::Body,
    config::{KubeConfigOptions, Kubeconfig},
    core::Status,
};

use crate::wire::protobuf::{
    self, Transcoder,
    schema::{STATUS, Schema},
};

pub(super) type Request = Result<http::Request<Vec<u8>>, kube::core::request::Error>;

const PROTOBUF_OR_JSON: &str = "application/vnd.kubernetes.protobuf, application/json";

/// The longest pause that a `Retry-After` header can impose.
const MAX_PAUSE: Duration = Duration::from_mins(1);

#[derive(Clone, Debug)]
pub(super) struct Failure {
    /// The HTTP status, if there was an answer.
    pub code: Option<u16>,
    pub message: String,
    /// Set if the server is too busy, and asks for this pause.
    pub retry_after: Option<Duration>,
}

impl Failure {
    pub fn unanswered<E: Into<anyhow::Error>>(error: E) -> Self {
        Self { code: None, message: format!("{:#}", error.into()), retry_after: None }
    }

    pub fn timed_out(limit: Duration) -> Self {
        Self::unanswered(anyhow::anyhow!("no answer from the API server within {limit:?}"))
    }
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self { code: Some(status.code), message: status.message, retry_after: None }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// The cluster named by `kubeconfig`, else by `KUBECONFIG`, `~/.kube/config` or the pod's service account.
pub(super) async fn cluster(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
    let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
    let mut config = match (kubeconfig, context) {
        (Some(path), _) => {
            let load = async { Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await };
            // kube's message already includes its cause.
            load.await
                .map_err(|error| anyhow::anyhow!("cannot use --kubeconfig or clientConnection.kubeconfig: {error}"))?
        }
        (None, Some(name)) => {
            Config::from_kubeconfig(&options).await.with_context(|| format!("cannot use the context {name:?}"))?
        }
        (None, None) => Config::infer().await.context("found no cluster; pass --kubeconfig")?,
    };
    // If the client retried a bind by itself, the engine could not tell whether the first attempt had succeeded.
    config.default_retry = false;
    config.headers.push((header::USER_AGENT, HeaderValue::from_static(concat!("berth/", env!("CARGO_PKG_VERSION")))));
    Ok(config)
}

/// One pool of connections. Clones share it.
#[derive(Clone)]
pub(super) struct Api(Arc<(Config, Mutex<Client>)>);

impl Api {
    pub fn connect(config: &Config) -> anyhow::Result<Self> {
        let client = Client::try_from(config.clone()).context("cannot set up a client for the API server")?;
        Ok(Self(Arc::new((config.clone(), Mutex::new(client)))))
    }

    /// A client certificate from an exec plugin expires, and only a new client gets another.
    fn client(&self) -> kube::Result<Client> {
        let (config, client) = &*self.0;
        let mut client = client.lock().unwrap_or_else(PoisonError::into_inner);
        if client.valid_until().is_some_and(|until| until <= jiff::Timestamp::now()) {
            *client = Client::try_from(config.clone())?;
        }
        Ok(client.clone())
    }

    /// The body of a successful response, as a stream. With a `schema`, the request asks for protobuf, and the
    /// schema is returned if the response is protobuf.
    pub async fn open(
        &self,
        mut request: Request,
        schema: Option<Schema>,
        limit: Duration,
    ) -> Result<(Body, Option<Schema>), Failure> {
        if let (Ok(request), Some(_)) = (&mut request, schema) {
            request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static(PROTOBUF_OR_JSON));
        }
        let (body, is_protobuf) = within(limit, self.send(request)).await?;
        Ok((body, schema.filter(|_| is_protobuf)))
    }

    /// The whole body of a successful answer.
    pub async fn call(&self, request: Request, limit: Duration) -> Result<Bytes, Failure> {
        within(limit, async { self.send(request).await?.0.collect_bytes().await.map_err(Failure::unanswered) }).await
    }

    /// Gives the body, and whether it is protobuf.
    async fn send(&self, request: Request) -> Result<(Body, bool), Failure> {
        let request = request.map_err(Failure::unanswered)?.map(Body::from);
        let client = self.client().map_err(Failure::unanswered)?;
        let (head, body) = client.send(request).await.map_err(Failure::unanswered)?.into_parts();
        let media_type = head.headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes).unwrap_or_default();
        let is_protobuf = media_type.starts_with(protobuf::MEDIA_TYPE.as_bytes());
        if head.status.is_success() {
            return Ok((body, is_protobuf));
        }
        // kube reads a token's file once a minute, and a new client reads it at once.
        if head.status == 401
            && self.0.0.auth_info.token_file.is_some()
            && let Ok(fresh) = Client::try_from(self.0.0.clone())
        {
            *self.0.1.lock().unwrap_or_else(PoisonError::into_inner) = fresh;
        }
        let status = status(&body.collect_bytes().await.unwrap_or_default(), is_protobuf).ok();
        let retry_after = throttling(&head, status.as_ref());
        let message = status.map(|status| status.message).filter(|message| !message.is_empty());
        let message = message.unwrap_or_else(|| format!("the API server answered {}", head.status));
        Err(Failure { code: Some(head.status.as_u16()), message, retry_after })
    }
}

/// The pause to make, if the answer is a 429 from a server that is too busy.
///
/// An admission webhook or a disruption budget can refuse one request with a 429 too. That comes as a Status which
/// has causes, or has no `Retry-After`. The API server's own limits answer in plain text, and always with that header.
fn throttling(head: &http::response::Parts, status: Option<&Status>) -> Option<Duration> {
    let asked = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
    let has_causes = |status: &Status| status.details.as_ref().is_some_and(|details| !details.causes.is_empty());
    let is_refusal = status.is_some_and(|status| asked.is_none() || has_causes(status));
    (head.status == 429 && !is_refusal).then(|| Duration::from_secs(asked.unwrap_or(1).max(1)).min(MAX_PAUSE))
}

fn status(body: &[u8], is_protobuf: bool) -> anyhow::Result<Status> {
    let mut transcoder = Transcoder::default();
    let json = if is_protobuf { transcoder.json(STATUS, protobuf::unwrap(body)?)?.as_bytes() } else { body };
    Ok(serde_json::from_slice(json)?)
}

pub(super) async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(Failure::timed_out(limit)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_429_is_throttling_or_a_refusal_by_its_causes_and_headers_whatever_its_text() {
        let pause = |retry_after: Option<&str>, body: &str| {
            let response = http::Response::builder().status(429);
            let response =
                retry_after.into_iter().fold(response, |it, seconds| it.header(header::RETRY_AFTER, seconds));
            let (head, ()) = response.body(()).unwrap().into_parts();
            throttling(&head, status(body.as_bytes(), false).ok().as_ref()).map(|pause| pause.as_secs())
        };
        let of_webhook = json!({"code": 429, "message": "too many requests"}).to_string();
        let of_budget = json!({"code": 429, "details": {"causes": [{"reason": "DisruptionBudget"}]}}).to_string();
        let of_limiter = json!({"code": 429, "message": "no disruption budget is at fault"}).to_string();
        assert_eq!(pause(Some("3"), "Too many requests, please try again later."), Some(3));
        assert_eq!(pause(None, "<html>from a load balancer</html>"), Some(1));
        assert_eq!(pause(Some("2"), &of_limiter), Some(2));
        assert_eq!([pause(None, &of_webhook), pause(None, &of_budget), pause(Some("10"), &of_budget)], [None; 3]);
    }
}
