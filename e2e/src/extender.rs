//! An extender on loopback whose answers a test writes.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tokio_util::either::Either;

use crate::RUNTIME;

/// Is given the verb and the request, on a thread where it may block. Gives the status and the body.
type Handler = dyn Fn(&str, &Value) -> (u16, String) + Send + Sync;

pub struct Extender {
    pub url: String,
    /// The PEM of the server's certificate, which is for `extender.test`, and that of its key. A client must show the same.
    pub identity: (String, String),
    calls: Arc<Mutex<Vec<(String, Value)>>>,
    server: JoinHandle<()>,
}

impl Extender {
    pub fn start(tls: bool, handler: impl Fn(&str, &Value) -> (u16, String) + Send + Sync + 'static) -> Self {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).expect("a free loopback port");
        let address = listener.local_addr().expect("the listener's address");
        let made = rcgen::generate_simple_self_signed(["extender.test".into()]).expect("a certificate");
        let mut roots = RootCertStore::empty();
        roots.add(made.cert.der().clone()).expect("a root");
        #[expect(deprecated, reason = "kube uses ring, and with a second provider it cannot choose")]
        let provider = Arc::new(tokio_rustls::rustls::crypto::ring::default_provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build();
        let config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("TLS versions")
            .with_client_cert_verifier(verifier.expect("a verifier"))
            .with_single_cert(
                vec![made.cert.der().clone()],
                PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into()),
            );
        let acceptor = tls.then(|| TlsAcceptor::from(Arc::new(config.expect("a TLS config"))));

        let calls = Arc::<Mutex<Vec<_>>>::default();
        let seen = calls.clone();
        let handler = Arc::new(move |verb: &str, request: &Value| {
            seen.lock().expect("no handler has panicked").push((verb.to_owned(), request.clone()));
            handler(verb, request)
        });
        Self {
            url: format!("{}://{address}/v1/", if tls { "https" } else { "http" }),
            identity: (made.cert.pem(), made.signing_key.serialize_pem()),
            calls,
            server: RUNTIME.spawn(serve(listener, acceptor, handler)),
        }
    }

    /// The requests so far with this verb.
    pub fn calls(&self, verb: &str) -> Vec<Value> {
        let calls = self.calls.lock().expect("no handler has panicked");
        calls.iter().filter(|(called, _)| called == verb).map(|(_, request)| request.clone()).collect()
    }
}

async fn serve(listener: TcpListener, acceptor: Option<TlsAcceptor>, handler: Arc<Handler>) {
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let (acceptor, handler) = (acceptor.clone(), handler.clone());
        connections.spawn(async move {
            let stream = match acceptor {
                Some(acceptor) => Either::Left(acceptor.accept(stream).await.ok()?),
                None => Either::Right(stream),
            };
            let service = service_fn(|request| answer(request, handler.clone()));
            http1::Builder::new().serve_connection(TokioIo::new(stream), service).await.ok()
        });
    }
}

async fn answer(
    request: http::Request<Incoming>,
    handler: Arc<Handler>,
) -> Result<http::Response<Full<Bytes>>, Infallible> {
    let verb = request.uri().path().strip_prefix("/v1/").expect("the prefix").to_owned();
    let body = request.into_body().collect().await.expect("a body").to_bytes();
    let request = serde_json::from_slice(&body).expect("a request in JSON");
    let (status, body) = tokio::task::spawn_blocking(move || handler(&verb, &request)).await.expect("an answer");
    Ok(http::Response::builder().status(status).body(body.into()).expect("a status"))
}

impl Drop for Extender {
    fn drop(&mut self) {
        self.server.abort();
    }
}
