//! Finds a config: in a file, or in the ConfigMaps of a cluster or an input.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::core::v1::ConfigMap;

use crate::{
    config::{self, Config},
    live,
    placement::{self, Profile},
    plugin::Registry,
    sim::World,
};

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

    /// The config inside, if this is a ConfigMap's manifest.
    pub fn unwrapped(self) -> Result<Self> {
        match serde_saphyr::from_slice::<ConfigMap>(&self.bytes) {
            Ok(map) if map.data.is_some() => Self::of(&map),
            _ => Ok(self),
        }
    }

    /// What a berth that follows this ConfigMap runs with, and a note that says so.
    fn in_force(map: &ConfigMap, all: &[ConfigMap], registry: &Registry) -> Result<(Self, String)> {
        let valid = |map| Self::of(map).and_then(|text| text.load(registry).map(|_| text));
        let error = match valid(map) {
            Ok(text) => {
                let note = format!("the config is from {}", text.origin);
                return Ok((text, note));
            }
            Err(error) => error,
        };
        let (namespace, name) = identity(map);
        let copy = find(all, (namespace, &format!("{name}{}", live::LAST_GOOD)));
        let Some(text) = copy.and_then(|copy| valid(copy).ok()) else { return Err(error) };
        let note = format!("the config is from {}, as berth's is, because of {error:#}", text.origin);
        Ok((text, note))
    }

    /// That of the ConfigMap which is `named`; else, of the installed ones, that with the profile `wanted`.
    pub fn installed(
        world: &mut World,
        named: Option<(&str, &str)>,
        wanted: Option<&str>,
        registry: &Registry,
    ) -> Result<Self> {
        let all = &world.config_maps;
        let mut maps: Vec<_> = match named {
            Some((namespace, name)) => {
                vec![
                    find(all, (namespace, name))
                        .with_context(|| format!("there is no ConfigMap {namespace}/{name}"))?,
                ]
            }
            None => all.iter().rev().filter(|map| is_berths(map) && Self::of(map).is_ok()).collect(),
        };
        maps.sort_by_key(|map| identity(map));
        maps.dedup_by_key(|map| identity(map));
        let mut found: Vec<_> = maps.iter().map(|map| Self::in_force(map, all, registry)).collect();
        let has_profile = |(text, _): &(Self, _)| {
            text.load(registry).is_ok_and(|config| config.profiles.iter().any(|profile| Some(&*profile.name) == wanted))
        };
        let index = found.iter().position(|found| found.as_ref().is_ok_and(has_profile));
        let names = Vec::from_iter(maps.iter().map(|map| <[_; 2]>::from(identity(map)).join("/"))).join(", ");
        ensure!(
            index.is_some() || found.len() < 2,
            "berth is installed more than once; choose with --config-map: {names}"
        );
        if found.is_empty() {
            return Ok(Self::built_in());
        }
        let (text, note) = found.swap_remove(index.unwrap_or(0))?;
        world.notes.push(note);
        Ok(text)
    }

    pub fn load(&self, registry: &Registry) -> Result<Config<Profile>> {
        placement::load(&self.bytes, registry).with_context(|| self.origin.clone())
    }
}

fn identity(map: &ConfigMap) -> (&str, &str) {
    (map.metadata.namespace.as_deref().unwrap_or("default"), map.metadata.name.as_deref().unwrap_or_default())
}

/// A later one replaces its namesake.
fn find<'a>(all: &'a [ConfigMap], wanted: (&str, &str)) -> Option<&'a ConfigMap> {
    all.iter().rfind(|map| identity(map) == wanted)
}

/// The chart labels two other ConfigMaps alike.
fn is_berths(map: &ConfigMap) -> bool {
    if [live::LAST_GOOD, "-dashboard"].iter().any(|suffix| identity(map).1.ends_with(suffix)) {
        return false;
    }
    let label = map.metadata.labels.as_ref().and_then(|labels| labels.get("app.kubernetes.io/name"));
    label.is_some_and(|name| name == "berth") || identity(map).1 == "berth"
}
