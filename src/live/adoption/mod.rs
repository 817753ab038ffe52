//! The mutating admission webhook that sends the new pods of a labelled namespace to a profile.
//!
//! Every replica serves it, on a thread and connections of its own, so neither the engine nor the lease waits for it.

mod admission;
mod certificate;
mod namespaces;
mod renewal;
mod server;

use std::{sync::Arc, thread};

use anyhow::Context;
use tokio::{net::TcpListener, runtime::Builder, sync::watch};

pub(super) use self::admission::RESULTS;
use self::{admission::Reviewer, renewal::Renewer};
use super::{api::Api, health::Health, metrics::Metrics};
use crate::model::Sym;

pub(crate) struct AdoptionOptions {
    pub listen: String,
    /// The name of the MutatingWebhookConfiguration, and of the Secret in berth's namespace.
    pub name: String,
}

/// Serves the webhook until the process ends. `profiles` has the names of the profiles in force.
pub(super) fn start(
    options: &AdoptionOptions,
    cluster: &super::Cluster,
    own_namespace: &str,
    profiles: watch::Receiver<Vec<Sym>>,
    health: &Arc<Health>,
    metrics: &Metrics,
) -> anyhow::Result<()> {
    let listener = super::server::listen("--adoption", &options.listen)?;
    tracing::info!(address = %listener.local_addr()?, "serving the adoption webhook");
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let (api, listener) = {
        let _on_own_thread = runtime.enter();
        (Api::connect(cluster)?, TcpListener::from_std(listener)?)
    };
    let (tls_sender, tls) = watch::channel(None);
    let (informer, namespaces) = namespaces::informer(api.clone());
    let renewer = Renewer::new(api, own_namespace, &options.name, tls_sender, health.clone());
    let reviewer = Reviewer { namespaces, profiles, health: health.clone(), results: metrics.adoptions.clone() };
    runtime.spawn(informer.run());
    runtime.spawn(renewer.run());
    let serve = move || runtime.block_on(super::https::serve(listener, server::Webhook { tls, reviewer }));
    thread::Builder::new().name("adoption".into()).spawn(serve).context("cannot start the webhook's thread")?;
    Ok(())
}
