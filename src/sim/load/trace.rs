//! Lists of nodes and pods in CSV, as API objects. The format is that of Alibaba's "openb" trace, with more columns.
//!
//! `hack/openb` compiles this file too, so it uses nothing else of berth's.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};
use serde_json::{Value, json};

const GPU: &str = "nvidia.com/gpu";
const MODEL_LABEL: &str = "alibabacloud.com/gpu-card-model";

/// The driver and the class of the GPUs, where shares are kept.
const GPU_DRIVER: &str = "gpu.openb.example.com";
const NODE_COLUMNS: &str = "sn cpu_milli memory_mib gpu model";
/// The last three are openb's record of what happened, which a simulation works out for itself.
const POD_COLUMNS: &str = "name cpu_milli memory_mib num_gpu gpu_milli gpu_spec creation_time deletion_time duration runtime \
    namespace queue gang min_members priority qos pod_phase scheduled_time";
const RESOURCE_API: &str = "resource.k8s.io/v1";

/// What becomes of a pod that asks for a part of a GPU.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum GpuShares {
    /// It asks a device plugin for a whole one.
    #[default]
    RoundedUp,
    /// GPUs are shareable devices, and pods have claims.
    Kept,
}

#[derive(Debug, PartialEq)]
pub struct TraceObject {
    /// A Node, a Pod with no `schedulerName`, or an object for their devices.
    pub object: Value,
    /// When a pod is created and deleted, in seconds, if the list says.
    pub lifetime: [Option<u64>; 2],
    /// How many seconds a pod runs once it has a node, if the list says.
    pub duration: Option<u64>,
}

fn node(row: &mut Row) -> Result<TraceObject> {
    let (name, mut size, model) = (row.name("sn")?, row.size("gpu")?, model(row.get("model")?)?);
    size["pods"] = "110".into();
    let mut labels =
        json!({"kubernetes.io/hostname": name, "berth.dev/pool": if model.is_empty() { "cpu" } else { &model }});
    if !model.is_empty() {
        labels[MODEL_LABEL] = model.into();
    }
    let (metadata, status) = (json!({"name": name, "labels": labels}), json!({"capacity": size, "allocatable": size}));
    let object = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status});
    Ok(TraceObject { object, lifetime: [None; 2], duration: None })
}

fn pod(row: &mut Row) -> Result<TraceObject> {
    let (name, size) = (row.name("name")?, row.size("num_gpu")?);
    let container = json!({"name": "main", "image": "app", "resources": {"requests": size, "limits": size}});
    let mut spec = json!({"containers": [container], "terminationGracePeriodSeconds": 0});
    // Some of the trace's lists end before these columns.
    let models = row.get("gpu_spec").unwrap_or_default().split('|').map(str::trim);
    let models: Vec<_> = models.filter(|name| !name.is_empty()).map(model).collect::<Result<_>>()?;
    if !models.is_empty() {
        let term = json!({"matchExpressions": [{"key": MODEL_LABEL, "operator": "In", "values": models}]});
        spec["affinity"] =
            json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}});
    }
    let time = |column| row.given(column).map(|_| row.number(column)).transpose();
    let lifetime = [time("creation_time")?, time("deletion_time")?];
    ensure!(lifetime[1].is_none() || lifetime[1] >= lifetime[0], "deletion_time is before creation_time");
    let duration = time("duration")?;
    if let Some(text) = row.given("priority") {
        let priority = whole_number(text).and_then(|number| i32::try_from(number).ok());
        spec["priority"] =
            priority.ok_or_else(|| anyhow!("priority {text:?} is not a whole number of 32 bits"))?.into();
    }
    let object = json!({"apiVersion": "v1", "kind": "Pod", "metadata": pod_metadata(row, &name)?, "spec": spec});
    Ok(TraceObject { object, lifetime, duration })
}

fn pod_metadata(row: &Row, name: &str) -> Result<Value> {
    let label = |column: &str| row.given(column).map(|text| label_value(column, text)).transpose();
    let namespace = row.given("namespace").unwrap_or("default");
    let is_valid =
        is_label_value(namespace) && !namespace.contains(|c: char| c.is_uppercase() || matches!(c, '_' | '.'));
    ensure!(is_valid, "namespace {namespace:?} is not up to 63 lower-case letters, digits and dashes");
    let mut metadata = json!({"namespace": namespace, "name": name});
    if let Some(queue) = label("queue")? {
        metadata["labels"]["berth.dev/queue"] = queue.into();
    }
    if let Some(gang) = label("gang")? {
        let size = if row.given("min_members").is_some() {
            row.number("min_members")?
        } else {
            row.gang_sizes[&row.gang_key()]
        };
        metadata["labels"]["scheduling.x-k8s.io/pod-group"] = gang.into();
        metadata["annotations"]["berth.dev/min-members"] = size.to_string().into();
    }
    if row.given("runtime").is_some() {
        metadata["annotations"]["berth.dev/runtime"] = format!("{}s", row.number("runtime")?.max(1)).into();
    }
    Ok(metadata)
}

/// A spreadsheet may write 12000 as `12000.0` or `1.2000E+04`. `12.000` is refused, since it could also be 12.
fn whole_number(text: &str) -> Option<i64> {
    let digits =
        text.split_once('.').filter(|(_, zeros)| matches!(*zeros, "0" | "00")).map_or(text, |(whole, _)| whole);
    let scientific = || text.parse::<f64>().ok().filter(|number| text.contains(['e', 'E']) && number.fract() == 0.0);
    digits.parse().ok().or_else(|| Some(scientific()? as i64))
}

fn label_value<'a>(column: &str, text: &'a str) -> Result<&'a str> {
    ensure!(is_label_value(text), "{column} {text:?} cannot be the value of a label");
    Ok(text)
}

fn device_object(kind: &str, name: &str, spec: &Value) -> TraceObject {
    let object = json!({"apiVersion": RESOURCE_API, "kind": kind, "metadata": {"name": name}, "spec": spec});
    TraceObject { object, lifetime: [None; 2], duration: None }
}

/// Takes the GPUs out of a node, and returns them as a slice.
fn take_gpus(node: &mut Value, row: &Row) -> Result<Option<TraceObject>> {
    let (name, count) = (row.get("sn")?, row.number("gpu")?);
    ensure!(count <= 128, "gpu {count} is more than the 128 devices that a ResourceSlice can have");
    for list in ["capacity", "allocatable"] {
        node["status"][list].as_object_mut().map(|size| size.remove(GPU));
    }
    let gpu = |index| json!({"name": format!("gpu-{index}"), "allowMultipleAllocations": true, "capacity": {"share": {"value": "1"}}});
    let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
    let spec =
        json!({"driver": GPU_DRIVER, "nodeName": name, "pool": pool, "devices": Value::from_iter((0..count).map(gpu))});
    Ok((count > 0).then(|| device_object("ResourceSlice", name, &spec)))
}

/// Has a pod claim its GPUs from a template, and returns that.
fn claim_gpus(pod: &mut Value, row: &Row) -> Result<Option<TraceObject>> {
    let count = row.number("num_gpu")?;
    if count == 0 {
        return Ok(None);
    }
    let share = row.number("gpu_milli")?;
    ensure!((1..=1000).contains(&share), "gpu_milli {share} is not from 1 to 1000");
    let (name, resources) = (format!("gpu-{count}x{share}"), &mut pod["spec"]["containers"][0]["resources"]);
    for list in ["requests", "limits"] {
        resources[list].as_object_mut().map(|size| size.remove(GPU));
    }
    resources["claims"] = json!([{"name": "gpu"}]);
    pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimTemplateName": name}]);
    let exactly = json!({"deviceClassName": GPU_DRIVER, "count": count, "capacity": {"requests": {"share": format!("{share}m")}}});
    let mut template = device_object(
        "ResourceClaimTemplate",
        &name,
        &json!({"spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}}),
    );
    template.object["metadata"]["namespace"] = pod["metadata"]["namespace"].clone();
    Ok(Some(template))
}

fn model(text: &str) -> Result<String> {
    Ok(if text.is_empty() { text } else { label_value("GPU model", text)? }.into())
}

fn is_label_value(text: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text.chars().all(|c| alphanumeric(c) || "-_.".contains(c))
}

struct Row<'a> {
    header: &'a StringRecord,
    fields: &'a StringRecord,
    line: u64,
    /// The line of each name so far.
    names: &'a mut HashMap<String, u64>,
    /// How many rows each gang has.
    gang_sizes: &'a HashMap<String, u64>,
}

impl Row<'_> {
    fn get(&self, column: &str) -> Result<&str> {
        let index = self.header.iter().position(|name| name.eq_ignore_ascii_case(column));
        let index =
            index.with_context(|| format!("no column {column:?} in the header, {:?}", Vec::from_iter(self.header)))?;
        Ok(&self.fields[index])
    }

    /// `None` if the column is missing, or the cell is empty.
    fn given(&self, column: &str) -> Option<&str> {
        let index = self.header.iter().position(|name| name.eq_ignore_ascii_case(column))?;
        self.fields.get(index).filter(|text| !text.is_empty())
    }

    fn in_namespace(&self, name: &str) -> String {
        format!("{}/{name}", self.given("namespace").unwrap_or("default"))
    }

    fn gang_key(&self) -> String {
        self.in_namespace(self.given("gang").unwrap_or_default())
    }

    fn name(&mut self, column: &str) -> Result<String> {
        let name = self.get(column)?.to_owned();
        let valid = name.split('.').all(is_label_value) && !name.contains(|c: char| c.is_uppercase() || c == '_');
        ensure!(
            valid && name.len() <= 63,
            "{column} {name:?} is not up to 63 lower-case letters, digits, dashes and dots"
        );
        if let Some(first) = self.names.insert(self.in_namespace(&name), self.line) {
            bail!("{column} {name:?} is also on line {first}");
        }
        Ok(name)
    }

    fn number(&self, column: &str) -> Result<u64> {
        let text = self.get(column)?;
        let number = whole_number(text).and_then(|number| u32::try_from(number).ok()).map(u64::from);
        number.ok_or_else(|| anyhow!("{column} {text:?} is not a whole number from 0 to {}", u32::MAX))
    }

    fn size(&self, gpu_column: &str) -> Result<Value> {
        let (cpu, memory) = (self.number("cpu_milli")?, self.number("memory_mib")?);
        let mut size = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
        if let gpus @ 1.. = self.number(gpu_column)? {
            size[GPU] = gpus.to_string().into();
        }
        Ok(size)
    }
}

/// Reads a list of nodes or of pods, and gives `take` each row with its line. Returns the columns that it does not know.
pub fn read(
    text: &str,
    shares: GpuShares,
    mut take: impl FnMut(TraceObject, u64) -> Result<()>,
) -> Result<Vec<String>> {
    // A spreadsheet saves with the list separator of its locale.
    let first_line = text.trim_start().lines().next().unwrap_or_default();
    let delimiter =
        [b';', b'\t', b','].into_iter().max_by_key(|&c| first_line.matches(c as char).count()).unwrap_or(b',');
    let open = || ReaderBuilder::new().delimiter(delimiter).trim(Trim::All).flexible(true).from_reader(text.as_bytes());
    let mut reader = open();
    let header = &reader.headers()?.clone();
    let has = |column: &str| header.iter().any(|name| name.eq_ignore_ascii_case(column));
    ensure!(
        has("sn") || has("name"),
        "line 1: the header has neither sn, for nodes, nor name, for pods: {first_line:.200?}"
    );
    let (parse, mut names) = (if has("sn") { node } else { pod }, HashMap::new());
    let mut gang_sizes = HashMap::new();
    for fields in open().records().take_while(|_| has("gang")) {
        let row = Row { header, fields: &fields?, line: 0, names: &mut HashMap::new(), gang_sizes: &HashMap::new() };
        *gang_sizes.entry(row.gang_key()).or_default() += 1;
    }
    let (mut counted, mut line, mut templates) = (0, 1, HashSet::new());
    if shares == GpuShares::Kept && has("sn") {
        let selector = json!({"cel": {"expression": format!("device.driver == {GPU_DRIVER:?}")}});
        take(device_object("DeviceClass", GPU_DRIVER, &json!({"selectors": [selector]})), line)?;
    }
    for fields in reader.records() {
        let fields = &fields?;
        if fields.iter().all(str::is_empty) {
            continue;
        }
        // csv's own line number is that of the previous record's end, which is wrong after CRLF or a blank line.
        let from = fields.position().map_or(0, csv::Position::byte) as usize;
        let start = text.len() - text[from..].trim_start().len();
        line += text[counted..start].matches('\n').count() as u64;
        counted = start;

        ensure!(
            fields.len() == header.len(),
            "line {line}: {} fields, but the header has {}",
            fields.len(),
            header.len()
        );
        let mut row = Row { header, fields, line, names: &mut names, gang_sizes: &gang_sizes };
        let mut entry = parse(&mut row).with_context(|| format!("line {line}"))?;
        if shares == GpuShares::Kept {
            let devices = if has("sn") { take_gpus } else { claim_gpus }(&mut entry.object, &row);
            let is_new = |it: &TraceObject| templates.insert(it.object["metadata"].to_string());
            devices.with_context(|| format!("line {line}"))?.filter(is_new).map(|it| take(it, line)).transpose()?;
        }
        take(entry, line)?;
    }
    ensure!(!names.is_empty(), "there are no rows below the header");
    let known = if has("sn") { NODE_COLUMNS } else { POD_COLUMNS };
    let is_unknown =
        |name: &&str| !name.is_empty() && !known.split(' ').any(|column| column.eq_ignore_ascii_case(name));
    Ok(header.iter().filter(is_unknown).map(Into::into).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const PODS: &str = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\na,1500,2048,1,500,T4|V100\nb,0,1,0,0,\n";

    fn pods(text: &str) -> Result<Vec<TraceObject>> {
        let mut entries = Vec::new();
        read(text, GpuShares::RoundedUp, |entry, _| {
            entries.push(entry);
            Ok(())
        })?;
        Ok(entries)
    }

    #[test]
    fn a_pod_asks_for_whole_gpus_of_a_model_that_nodes_are_labelled_with() {
        let node = &pods("sn,cpu_milli,memory_mib,gpu,model\nn,32000,4096,2,T4\n").unwrap()[0].object;
        assert_eq!(node["metadata"]["labels"][MODEL_LABEL], "T4");
        let allocatable = json!({"cpu": "32000m", "memory": "4096Mi", "nvidia.com/gpu": "2", "pods": "110"});
        assert_eq!(node["status"]["allocatable"], allocatable);

        let specs: Vec<_> = pods(PODS).unwrap().iter_mut().map(|pod| pod.object["spec"].take()).collect();
        let requests = json!({"cpu": "1500m", "memory": "2048Mi", "nvidia.com/gpu": "1"});
        assert_eq!(specs[0]["containers"][0]["resources"]["requests"], requests);
        assert!(specs[0]["affinity"].to_string().contains(r#"["T4","V100"]"#));
        assert_eq!(specs[1]["affinity"], Value::Null);
    }

    #[test]
    fn a_list_may_end_before_the_models_and_the_times() {
        assert_eq!(pods("name,cpu_milli,memory_mib,num_gpu\na,1,2,3\n").unwrap()[0].lifetime, [None; 2]);
        let timed = "name,cpu_milli,memory_mib,num_gpu,creation_time,deletion_time\na,1,2,3,7,\n";
        assert_eq!(pods(timed).unwrap()[0].lifetime, [Some(7), None]);
    }

    #[test]
    fn a_file_saved_by_a_spreadsheet_reads_the_same() {
        for variant in [
            PODS.replace('\n', "\r\n"),
            format!("\u{feff}{PODS}"),
            PODS.replace("a,1500", r#""a","1500""#),
            PODS.replace(',', ", "),
            PODS.replace(',', ";"),
            PODS.replace(',', "\t"),
            PODS.replace("1500", "1500.0"),
            PODS.replace("1500", "1.5000E+03"),
            format!("{PODS}\n,,,,,\n"),
        ] {
            assert_eq!(pods(&variant).unwrap(), pods(PODS).unwrap(), "{variant:?}");
        }
    }

    #[test]
    fn a_priority_is_a_number_like_any_other_and_a_namespace_is_in_lower_case() {
        let row = |namespace| {
            pods(&format!("name,cpu_milli,memory_mib,num_gpu,priority,namespace\na,1,2,3,-10.0,{namespace}\n"))
        };
        assert_eq!(row("lab").unwrap()[0].object["spec"]["priority"], -10);
        assert!(format!("{:#}", row("LAB").unwrap_err()).contains(r#"namespace "LAB" is not"#));
    }

    #[test]
    fn a_bad_row_gives_its_line_and_the_cause() {
        for (row, error) in [
            ("c,1.5,1,0,0,", r#"line 5: cpu_milli "1.5" is not a whole number"#),
            ("c,1.5E+00,1,0,0,", r#"line 5: cpu_milli "1.5E+00" is not a whole number"#),
            ("c,1,,0,0,", r#"line 5: memory_mib "" is not a whole number"#),
            ("c,1,1", "line 5: 3 fields, but the header has 6"),
            ("a,1,1,0,0,", r#"line 5: name "a" is also on line 2"#),
            ("C,1,1,0,0,", r#"line 5: name "C" is not"#),
            ("c,1,1,1,0,T 4", r#"line 5: GPU model "T 4""#),
        ] {
            for newline in ["\n", "\r\n"] {
                let found = pods(&format!("{PODS}\n{row}\n").replace('\n', newline)).unwrap_err();
                assert!(format!("{found:#}").starts_with(error), "{found:#}");
            }
        }
    }
}
