//! The webhook's HTTPS port.

use std::sync::Arc;

use anyhow::anyhow;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use tokio::{sync::watch, time::timeout};
use tokio_rustls::rustls::ServerConfig;

use super::admission::Reviewer;
use crate::live::https::{Answer, HttpsService, READ_LIMIT};

/// The API server accepts a pod of up to 3 MiB.
const MAX_BODY_BYTES: usize = 4 << 20;

pub(super) struct Webhook {
    /// With no certificate a connection is closed, and the API server goes on at once.
    pub tls: watch::Receiver<Option<Arc<ServerConfig>>>,
    pub reviewer: Reviewer,
}

impl Webhook {
    async fn review(&self, body: Incoming) -> anyhow::Result<Vec<u8>> {
        let body = timeout(READ_LIMIT, Limited::new(body, MAX_BODY_BYTES).collect()).await?;
        self.reviewer.review(&body.map_err(|error| anyhow!(error))?.to_bytes()).await
    }
}

impl HttpsService for Webhook {
    fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.tls.borrow().clone()
    }

    async fn answer(&self, request: Request<Incoming>) -> Answer {
        match self.review(request.into_body()).await {
            Ok(review) => (StatusCode::OK, "application/json", review),
            Err(error) => (StatusCode::BAD_REQUEST, "text/plain", format!("{error:#}\n").into()),
        }
    }
}
