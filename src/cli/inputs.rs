//! Where `simulate` and `explain` get a cluster and a config from.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::ConfigMap;

use super::output::progress_bar;
use crate::{
    config::{self, Config},
    live::{self, Access, Wanted},
    placement::{self, Profile},
    plugin::Registry,
    sim::{Loader, World},
};

#[derive(clap::Args)]
pub(super) struct Inputs {
    /// A dump, manifests or an openb CSV file; a folder of them; or - for standard input. May be repeated
    #[arg(short, long = "filename", value_name = "PATH")]
    pub files: Vec<PathBuf>,

    /// The namespace of the pod to explain, and of objects that name none [default: default, or the context's]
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

    /// The cluster [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

/// A config that has yet to be checked, and where it is from.
pub(super) struct ConfigText {
    origin: String,
    bytes: Vec<u8>,
}

impl ConfigText {
    pub fn built_in() -> Self {
        Self { origin: "the built-in config".into(), bytes: config::BUILT_IN.into() }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let (origin, file) = (path.display().to_string(), if path == "-" { Path::new("/dev/stdin") } else { path });
        Ok(Self { bytes: config::read_file(file).with_context(|| origin.clone())?, origin })
    }

    fn of(map: &ConfigMap) -> Result<Self> {
        let (namespace, name) = identity(map);
        let origin = format!("ConfigMap {namespace}/{name}");
        Ok(Self { bytes: live::config_in(map.clone()).map_err(|cause| anyhow!("{origin}: {cause}"))?, origin })
    }

    pub fn load(&self, registry: &Registry) -> Result<Config<Profile>> {
        placement::load(&self.bytes, registry).with_context(|| self.origin.clone())
    }
}

fn identity(map: &ConfigMap) -> (&str, &str) {
    (map.metadata.namespace.as_deref().unwrap_or("default"), map.metadata.name.as_deref().unwrap_or_default())
}

/// The chart labels two other ConfigMaps alike.
fn is_berths(map: &ConfigMap) -> bool {
    if [live::LAST_GOOD, "-dashboard"].iter().any(|suffix| identity(map).1.ends_with(suffix)) {
        return false;
    }
    let label = map.metadata.labels.as_ref().and_then(|labels| labels.get("app.kubernetes.io/name"));
    label.is_some_and(|name| name == "berth") || identity(map).1 == "berth"
}

impl Inputs {
    /// The objects, and the namespace in force.
    pub fn read(&self, from_cluster: bool, registry: &Registry) -> Result<(World, String)> {
        // A wrong config is refused before a long read, not after it.
        if let Some(path) = self.config.as_deref().filter(|path| path.is_file()) {
            ConfigText::read(path)?.load(registry)?;
        }
        let progress = progress_bar("Reading", "{binary_bytes}");
        let (mut namespace, mut loader) = (self.namespace.clone(), Loader::default());
        if from_cluster {
            let access = Access { kubeconfig: self.kubeconfig.as_deref(), context: self.context.as_deref() };
            let named = self.config_map.as_ref().map(|(namespace, name)| (&**namespace, &**name));
            let wanted = Wanted { policies: !self.files.is_empty(), config: self.config.is_none(), config_map: named };
            namespace.get_or_insert(live::survey(access, wanted, &mut loader, &progress)?);
            progress.reset();
        }
        let namespace = namespace.unwrap_or("default".into());
        loader.read(&self.files, &namespace, &progress)?;
        Ok((loader.finish()?, namespace))
    }

    /// A config that someone else wrote runs no program on this machine unasked.
    pub fn may_call_hooks(&self) -> bool {
        self.call_hooks || self.config.is_some()
    }

    /// Of several installed configs, the one that has the profile `wanted`.
    pub fn config(&self, world: &mut World, wanted: Option<&str>, registry: &Registry) -> Result<ConfigText> {
        if let Some(path) = &self.config {
            return ConfigText::read(path);
        }
        if let Some((namespace, name)) = &self.config_map {
            let map = world.config_maps.iter().rfind(|map| identity(map) == (namespace, name));
            return ConfigText::of(map.with_context(|| format!("there is no ConfigMap {namespace}/{name}"))?);
        }
        let mut installed: Vec<_> = world
            .config_maps
            .iter()
            .rev()
            .filter(|map| is_berths(map))
            .filter_map(|map| ConfigText::of(map).ok())
            .collect();
        installed.sort_by(|a, b| a.origin.cmp(&b.origin));
        installed.dedup_by(|a, b| a.origin == b.origin);
        let has_profile = |text: &ConfigText| {
            text.load(registry).is_ok_and(|config| config.profiles.iter().any(|profile| Some(&*profile.name) == wanted))
        };
        let index = installed.iter().position(has_profile);
        let origins = Vec::from_iter(installed.iter().map(|text| &*text.origin)).join(", ");
        ensure!(
            index.is_some() || installed.len() < 2,
            "berth is installed more than once; choose with --config-map: {origins}"
        );
        let Some(text) = installed.into_iter().nth(index.unwrap_or(0)) else { return Ok(ConfigText::built_in()) };
        world.notes.push(format!("the config is from {}", text.origin));
        Ok(text)
    }
}
