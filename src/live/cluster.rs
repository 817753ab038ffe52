//! Where the API server is, and how to prove to it who berth is.

use std::path::{Path, PathBuf};

use anyhow::Context;
use http::{HeaderValue, header};
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig},
};

#[derive(Clone)]
pub(super) struct Cluster {
    /// As it was first read.
    pub config: Config,
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
}

impl Cluster {
    /// The cluster named by `kubeconfig`, else by `KUBECONFIG`, `~/.kube/config` or the pod's service account.
    pub async fn find(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<Self> {
        let config = read_config(kubeconfig, context).await?;
        Ok(Self { config, kubeconfig: kubeconfig.map(Into::into), context: context.map(Into::into) })
    }

    /// Reads the config again, for credentials and certificate authorities that have been rotated.
    ///
    /// Someone may have switched the kubeconfig to another cluster, and berth must not follow.
    pub async fn latest_config(&self) -> Config {
        let latest = read_config(self.kubeconfig.as_deref(), self.context.as_deref()).await.ok();
        latest.filter(|latest| latest.cluster_url == self.config.cluster_url).unwrap_or_else(|| self.config.clone())
    }
}

async fn read_config(kubeconfig: Option<&Path>, context: Option<&str>) -> anyhow::Result<Config> {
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
