//! The webhook's HTTPS port.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::anyhow;
use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, rustls::ServerConfig};
use tracing::{debug, warn};

use super::admission::Reviewer;

/// The API server accepts a pod of up to 3 MiB.
const MAX_BODY_BYTES: usize = 4 << 20;
const READ_LIMIT: Duration = Duration::from_secs(10);
/// The API server closes an idle connection after 90 seconds. If berth closed it first, a request could be lost.
const IDLE_LIMIT: Duration = Duration::from_mins(2);

pub(super) async fn serve(
    listener: TcpListener,
    tls: watch::Receiver<Option<Arc<ServerConfig>>>,
    reviewer: Arc<Reviewer>,
) {
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                // With no certificate the connection is closed, and the API server goes on at once.
                let Some(config) = tls.borrow().clone() else { continue };
                let reviewer = reviewer.clone();
                tokio::spawn(async move {
                    if let Err(error) = serve_connection(stream, config, &reviewer).await {
                        debug!(%peer, %error, "a connection to the adoption webhook failed");
                    }
                });
            }
            Err(error) => {
                warn!(%error, "the adoption webhook cannot accept a connection");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn serve_connection(stream: TcpStream, config: Arc<ServerConfig>, reviewer: &Reviewer) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let stream = timeout(READ_LIMIT, TlsAcceptor::from(config).accept(stream)).await??;
    let service = service_fn(|request| respond(request, reviewer));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
    Ok(http.serve_connection(TokioIo::new(stream), service).await?)
}

async fn review(body: Incoming, reviewer: &Reviewer) -> anyhow::Result<Vec<u8>> {
    let body = timeout(READ_LIMIT, Limited::new(body, MAX_BODY_BYTES).collect()).await?;
    reviewer.review(&body.map_err(|error| anyhow!(error))?.to_bytes()).await
}

async fn respond(request: Request<Incoming>, reviewer: &Reviewer) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, content_type, body) = match review(request.into_body(), reviewer).await {
        Ok(review) => (StatusCode::OK, "application/json", review),
        Err(error) => (StatusCode::BAD_REQUEST, "text/plain", format!("{error:#}\n").into()),
    };
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    Ok(response)
}
