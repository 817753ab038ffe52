//! A load balancer's view of the connections to the API server: bytes that it can hold back, or TLS that it ends.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use kube::config::Kubeconfig;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

use crate::{Cluster, RUNTIME, text};

/// Forwards TCP on loopback.
pub struct Relay {
    server: JoinHandle<()>,
    kubeconfig: PathBuf,
    authority_file: PathBuf,
    /// Each change silences the connections that are open.
    silences: watch::Sender<()>,
    /// Each change closes them.
    tls: watch::Sender<Option<Arc<ServerConfig>>>,
}

/// A new certificate authority as PEM, and a server on loopback that it has signed for.
fn new_authority() -> Result<(String, Arc<ServerConfig>)> {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "relay authority");
    let (authority, key) = (CertifiedIssuer::self_signed(params, KeyPair::generate()?)?, KeyPair::generate()?);
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&key, &authority)?;
    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
    #[expect(deprecated, reason = "kube uses ring, and with a second provider it cannot choose")]
    let builder =
        ServerConfig::builder_with_provider(ring::default_provider().into()).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(vec![certificate.into()], key)?;
    Ok((authority.pem(), config.into()))
}

async fn copy(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    target: SocketAddr,
    mut silences: watch::Receiver<()>,
) -> Result<()> {
    let mut server = TcpStream::connect(target).await?;
    server.set_nodelay(true)?;
    tokio::select! {
        copied = copy_bidirectional(&mut client, &mut server) => return Ok(copied.map(drop)?),
        _ = silences.changed() => {}
    }
    // Both sockets stay open.
    std::future::pending().await
}

impl Relay {
    /// In front of the server of a kubeconfig. If that serves plain HTTP, as a [`super::Proxy`] does, the relay serves TLS.
    pub fn start(cluster: &Cluster, kubeconfig: &Path) -> Self {
        let mut config = json!(Kubeconfig::read_from(kubeconfig).expect("reading the kubeconfig"));
        let url = text(&config["clusters"][0]["cluster"]["server"]).to_owned();
        let (scheme, target) = url.split_once("://").expect("a URL");
        let target: SocketAddr = target.parse().expect("a loopback address");
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).expect("a free loopback port");
        let port = listener.local_addr().expect("the listener's address").port();
        let authority_file = cluster.dir().join(format!("ca-{port}.crt"));
        config["clusters"][0]["cluster"]["server"] = format!("https://127.0.0.1:{port}").into();
        if scheme == "http" {
            config["clusters"][0]["cluster"]["certificate-authority"] = Value::from(authority_file.to_string_lossy());
        }
        let (silences, tls) = (watch::Sender::new(()), watch::Sender::new(None));
        let relay = Self {
            server: RUNTIME.spawn(Self::serve(listener, target, silences.clone(), tls.clone())),
            kubeconfig: cluster.write(&format!("kubeconfig-{port}"), config.to_string()),
            authority_file,
            silences,
            tls,
        };
        if scheme == "http" {
            relay.rotate_authority();
        }
        relay
    }

    async fn serve(
        listener: TcpListener,
        target: SocketAddr,
        silences: watch::Sender<()>,
        tls: watch::Sender<Option<Arc<ServerConfig>>>,
    ) {
        // Dropping the set, when this task is aborted, closes the connections.
        let mut connections = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            _ = client.set_nodelay(true);
            let (silences, mut rotations) = (silences.subscribe(), tls.subscribe());
            let config = rotations.borrow().clone();
            let forward = async move {
                match config {
                    Some(config) => copy(TlsAcceptor::from(config).accept(client).await?, target, silences).await,
                    None => copy(client, target, silences).await,
                }
            };
            connections.spawn(async move {
                tokio::select! {
                    _ = forward => {}
                    _ = rotations.changed() => {}
                }
            });
        }
    }

    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The open connections carry nothing more, and are never closed. New ones work.
    pub fn silence_connections(&self) {
        self.silences.send_replace(());
    }

    /// Writes a new authority to the kubeconfig's file, serves only its certificate, and closes the open connections.
    pub fn rotate_authority(&self) {
        let (authority, config) = new_authority().expect("signing a certificate");
        let staged = self.authority_file.with_extension("new");
        std::fs::write(&staged, authority)
            .and_then(|()| std::fs::rename(staged, &self.authority_file))
            .expect("writing the authority");
        self.tls.send_replace(Some(config));
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.server.abort();
    }
}
