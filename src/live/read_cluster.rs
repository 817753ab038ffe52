//! Reads a cluster once, with nothing but lists, for `simulate` and `explain`.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;
use kube::api::ListParams;

use super::{
    api::Api,
    config_copy::{LAST_GOOD, NAME_LABEL},
    discovery::discover,
    pager::Pager,
};
use crate::{
    model::Kind,
    wire::{self, Collection},
};

/// A kubeconfig and one of its contexts. `None` selects the default.
#[derive(Clone, Copy)]
pub(crate) struct Access<'a> {
    pub kubeconfig: Option<&'a Path>,
    pub context: Option<&'a str>,
}

/// What to read in addition to the kinds that the scheduler watches.
#[derive(Clone, Copy)]
pub(crate) struct Wanted<'a> {
    /// RuntimeClasses and LimitRanges, which admission would apply to manifests.
    pub policies: bool,
    pub config: bool,
    /// For a replay.
    pub failed_pods: bool,
    /// Where the config is, by namespace and name. Otherwise it is looked for.
    pub config_map: Option<(&'a str, &'a str)>,
}

/// Receives the objects that are read, as JSON.
pub(crate) trait ObjectSink {
    /// Takes an object of a kind that the scheduler watches.
    fn take_listed(&mut self, kind: Kind, json: &str) -> Result<()>;
    /// Takes an object of any other `apiVersion` and `kind`.
    fn take_other(&mut self, api_version_and_kind: (&str, &str), json: &str) -> Result<()>;
    /// Takes a ConfigMap that may hold a config of berth.
    fn take_config_map(&mut self, json: &str) -> Result<()>;
    /// Sets the Unix time against which load measurements are judged stale.
    fn measured_by(&mut self, time: i64);
    /// Takes a note for the user about something that could not be read.
    fn note(&mut self, note: String);
}

/// Returns the namespace of the kubeconfig's context.
pub(crate) fn read_cluster(
    access: Access,
    wanted: Wanted,
    sink: &mut dyn ObjectSink,
    progress: &ProgressBar,
) -> Result<String> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let cluster = super::Cluster::find(access.kubeconfig, access.context).await?;
        let mut reader = ClusterReader { api: Api::connect(&cluster)?, sink, progress };
        reader
            .objects(wanted.failed_pods)
            .await
            .with_context(|| format!("cannot read the cluster at {}", cluster.config.cluster_url))?;
        reader.loads().await;
        if wanted.policies {
            reader.policies().await?;
        }
        if wanted.config {
            reader.config_maps(wanted.config_map).await?;
        }
        Ok(cluster.config.default_namespace)
    })
}

struct ClusterReader<'a> {
    api: Api,
    sink: &'a mut dyn ObjectSink,
    progress: &'a ProgressBar,
}

impl ClusterReader<'_> {
    /// Returns the API server's message if the list is forbidden or the kind does not exist.
    async fn list(
        &mut self,
        path: &str,
        params: ListParams,
        take: impl Fn(&mut dyn ObjectSink, &str) -> Result<()>,
    ) -> Result<Option<String>> {
        let mut pager = Pager::new(path, params, None);
        loop {
            let mut failure = None;
            let page = pager.next(&self.api, |item| {
                self.progress.inc(item.len() as u64);
                failure = failure.take().or(take(self.sink, item).err());
                Ok(())
            });
            match (page.await, failure) {
                (_, Some(failure)) => return Err(failure),
                (Ok(None), _) => {}
                (Ok(Some(_)), _) => return Ok(None),
                (Err(refusal), _) if matches!(refusal.code, Some(403 | 404)) => return Ok(Some(refusal.message)),
                (Err(failure), _) => return Err(anyhow!("{failure}")),
            }
        }
    }

    async fn objects(&mut self, failed_pods: bool) -> Result<()> {
        let mut unread = Vec::new();
        for kind in Kind::ALL {
            let Collection { api, plural, field_selector, .. } = Collection::of(kind);
            let mut api = api.to_owned();
            if kind.is_optional() {
                let Some(endpoint) = discover(&self.api, kind).await.map_err(|failure| anyhow!("{failure}"))? else {
                    continue;
                };
                api = endpoint.api;
            }
            let params = ListParams {
                field_selector: field_selector.filter(|_| !failed_pods).map(Into::into),
                ..ListParams::default()
            };
            match self.list(&format!("{api}/{plural}"), params, |sink, json| sink.take_listed(kind, json)).await? {
                Some(refusal) if matches!(kind, Kind::Node | Kind::Pod) => return Err(anyhow!(refusal)),
                refusal => unread.extend(refusal.map(|_| Collection::title(kind))),
            }
        }
        if !unread.is_empty() {
            self.sink.note(format!("you may not list {}, so they are left out", unread.join(", ")));
        }
        Ok(())
    }

    /// The metrics API is often missing or broken, and only formulas need it, so a failure is ignored.
    async fn loads(&mut self) {
        self.sink.measured_by(jiff::Timestamp::now().as_second());
        let list = self.list(wire::NODE_METRICS_PATH, ListParams::default(), |sink, json| {
            sink.take_other(wire::NODE_METRICS, json)
        });
        _ = tokio::time::timeout(Duration::from_secs(5), list).await;
    }

    async fn policies(&mut self) -> Result<()> {
        for (path, kind) in [
            ("/apis/node.k8s.io/v1/runtimeclasses", ("node.k8s.io/v1", "RuntimeClass")),
            ("/api/v1/limitranges", ("v1", "LimitRange")),
        ] {
            let refusal = self.list(path, ListParams::default(), |sink, json| sink.take_other(kind, json)).await?;
            refusal.into_iter().for_each(|refusal| self.sink.note(refusal));
        }
        Ok(())
    }

    async fn config_maps(&mut self, named: Option<(&str, &str)>) -> Result<()> {
        if let Some((namespace, name)) = named {
            let refusal = self.config_map(&format!("/api/v1/namespaces/{namespace}/configmaps"), name).await?;
            return refusal.map_or(Ok(()), |refusal| Err(anyhow!(refusal)));
        }
        let labelled = ListParams::default().labels(&format!("{NAME_LABEL}=berth"));
        if self.list("/api/v1/configmaps", labelled, |sink, json| sink.take_config_map(json)).await?.is_none() {
            self.config_map("/api/v1/configmaps", "berth").await?;
        } else if self.config_map("/api/v1/namespaces/berth-system/configmaps", "berth").await?.is_some() {
            self.sink.note("you may not list ConfigMaps, so the installed config was not looked for".into());
        }
        Ok(())
    }

    /// Lists the ConfigMaps with this name, and their last good copies.
    async fn config_map(&mut self, path: &str, name: &str) -> Result<Option<String>> {
        let by_name = |suffix| ListParams::default().fields(&format!("metadata.name={name}{suffix}"));
        self.list(path, by_name(LAST_GOOD), |sink, json| sink.take_config_map(json)).await?;
        self.list(path, by_name(""), |sink, json| sink.take_config_map(json)).await
    }
}
