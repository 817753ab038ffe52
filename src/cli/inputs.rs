//! Where the commands that only read get a cluster and a config from.

use std::{path::PathBuf, time::SystemTime};

use anyhow::Result;

use super::{config_text::ConfigText, output::progress_bar};
use crate::{
    framework::Registry,
    live::{self, Access, ObjectSink, Wanted},
    model::Kind,
    sim::{LoadedCluster, Loader},
};

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "each is a separate flag")]
pub(super) struct Inputs {
    /// A dump, manifests or a CSV file; a folder of them; or - for standard input. May be repeated
    #[arg(short, long = "filename", value_name = "PATH")]
    pub files: Vec<PathBuf>,

    /// Start from the cluster, which is only read. Any files are applied on top
    #[arg(long)]
    pub from_cluster: bool,

    /// The namespace of whatever is given without one. Only `berth jobs` filters by it [default: default, or the context's]
    #[arg(short, long)]
    pub namespace: Option<String>,

    /// A KubeSchedulerConfiguration [default: that of the berth installed in the input, else the built-in one]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// The ConfigMap that holds the config, in the cluster or the input
    #[arg(long, value_name = "NS/NAME", conflicts_with = "config", value_parser = super::config_map)]
    config_map: Option<(String, String)>,

    /// Run ExternalScore's command, or call its URL, though the config is from the cluster or the input. --config implies it
    #[arg(long)]
    call_hooks: bool,

    /// Read the GPUs of a CSV trace as shareable devices, and keep each pod's gpu_milli rather than round it up
    #[arg(long)]
    gpu_shares: bool,

    /// The cluster [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Whether finished pods and jobs are to run again.
    #[arg(skip)]
    pub replays: bool,
}

impl Inputs {
    fn config_map(&self) -> Option<(&str, &str)> {
        self.config_map.as_ref().map(|(namespace, name)| (&**namespace, &**name))
    }

    /// How to reach the cluster, if it is part of the input.
    pub fn cluster(&self) -> Option<Access<'_>> {
        let access = Access { kubeconfig: self.kubeconfig.as_deref(), context: self.context.as_deref() };
        (self.from_cluster || self.files.is_empty()).then_some(access)
    }

    /// Returns the objects, and the namespace for those that name none.
    pub fn read(&self, registry: &Registry) -> Result<(LoadedCluster, String)> {
        // Reading a cluster can take long, so an invalid config is refused first.
        if let Some(path) = self.config.as_deref().filter(|path| path.is_file()) {
            ConfigText::read(path)?.load(registry)?;
        }
        let progress = progress_bar("Reading", "{binary_bytes}");
        let (mut namespace, mut loader) = (self.namespace.clone(), Loader::default());
        if self.gpu_shares {
            loader.keep_gpu_shares();
        }
        if self.replays {
            loader.keep_history();
        }
        if let Some(access) = self.cluster() {
            let wanted = Wanted {
                policies: !self.files.is_empty() || self.replays,
                failed_pods: self.replays,
                config: self.config.is_none(),
                config_map: self.config_map(),
            };
            namespace.get_or_insert(live::read_cluster(access, wanted, &mut loader, &progress)?);
            progress.reset();
        } else if self.kubeconfig.is_some() || self.context.is_some() {
            loader.note("the cluster is not read beside files unless --from-cluster is given".into());
        }
        let namespace = namespace.unwrap_or("default".into());
        loader.read(&self.files, &namespace, &progress)?;
        Ok((LoadedCluster { wall_clock: Some(SystemTime::UNIX_EPOCH.elapsed()?), ..loader.finish()? }, namespace))
    }

    /// A config from the cluster or the input may be someone else's, so its hooks run only if the user asks.
    pub fn may_call_hooks(&self) -> bool {
        self.call_hooks || self.config.is_some()
    }

    /// If several configs are installed, this picks the one that has the profile `wanted`.
    pub fn config(&self, loaded: &mut LoadedCluster, wanted: Option<&str>, registry: &Registry) -> Result<ConfigText> {
        if let Some(path) = &self.config {
            return ConfigText::read(path);
        }
        ConfigText::installed(loaded, self.config_map(), wanted, registry)
    }
}

// This is here so that neither `live` nor `sim` has to import the other.
impl ObjectSink for Loader {
    fn take_listed(&mut self, kind: Kind, json: &str) -> Result<()> {
        Loader::take_listed(self, kind, json)
    }

    fn take_other(&mut self, api_version_and_kind: (&str, &str), json: &str) -> Result<()> {
        Loader::take_other(self, api_version_and_kind, json)
    }

    fn take_config_map(&mut self, json: &str) -> Result<()> {
        Loader::take_config_map(self, json)
    }

    fn measured_by(&mut self, time: i64) {
        Loader::measured_by(self, time);
    }

    fn note(&mut self, note: String) {
        Loader::note(self, note);
    }
}
