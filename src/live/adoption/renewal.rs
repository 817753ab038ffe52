//! Keeps the certificate the same in the Secret, in the MutatingWebhookConfiguration and on this replica's port.
//!
//! Any replica may write. Each write is conditional on the version that was read, so the first one wins.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, WebhookClientConfig},
    core::v1::Secret,
};
use kube::{
    api::{GetParams, Patch, PatchParams},
    core::Request,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};
use tokio_rustls::rustls::ServerConfig;
use tracing::{info, warn};

use super::certificate::Certificate;
use crate::live::{
    api::{Api, Failure},
    health::Health,
};

/// The name of berth's entry in the MutatingWebhookConfiguration.
const WEBHOOK: &str = "adoption.berth.dev";
const HEALTH_SUBJECT: &str = "adoption";
const CALL_LIMIT: Duration = Duration::from_secs(10);
const SYNC_EVERY: Duration = Duration::from_secs(5);
const PAUSE_AFTER_CONFLICT: Duration = Duration::from_millis(200);

pub(super) struct Renewer {
    api: Api,
    secrets: Request,
    configurations: Request,
    name: String,
    /// The certificate that the bundle had at the end of the last round.
    trusted: Option<Certificate>,
    served: Option<Certificate>,
    tls: watch::Sender<Option<Arc<ServerConfig>>>,
    health: Arc<Health>,
}

/// The name that the API server expects in the certificate.
fn host(client: &WebhookClientConfig) -> Option<String> {
    match &client.service {
        Some(service) => Some(format!("{}.{}.svc", service.name, service.namespace)),
        None => Some(client.url.as_ref()?.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).into()),
    }
}

impl Renewer {
    pub fn new(
        api: Api,
        namespace: &str,
        name: &str,
        tls: watch::Sender<Option<Arc<ServerConfig>>>,
        health: Arc<Health>,
    ) -> Self {
        health.set_problem(HEALTH_SUBJECT, Some("the adoption webhook has no certificate yet".into()));
        let secrets = Request::new(format!("/api/v1/namespaces/{namespace}/secrets"));
        let configurations = Request::new("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations");
        Self { api, secrets, configurations, name: name.into(), trusted: None, served: None, tls, health }
    }

    pub async fn run(mut self) {
        let mut logged = None;
        loop {
            let problem = match self.sync().await {
                Ok(()) => None,
                // Another replica wrote first.
                Err(Failure { code: Some(409), .. }) => {
                    sleep(PAUSE_AFTER_CONFLICT).await;
                    continue;
                }
                Err(failure) => Some(format!("cannot set up the adoption webhook's certificate: {failure}")),
            };
            if let Some(problem) = problem.as_ref().filter(|_| problem != logged) {
                warn!("{problem}");
            }
            // A replica that has a certificate can serve it for months, so it stays ready.
            self.health.set_problem(HEALTH_SUBJECT, problem.clone().filter(|_| self.served.is_none()));
            logged = problem;
            sleep(SYNC_EVERY).await;
        }
    }

    async fn sync(&mut self) -> Result<(), Failure> {
        // The configuration is read before the Secret, so that an old certificate never overwrites a newer bundle.
        let configuration: MutatingWebhookConfiguration = self.get(&self.configurations).await?;
        let webhook = configuration.webhooks.iter().flatten().find(|webhook| webhook.name == WEBHOOK);
        let Some((client, host)) = webhook.and_then(|it| Some((&it.client_config, host(&it.client_config)?))) else {
            let error = anyhow::anyhow!("the MutatingWebhookConfiguration {} has no webhook {WEBHOOK}", self.name);
            return Err(Failure::unanswered(error));
        };
        let certificate = self.read_or_renew(&host).await?;

        if client.ca_bundle != Some(certificate.ca_bundle()) {
            let patch = json!({
                "metadata": {"resourceVersion": configuration.metadata.resource_version},
                "webhooks": [{"name": WEBHOOK, "clientConfig": {"caBundle": certificate.ca_bundle()}}],
            });
            self.patch(&self.configurations, patch).await?;
        }
        // The API server learns of a new bundle a moment late, so the old certificate is served for one more round.
        let was_trusted = self.trusted.replace(certificate.clone()).is_some_and(|trusted| trusted == certificate);
        if self.served.as_ref().is_none_or(|served| was_trusted && *served != certificate) {
            self.tls.send_replace(Some(certificate.server_config().map_err(Failure::unanswered)?));
            self.served = Some(certificate);
            info!(host, "the adoption webhook has loaded its certificate");
        }
        Ok(())
    }

    async fn read_or_renew(&self, host: &str) -> Result<Certificate, Failure> {
        let secret: Secret = self.get(&self.secrets).await?;
        let (stored, now) = (Certificate::from_secret_data(secret.data.unwrap_or_default()), SystemTime::now());
        let Err(cause) = stored.check(host, now) else { return Ok(stored) };
        let renewed = stored.successor(host, now).map_err(Failure::unanswered)?;
        let metadata = json!({"resourceVersion": secret.metadata.resource_version});
        self.patch(&self.secrets, json!({"metadata": metadata, "data": renewed.to_secret_data()})).await?;
        info!(host, %cause, "made a certificate for the adoption webhook");
        Ok(renewed)
    }

    async fn get<T: DeserializeOwned>(&self, collection: &Request) -> Result<T, Failure> {
        let body = self.api.call(collection.get(&self.name, &GetParams::default()), CALL_LIMIT).await?;
        serde_json::from_slice(&body).map_err(Failure::unanswered)
    }

    async fn patch(&self, collection: &Request, patch: Value) -> Result<(), Failure> {
        let request = collection.patch(&self.name, &PatchParams::default(), &Patch::Strategic(patch));
        self.api.call(request, CALL_LIMIT).await.map(drop)
    }
}
