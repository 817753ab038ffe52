//! The proxy's HTTP side. An error from a handler or a body closes the caller's connection.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use futures::stream;
use http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, RETRY_AFTER};
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{Call, Fault, RuleState, Shared};

type Body = UnsyncBoxBody<Bytes, anyhow::Error>;

pub(super) async fn serve(listener: TcpListener, shared: Arc<Shared>) {
    // Dropping the set, when this task is aborted, closes the connections.
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let _ = socket.set_nodelay(true);
        let shared = shared.clone();
        let service = service_fn(move |request| {
            // A task of its own, so that a request goes on when its caller hangs up.
            let handler =
                tokio::spawn(shared.dropped.clone().run_until_cancelled_owned(handle(request, shared.clone())));
            async { handler.await?.context("the proxy has been dropped")? }
        });
        connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

async fn handle(request: Request<Incoming>, shared: Arc<Shared>) -> Result<Response<Body>> {
    let (mut head, body) = request.into_parts();
    head.headers.remove(HOST);
    let token = head.headers.remove(AUTHORIZATION);
    let call = Call {
        token: token.as_ref().and_then(|token| token.to_str().ok()?.strip_prefix("Bearer ")).unwrap_or_default().into(),
        at: Instant::now(),
        method: head.method.clone(),
        path: head.uri.path().into(),
        query: head.uri.query().unwrap_or_default().into(),
        body: body.collect().await?.to_bytes(),
        status: None,
    };
    let is_watch = call.is_any_watch();
    let request = Request::from_parts(head, call.body.clone().into());
    let (index, rule) = shared.admit(call);
    let forward = async {
        let cuts = shared.watches.borrow().cuts;
        let reply = shared.upstream.send(request).await?;
        shared.ledger().calls[index].status = Some(reply.status().as_u16());
        let reply = reply.map(|body| body.map_err(anyhow::Error::from).boxed_unsync());
        Ok(if is_watch { reply.map(|body| interruptible(body, &shared, cuts)) } else { reply })
    };
    match rule {
        Some(rule) => disturb(&rule, forward).await,
        None => forward.await,
    }
}

async fn disturb(rule: &RuleState, forward: impl Future<Output = Result<Response<Body>>>) -> Result<Response<Body>> {
    let mut lifted = rule.lifted.subscribe();
    match rule.fault {
        Fault::Refuse(code) => reply(code, &status(code)),
        Fault::Throttle(seconds) => {
            let mut status = status(429);
            status["details"] = json!({"retryAfterSeconds": seconds});
            let mut reply = reply(429, &status)?;
            reply.headers_mut().insert(RETRY_AFTER, seconds.into());
            Ok(reply)
        }
        Fault::Pretend => reply(201, &status(201)),
        Fault::DropRequest => bail!("request dropped"),
        Fault::DropReply => forward.await.and(Err(anyhow!("reply dropped"))),
        Fault::ReplaceReply(code) => forward.await.and(reply(code, &status(code))),
        Fault::HoldRequest => {
            lifted.wait_for(|lifted| *lifted).await?;
            forward.await
        }
        Fault::HoldReply => {
            let reply = forward.await;
            lifted.wait_for(|lifted| *lifted).await?;
            reply
        }
        Fault::Delay(time) => {
            tokio::time::sleep(time).await;
            forward.await
        }
        Fault::Expire => reply(200, &json!({"type": "ERROR", "object": status(410)})),
    }
}

/// A watch's body that obeys stalls and cuts.
fn interruptible(body: Body, shared: &Shared, cuts: usize) -> Body {
    let start = (body, shared.watches.subscribe());
    let frames = stream::try_unfold(start, move |(mut body, mut watches)| async move {
        let frame = tokio::select! {
            frame = body.frame() => frame.transpose()?,
            _ = watches.wait_for(|now| now.cuts != cuts) => None,
        };
        let now = *watches.wait_for(|now| now.cuts != cuts || !now.stalled).await?;
        if now.cuts != cuts {
            bail!("watch cut");
        }
        Ok(frame.map(|frame| (frame, (body, watches))))
    });
    StreamBody::new(frames).boxed_unsync()
}

fn status(code: u16) -> Value {
    let reason = match code {
        403 => "Forbidden",
        409 => "Conflict",
        410 => "Expired",
        429 => "TooManyRequests",
        500 => "InternalError",
        504 => "Timeout",
        _ => "",
    };
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "metadata": {},
        "status": if code < 400 { "Success" } else { "Failure" },
        "code": code,
        "reason": reason,
        "message": "injected by the test",
    })
}

fn reply(code: u16, body: &Value) -> Result<Response<Body>> {
    let body = Full::from(format!("{body}\n")).map_err(|never| match never {});
    let head = Response::builder().status(code).header(CONTENT_TYPE, "application/json");
    Ok(head.body(body.boxed_unsync())?)
}
