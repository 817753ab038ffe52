//! The file of `--prices`.

use std::{cell::RefCell, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, bail, ensure};
use csv::{ReaderBuilder, StringRecord, Trim};
use serde_json::Value;

use crate::{config::Field, framework::PriceTable, model::Requirement};

const MAX_BYTES: u64 = 1 << 20;

pub(super) fn read(path: &Path) -> Result<PriceTable> {
    let load = || {
        let mut text = String::new();
        let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(std::fs::File::open(path)?);
        decoded.take(MAX_BYTES + 1).read_to_string(&mut text)?;
        ensure!(text.len() as u64 <= MAX_BYTES, "the file is larger than the limit of 1 MiB");
        let is_csv =
            path.extension().is_some_and(|it| it.eq_ignore_ascii_case("csv") || it.eq_ignore_ascii_case("tsv"));
        let table = if is_csv { from_csv(&text) } else { from_yaml(&text) }?;
        ensure!(!table.is_empty(), "the file has no prices");
        Ok(table)
    };
    load().with_context(|| format!("--prices {}", path.display()))
}

/// Either the form of TightPack's `prices`, or a map from each type to its price or to `{price, spotPrice}`.
fn from_yaml(text: &str) -> Result<PriceTable> {
    let mut documents: Vec<Value> =
        serde_saphyr::from_multiple_with_options(text, serde_saphyr::options! { with_snippet: false }).map_err(
            |error| {
                anyhow!("not valid YAML or JSON: {}", error.render_with_formatter(&serde_saphyr::UserMessageFormatter))
            },
        )?;
    documents.retain(|document| !document.is_null());
    ensure!(documents.len() < 2, "the file has {} documents, and must have one", documents.len());
    let (value, warnings) = (documents.pop().unwrap_or_default(), RefCell::default());
    ensure!(!value.is_string(), "expected a map of prices; the name of a CSV file must end in .csv");
    let root = Field::root(&value, &warnings);
    if root.get("nodes").is_set() || root.get("label").is_set() {
        return Ok(PriceTable::read(&root)?.unwrap_or_else(|| PriceTable::new(None)));
    }
    let mut table = PriceTable::new(None);
    for (node_type, entry) in root.entries()? {
        let [price, spot_price] = if value[node_type].is_object() {
            entry.fields(["price", "spotPrice"])?
        } else {
            [entry.clone(), entry.unset()]
        };
        table.read_prices(node_type, &price, &spot_price)?;
    }
    Ok(table)
}

/// The positions of the columns. The first has the node's type.
struct Columns {
    on_demand: Option<usize>,
    spot: Option<usize>,
    /// It says whether a row's price is that of a spot node.
    capacity_type: Option<usize>,
    count: usize,
}

impl Columns {
    fn of_header(header: &StringRecord) -> Result<Self> {
        let mut columns = Self { on_demand: None, spot: None, capacity_type: None, count: header.len() };
        let first = header.get(0).unwrap_or_default();
        ensure!(!first.to_lowercase().contains("price"), "the first column must be the node's type, not {first:?}");
        for (index, name) in header.iter().map(str::to_lowercase).enumerate().skip(1) {
            let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
            let column = match () {
                () if has(&["capacity", "lifecycle"]) && !has(&["price"]) => &mut columns.capacity_type,
                () if has(&["spot"]) => &mut columns.spot,
                () if has(&["price", "cost", "demand", "hour"]) => &mut columns.on_demand,
                () => continue,
            };
            if let Some(other) = column.replace(index) {
                bail!("the columns {:?} and {:?} seem to say the same; keep one", &header[other], &header[index]);
            }
        }
        ensure!(
            columns.on_demand.or(columns.spot).is_some(),
            "the header has no column such as price or spotPrice, and the line is no row of prices"
        );
        Ok(columns)
    }

    fn read_row(&self, row: &StringRecord, delimiter: u8, table: &mut PriceTable) -> Result<()> {
        ensure!(row.len() <= self.count, "{} fields, but the first line has {}", row.len(), self.count);
        let cell = |column: Option<usize>| column.and_then(|index| row.get(index)).filter(|text| !text.is_empty());
        let node_type = cell(Some(0)).context("the node's type is empty")?;
        let is_spot_row =
            match cell(self.capacity_type).map(|text| text.to_lowercase().replace(['-', '_', ' '], "")).as_deref() {
                None | Some("ondemand") => false,
                Some("spot") => true,
                Some(other) => bail!("the capacity type {other:?} is neither spot nor on-demand"),
            };
        ensure!(cell(self.on_demand).or(cell(self.spot)).is_some(), "{node_type:?} has no price");
        for (text, is_spot) in [(cell(self.on_demand), is_spot_row), (cell(self.spot), true)] {
            let Some(text) = text else { continue };
            let price =
                number(text, delimiter).with_context(|| format!("the price {text:?} is not a number such as 0.096"))?;
            table.add(node_type, is_spot, price).map_err(|cause| anyhow!("the price {cause}"))?;
        }
        Ok(())
    }
}

/// A spreadsheet adds a currency's sign, and writes a decimal comma where it separates fields with a semicolon.
fn number(text: &str, delimiter: u8) -> Option<f64> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || "$€£¥".contains(c));
    if delimiter == b';' { text.replace(',', ".").parse() } else { text.parse() }.ok()
}

fn from_csv(text: &str) -> Result<PriceTable> {
    let is_row = |(_, line): &(usize, &str)| {
        !(line.trim_start().starts_with('#') || line.trim_matches([',', ';', '\t', ' ', '"']).is_empty())
    };
    let mut lines = (1..).zip(text.lines()).filter(is_row).peekable();
    let first = lines.peek().map_or("", |(_, line)| line);
    let delimiter = [b';', b'\t'].into_iter().find(|sign| first.contains(char::from(*sign))).unwrap_or(b',');
    let split = |line: &str| {
        let mut reader =
            ReaderBuilder::new().delimiter(delimiter).trim(Trim::All).has_headers(false).from_reader(line.as_bytes());
        reader.records().next().transpose().map(Option::unwrap_or_default)
    };
    let header = split(first)?;
    let (mut columns, mut table) = (
        Columns { on_demand: Some(1), spot: Some(2), capacity_type: None, count: header.len() },
        PriceTable::new(None),
    );
    if let Some((line, _)) = lines.next_if(|_| header.iter().skip(1).all(|cell| number(cell, delimiter).is_none())) {
        columns = Columns::of_header(&header).with_context(|| format!("line {line}"))?;
        table = PriceTable::new(header.get(0).filter(|name| name.contains('/') && Requirement::is_key(name)));
    } else {
        ensure!(header.len() <= 3, "with more than a type, a price and a spot price, the file needs a header");
    }
    for (line, text) in lines {
        columns.read_row(&split(text)?, delimiter, &mut table).with_context(|| format!("line {line}"))?;
    }
    Ok(table)
}
