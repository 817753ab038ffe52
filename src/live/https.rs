//! An HTTPS port, for the adoption webhook or for the metrics.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{
        ServerConfig,
        crypto::{CryptoProvider, ring},
        pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    },
};
use tracing::{debug, warn};

pub(super) const READ_LIMIT: Duration = Duration::from_secs(10);
/// The API server closes an idle connection after 90 seconds. If berth closed it first, a request could be lost.
const IDLE_LIMIT: Duration = Duration::from_mins(2);

/// The status, the content type and the body.
pub(super) type Answer = (StatusCode, &'static str, Vec<u8>);

pub(super) trait HttpsService: Send + Sync + 'static {
    /// For a new connection. With `None`, that is closed.
    fn tls(&self) -> Option<Arc<ServerConfig>>;

    fn answer(&self, request: Request<Incoming>) -> impl Future<Output = Answer> + Send;
}

pub(super) fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "kube uses ring, and with a second provider it cannot choose")]
    ring::default_provider().into()
}

/// Both arguments are PEM.
pub(super) fn server_config(chain: &[u8], key: &[u8]) -> anyhow::Result<Arc<ServerConfig>> {
    let (chain, key) =
        (CertificateDer::pem_slice_iter(chain).collect::<Result<_, _>>()?, PrivateKeyDer::from_pem_slice(key)?);
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_no_client_auth().with_single_cert(chain, key)?.into())
}

pub(super) async fn serve(listener: TcpListener, service: impl HttpsService) {
    let service = Arc::new(service);
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let Some(config) = service.tls() else { continue };
                let service = service.clone();
                tokio::spawn(async move {
                    if let Err(error) = serve_connection(stream, config, &*service).await {
                        debug!(%peer, %error, "an HTTPS connection failed");
                    }
                });
            }
            Err(error) => {
                warn!(%error, "cannot accept an HTTPS connection");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn serve_connection(
    stream: TcpStream,
    config: Arc<ServerConfig>,
    service: &impl HttpsService,
) -> anyhow::Result<()> {
    stream.set_nodelay(true)?;
    let stream = timeout(READ_LIMIT, TlsAcceptor::from(config).accept(stream)).await??;
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_LIMIT);
    Ok(http.serve_connection(TokioIo::new(stream), service_fn(|request| respond(request, service))).await?)
}

async fn respond(request: Request<Incoming>, service: &impl HttpsService) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, content_type, body) = service.answer(request).await;
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    Ok(response)
}
