//! `profiles`: which plugins run at each extension point, merged as kube-scheduler merges them.

use super::{Field, Result, document, unknown};
use crate::model::DEFAULT_SCHEDULER;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Point {
    PreEnqueue,
    QueueSort,
    PreFilter,
    Filter,
    PostFilter,
    PreScore,
    Score,
    Reserve,
    Permit,
    PreBind,
    Bind,
    PostBind,
}

impl Point {
    pub const ALL: [(Self, &str); 12] = [
        (Self::PreEnqueue, "preEnqueue"),
        (Self::QueueSort, "queueSort"),
        (Self::PreFilter, "preFilter"),
        (Self::Filter, "filter"),
        (Self::PostFilter, "postFilter"),
        (Self::PreScore, "preScore"),
        (Self::Score, "score"),
        (Self::Reserve, "reserve"),
        (Self::Permit, "permit"),
        (Self::PreBind, "preBind"),
        (Self::Bind, "bind"),
        (Self::PostBind, "postBind"),
    ];
}

/// What the config needs to know of a plugin.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PluginInfo {
    pub name: &'static str,
    pub points: &'static [Point],
    /// Where a config for a newer kube-scheduler may also list it. berth has nothing for it to do there.
    pub idle_points: &'static [Point],
    /// Its weight in the default `multiPoint` list, if it is in that list.
    pub default_weight: Option<i64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Enabled {
    pub plugin: PluginInfo,
    pub weight: i64,
}

pub(crate) struct ProfileConfig<'a> {
    pub name: &'a str,
    at: Vec<Vec<Enabled>>,
    args: Vec<(&'a str, Field<'a>)>,
    no_args: Field<'a>,
}

impl<'a> ProfileConfig<'a> {
    /// The plugins at `point`, in order.
    pub fn at(&self, point: Point) -> &[Enabled] {
        &self.at[point as usize]
    }

    pub fn args(&self, plugin: &str) -> &Field<'a> {
        self.args.iter().find(|(name, _)| *name == plugin).map_or(&self.no_args, |(_, args)| args)
    }
}

const GANGS: &str = "Coscheduling";
const REMOVED_PLUGINS: [&str; 4] = ["AzureDiskLimits", "CinderLimits", "EBSLimits", "GCEPDLimits"];

pub(super) fn percentage_of_nodes(field: &Field) -> Result<()> {
    if field.int(0..=100)? != Some(100) {
        field.unused("berth always considers every node");
    }
    Ok(())
}

pub(super) fn read_all<'a>(field: &Field<'a>, catalog: &[PluginInfo]) -> Result<Vec<ProfileConfig<'a>>> {
    let mut items = field.items()?;
    if items.is_empty() {
        items.push(field.unset_item());
    }
    let mut profiles: Vec<ProfileConfig> = Vec::new();
    for item in &items {
        let [name_field, percentage, plugins, plugin_config] =
            item.fields(["schedulerName", "percentageOfNodesToScore", "plugins", "pluginConfig"])?;
        let name =
            if items.len() == 1 && !name_field.is_set() { DEFAULT_SCHEDULER } else { name_field.required_text()? };
        name_field.require(profiles.iter().all(|other| other.name != name), format_args!("{name:?} is used twice"))?;
        if name == DEFAULT_SCHEDULER {
            name_field.warn("berth will place the pods of \"default-scheduler\", racing kube-scheduler if that runs");
        }
        percentage_of_nodes(&percentage)?;
        let at = read_plugins(&plugins, catalog)?;
        let args = read_args(&plugin_config, catalog, &at)?;
        profiles.push(ProfileConfig { name, at, args, no_args: plugin_config.unset() });
    }
    Ok(profiles)
}

/// One `{enabled, disabled}` block.
struct PluginSet<'a> {
    enabled: Vec<Enabled>,
    disabled: Vec<&'a str>,
}

impl<'a> PluginSet<'a> {
    /// `point` is `None` for `multiPoint`.
    fn read(field: &Field<'a>, point: Option<(Point, &str)>, catalog: &[PluginInfo]) -> Result<Self> {
        let [enabled, disabled] = field.fields(["enabled", "disabled"])?;
        let mut set = Self { enabled: Vec::new(), disabled: Vec::new() };
        for item in enabled.items()? {
            let [name, weight] = item.fields(["name", "weight"])?;
            let name = name.required_text()?;
            let plugin = find(&item, name, catalog)?.map_err(|cause| item.problem(cause))?;
            if let Some((point, key)) = point {
                item.require(
                    plugin.points.contains(&point) || plugin.idle_points.contains(&point),
                    format_args!("{name} does not extend {key}"),
                )?;
            }
            item.require(set.find(name).is_none(), format_args!("{name} is listed twice"))?;
            set.enabled.push(Enabled { plugin, weight: weight.int32()?.filter(|weight| *weight != 0).unwrap_or(1) });
        }
        for item in disabled.items()? {
            let [name, weight] = item.fields(["name", "weight"])?;
            weight.int32()?;
            let name = name.text()?;
            if name != "*" && catalog.iter().all(|plugin| plugin.name != name) {
                item.unused(&unknown("plugin", name, catalog.iter().map(|plugin| plugin.name)));
            }
            set.disabled.push(name);
        }
        Ok(set)
    }

    fn find(&self, name: &str) -> Option<Enabled> {
        self.enabled.iter().find(|entry| entry.plugin.name == name).copied()
    }

    fn disables(&self, name: &str) -> bool {
        self.disabled.iter().any(|disabled| *disabled == "*" || *disabled == name)
    }
}

/// The plugin, or what to say about a name that is unknown. A name that Kubernetes has retired is an error.
fn find(field: &Field, name: &str, catalog: &[PluginInfo]) -> Result<std::result::Result<PluginInfo, String>> {
    field.require(!REMOVED_PLUGINS.contains(&name), format_args!("{name} was removed; use NodeVolumeLimits"))?;
    let plugin = catalog.iter().find(|plugin| plugin.name == name).copied();
    Ok(plugin.ok_or_else(|| unknown("plugin", name, catalog.iter().map(|plugin| plugin.name))))
}

fn read_plugins(field: &Field, catalog: &[PluginInfo]) -> Result<Vec<Vec<Enabled>>> {
    let others = ["multiPoint", "placementGenerate", "placementScore", "podGroupPostFilter"];
    let keys: [&str; 16] = std::array::from_fn(|index| {
        Point::ALL.get(index).map_or_else(|| others[index - Point::ALL.len()], |(_, key)| key)
    });
    let [at_points @ .., multi_point, generate, score, post_filter] = field.fields(keys)?;
    for for_pod_groups in [generate, score, post_filter] {
        PluginSet::read(&for_pod_groups, None, catalog)?;
        for_pod_groups.unused("Coscheduling places gangs and makes room for them");
    }

    // An entry for a default plugin replaces it in place; the others go last.
    let custom = PluginSet::read(&multi_point, None, catalog)?;
    let defaults = catalog.iter().filter(|plugin| !custom.disables(plugin.name));
    let mut everywhere: Vec<_> = defaults
        .filter_map(|&plugin| Some(Enabled { plugin, weight: plugin.default_weight? }))
        .map(|default| custom.find(default.plugin.name).unwrap_or(default))
        .collect();
    append_missing(&mut everywhere, &custom.enabled);

    let mut at = Vec::new();
    for (field, (point, key)) in at_points.iter().zip(Point::ALL) {
        let own = PluginSet::read(field, Some((point, key)), catalog)?;
        // Configs for scheduler-plugins put it in the place of PrioritySort. The order is the same.
        let sorts_by_gangs =
            custom.find(GANGS).is_some() && [&own, &custom].iter().any(|set| set.disables("PrioritySort"));
        let inherited: Vec<_> = (everywhere.iter().copied())
            .filter(|entry| entry.plugin.points.contains(&point) && !own.disables(entry.plugin.name))
            .filter(|entry| point != Point::QueueSort || entry.plugin.name != GANGS || sorts_by_gangs)
            .collect();
        let mut merged: Vec<_> =
            own.enabled.iter().filter(|entry| lists(&inherited, entry.plugin.name)).copied().collect();
        append_missing(&mut merged, &inherited);
        append_missing(&mut merged, &own.enabled);
        match point {
            Point::QueueSort => field.require(merged.len() == 1, "needs exactly one plugin; enable PrioritySort")?,
            Point::Bind => field.require(!merged.is_empty(), "needs a plugin; enable DefaultBinder")?,
            _ => {}
        }
        at.push(merged);
    }
    Ok(at)
}

fn lists(entries: &[Enabled], name: &str) -> bool {
    entries.iter().any(|entry| entry.plugin.name == name)
}

fn append_missing(entries: &mut Vec<Enabled>, more: &[Enabled]) {
    for entry in more {
        if !lists(entries, entry.plugin.name) {
            entries.push(*entry);
        }
    }
}

fn read_args<'a>(field: &Field<'a>, catalog: &[PluginInfo], at: &[Vec<Enabled>]) -> Result<Vec<(&'a str, Field<'a>)>> {
    let mut all: Vec<(&str, Field)> = Vec::new();
    for item in field.items()? {
        let [name, args] = item.fields(["name", "args"])?;
        let name = name.text()?;
        item.require(all.iter().all(|(other, _)| *other != name), format_args!("{name} is configured twice"))?;
        if let Err(cause) = find(&item, name, catalog)? {
            item.unused(&cause);
        } else {
            document::check_type_fields(&args, &format!("{name}Args"), false)?;
            if !at.iter().any(|entries| lists(entries, name)) {
                item.unused(&format!("{name} is not enabled in this profile"));
            }
        }
        all.push((name, args));
    }
    Ok(all)
}
