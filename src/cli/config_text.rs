//! Finds a config: in a file, or in the ConfigMaps of a cluster or an input.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::ConfigMap;

use crate::{
    config::{self, Config},
    framework::Registry,
    live,
    placement::{self, Profile},
    sim::LoadedCluster,
    wire::MOVE_LOG_KEY,
};

/// The text of a config that has not been validated yet, and where it came from.
pub(super) struct ConfigText {
    origin: String,
    bytes: Vec<u8>,
}

const BUILT_IN_ORIGIN: &str = "the built-in config";

impl ConfigText {
    pub fn built_in() -> Self {
        Self { origin: BUILT_IN_ORIGIN.into(), bytes: config::BUILT_IN.into() }
    }

    pub fn is_built_in(&self) -> bool {
        self.origin == BUILT_IN_ORIGIN
    }

    /// The file may also be a ConfigMap's manifest.
    pub fn read(path: &Path) -> Result<Self> {
        let (origin, file) = (path.display().to_string(), if path == "-" { Path::new("/dev/stdin") } else { path });
        let bytes = config::read_file(file).with_context(|| origin.clone())?;
        match serde_saphyr::from_slice::<ConfigMap>(&bytes) {
            Ok(map) if map.data.is_some() => Self::of(&map),
            _ => Ok(Self { origin, bytes }),
        }
    }

    fn of(map: &ConfigMap) -> Result<Self> {
        let (namespace, name) = identity(map);
        let origin = format!("ConfigMap {namespace}/{name}");
        Ok(Self { bytes: live::config_in(map.clone()).map_err(|cause| anyhow!("{origin}: {cause}"))?, origin })
    }

    /// The config that a berth watching this ConfigMap would run with, and a note that says which one that is.
    fn in_force((namespace, name): NamespacedName, all: &[ConfigMap], registry: &Registry) -> Result<(Self, String)> {
        let valid = |name: &str| {
            let map = all.iter().rfind(|map| identity(map) == (namespace, name));
            let text = Self::of(map.with_context(|| format!("there is no ConfigMap {namespace}/{name}"))?)?;
            text.load(registry).map(|_| text)
        };
        let error = match valid(name) {
            Ok(text) => {
                let note = format!("the config is from {}", text.origin);
                return Ok((text, note));
            }
            Err(error) => error,
        };
        let Ok(text) = valid(&format!("{name}{}", live::LAST_GOOD)) else { return Err(error) };
        let note = format!("the config is from {}, which berth falls back on: {error:#}", text.origin);
        Ok((text, note))
    }

    /// The config in the ConfigMap `named`. Without a name, the installed config that has the profile `wanted`,
    /// or else one that `wanted` is a misspelling of.
    pub fn installed(
        loaded: &mut LoadedCluster,
        named: Option<NamespacedName>,
        wanted: Option<&str>,
        registry: &Registry,
    ) -> Result<Self> {
        let all = &loaded.config_maps;
        let maps = named.map_or_else(|| installations(all), |named| vec![named]);
        let mut found: Vec<_> = maps.iter().map(|map| Self::in_force(*map, all, registry)).collect();
        let profiles =
            |found: &Result<(Self, _)>| Some(found.as_ref().ok()?.0.load(registry).ok()?.settings.schedulers);
        let profiles: Vec<_> = found.iter().map(|found| profiles(found).unwrap_or_default()).collect();
        let index = wanted.and_then(|wanted| {
            let exact = profiles.iter().position(|names| names.iter().any(|name| **name == *wanted));
            exact.or_else(|| profiles.iter().position(|names| config::near_miss(wanted, names).is_some()))
        });
        let names = Vec::from_iter(maps.iter().map(|(namespace, name)| format!("{namespace}/{name}"))).join(", ");
        ensure!(
            index.is_some() || found.len() < 2,
            "berth is installed more than once; choose with --config-map: {names}"
        );
        if found.is_empty() {
            return Ok(Self::built_in());
        }
        let (text, note) = found.swap_remove(index.unwrap_or(0))?;
        loaded.notes.push(note);
        Ok(text)
    }

    pub fn load(&self, registry: &Registry) -> Result<Config<Profile>> {
        placement::load(&self.bytes, registry).with_context(|| self.origin.clone())
    }
}

/// A namespace and a name.
type NamespacedName<'a> = (&'a str, &'a str);

fn identity(map: &ConfigMap) -> NamespacedName<'_> {
    (map.metadata.namespace.as_deref().unwrap_or("default"), map.metadata.name.as_deref().unwrap_or_default())
}

/// The ConfigMaps that installed berths watch. If none holds a config, those whose last good copy holds one.
fn installations(all: &[ConfigMap]) -> Vec<NamespacedName<'_>> {
    let (mut originals, mut copied) = (BTreeSet::new(), BTreeSet::new());
    for map in all.iter().filter(|map| ConfigText::of(map).is_ok()) {
        let ((namespace, name), labels) = (identity(map), map.metadata.labels.as_ref());
        let original = name.strip_suffix(live::LAST_GOOD);
        let label = labels.and_then(|labels| labels.get(live::NAME_LABEL));
        // The chart puts the same label on the ConfigMaps of its dashboard and of the log of moves.
        if (label.is_some_and(|name| name == "berth") || original.unwrap_or(name) == "berth")
            && !(name.ends_with("-dashboard")
                || (name.ends_with("-moves") && map.data.as_ref().is_some_and(|data| data.contains_key(MOVE_LOG_KEY))))
        {
            if original.is_some() { &mut copied } else { &mut originals }.insert((namespace, original.unwrap_or(name)));
        }
    }
    Vec::from_iter(if originals.is_empty() { copied } else { originals })
}
