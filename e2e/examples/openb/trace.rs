//! The trace's CSV files, and the API objects that their rows stand for.

use std::collections::HashMap;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, bail, ensure};
use berth_e2e::{Node, Pod, node, pod};
use csv::{ReaderBuilder, StringRecord, Trim};
use serde_json::json;

const MODEL_LABEL: &str = "alibabacloud.com/gpu-card-model";

pub struct Trace {
    pub nodes: Vec<NodeRow>,
    pub pods: Vec<PodRow>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Size {
    cpu_milli: u64,
    memory_mib: u64,
    gpus: u64,
}

#[derive(Debug, PartialEq)]
pub struct NodeRow {
    name: String,
    size: Size,
    model: String,
}

#[derive(Debug, PartialEq)]
pub struct PodRow {
    name: String,
    size: Size,
    /// Empty if any model will do.
    models: Vec<String>,
}

impl Trace {
    pub fn read(nodes: &Path, pods: &Path) -> Result<Self> {
        Ok(Self { nodes: read_file(nodes, NodeRow::parse)?, pods: read_file(pods, PodRow::parse)? })
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let totals = |what, sizes: Vec<Size>| {
            let sum = |part: fn(&Size) -> u64| sizes.iter().map(part).sum::<u64>();
            let cpus = sum(|size| size.cpu_milli) as f64 / 1000.0;
            let (memory, gpus) = (sum(|size| size.memory_mib), sum(|size| size.gpus));
            format!("{} {what}: {cpus} CPUs, {memory} MiB, {gpus} GPUs", sizes.len())
        };
        let nodes = totals("nodes", self.nodes.iter().map(|node| node.size).collect());
        let pods = totals("pods", self.pods.iter().map(|pod| pod.size).collect());
        let choosy = self.pods.iter().filter(|pod| !pod.models.is_empty()).count();
        write!(f, "{nodes}\n{pods}; {choosy} need certain GPU models")
    }
}

impl NodeRow {
    fn parse(row: &mut Row) -> Result<Self> {
        Ok(Self { name: row.name("sn")?, size: row.size("gpu")?, model: model(row.get("model")?)? })
    }

    pub fn object(&self) -> Node {
        let Size { cpu_milli, memory_mib, gpus } = self.size;
        let mut node = node(&self.name).cpu(format!("{cpu_milli}m")).memory(format!("{memory_mib}Mi"));
        if gpus > 0 {
            node = node.gpus(gpus);
        }
        if !self.model.is_empty() {
            node = node.label(MODEL_LABEL, &self.model);
        }
        node
    }
}

impl PodRow {
    fn parse(row: &mut Row) -> Result<Self> {
        // Some of the trace's lists end before this column.
        let models = row.get("gpu_spec").unwrap_or_default().split('|').map(str::trim);
        Ok(Self {
            models: models.filter(|name| !name.is_empty()).map(model).collect::<Result<_>>()?,
            name: row.name("name")?,
            size: row.size("num_gpu")?,
        })
    }

    pub fn object(&self) -> Pod {
        let Size { cpu_milli, memory_mib, gpus } = self.size;
        let mut pod = pod(&self.name).cpu(format!("{cpu_milli}m")).memory(format!("{memory_mib}Mi"));
        if gpus > 0 {
            pod = pod.gpus(gpus);
        }
        if !self.models.is_empty() {
            let term = json!({"matchExpressions": [{"key": MODEL_LABEL, "operator": "In", "values": self.models}]});
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
            pod = pod.spec(json!({"affinity": {"nodeAffinity": required}}));
        }
        pod
    }
}

fn model(text: &str) -> Result<String> {
    ensure!(text.is_empty() || is_label_value(text), "GPU model {text:?} cannot be the value of a label");
    Ok(text.into())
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
}

impl Row<'_> {
    fn get(&self, column: &str) -> Result<&str> {
        let index = self.header.iter().position(|name| name.eq_ignore_ascii_case(column));
        let index = index.with_context(|| {
            format!("no column {column:?} among the header's comma-separated names, {:?}", Vec::from_iter(self.header))
        })?;
        Ok(&self.fields[index])
    }

    fn name(&mut self, column: &str) -> Result<String> {
        let name = self.get(column)?.to_owned();
        let valid = name.split('.').all(is_label_value) && !name.contains(|c: char| c.is_uppercase() || c == '_');
        ensure!(
            valid && name.len() <= 63,
            "{column} {name:?} is not up to 63 lower-case letters, digits, dashes and dots"
        );
        if let Some(first) = self.names.insert(name.clone(), self.line) {
            bail!("{column} {name:?} is also on line {first}");
        }
        Ok(name)
    }

    fn size(&self, gpu_column: &str) -> Result<Size> {
        let number = |column| {
            let text = self.get(column)?;
            let digits = text.strip_suffix(".0").unwrap_or(text);
            let number = digits.parse::<u32>().map(u64::from);
            number.map_err(|_| anyhow!("{column} {text:?} is not a whole number from 0 to {}", u32::MAX))
        };
        Ok(Size { cpu_milli: number("cpu_milli")?, memory_mib: number("memory_mib")?, gpus: number(gpu_column)? })
    }
}

fn read_file<T>(path: &Path, parse: fn(&mut Row) -> Result<T>) -> Result<Vec<T>> {
    let read = || read_rows(&fs::read_to_string(path)?, parse);
    read().with_context(|| path.display().to_string())
}

fn read_rows<T>(text: &str, parse: fn(&mut Row) -> Result<T>) -> Result<Vec<T>> {
    let mut reader = ReaderBuilder::new().trim(Trim::All).flexible(true).from_reader(text.as_bytes());
    let header = &reader.headers()?.clone();
    let (mut rows, mut names) = (Vec::new(), HashMap::new());
    let (mut counted, mut line) = (0, 1);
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
        let row = parse(&mut Row { header, fields, line, names: &mut names });
        rows.push(row.with_context(|| format!("line {line}"))?);
    }
    ensure!(!rows.is_empty(), "no rows");
    Ok(rows)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const PODS: &str = "name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\na,1500,2048,1,500,T4|V100\nb,0,1,0,0,\n";

    fn pods(text: &str) -> Result<Vec<PodRow>> {
        read_rows(text, PodRow::parse)
    }

    #[test]
    fn a_pod_asks_for_whole_gpus_of_a_model_that_nodes_are_labelled_with() {
        let nodes = read_rows("sn,cpu_milli,memory_mib,gpu,model\nn,32000,4096,2,T4\n", NodeRow::parse).unwrap();
        let node = Value::from(nodes[0].object());
        assert_eq!(node["metadata"]["labels"][MODEL_LABEL], "T4");
        let allocatable = json!({"cpu": "32000m", "memory": "4096Mi", "nvidia.com/gpu": "2", "pods": "110"});
        assert_eq!(node["status"]["allocatable"], allocatable);

        let specs: Vec<_> = pods(PODS).unwrap().iter().map(|pod| Value::from(pod.object())["spec"].take()).collect();
        let resources = json!({"requests": {"cpu": "1500m", "memory": "2048Mi"}, "limits": {"nvidia.com/gpu": "1"}});
        assert_eq!(specs[0]["containers"][0]["resources"], resources);
        assert!(specs[0]["affinity"].to_string().contains(r#"["T4","V100"]"#));
        assert_eq!(specs[1]["affinity"], Value::Null);
    }

    #[test]
    fn a_list_may_end_before_the_models() {
        let rows = pods("name,cpu_milli,memory_mib,num_gpu,gpu_milli\na,1,2,3,4\n").unwrap();
        let size = Size { cpu_milli: 1, memory_mib: 2, gpus: 3 };
        assert_eq!(rows, [PodRow { name: "a".into(), size, models: vec![] }]);
    }

    #[test]
    fn a_file_saved_by_a_spreadsheet_reads_the_same() {
        for variant in [
            PODS.replace('\n', "\r\n"),
            format!("\u{feff}{PODS}"),
            PODS.replace("a,1500", r#""a","1500""#),
            PODS.replace(',', ", "),
            PODS.replace("1500", "1500.0"),
            format!("{PODS}\n,,,,,\n"),
        ] {
            assert_eq!(pods(&variant).unwrap(), pods(PODS).unwrap(), "{variant:?}");
        }
    }

    #[test]
    fn a_bad_row_gives_its_line_and_the_cause() {
        for (row, error) in [
            ("c,1.5,1,0,0,", r#"line 5: cpu_milli "1.5" is not a whole number"#),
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
