//! Tables with a row for each picture: `metadata.jsonl` and `metadata.csv`, as Hugging Face's
//! `imagefolder` has them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::Read,
    path::Path,
};

use crc32c::crc32c_append;
use serde_json::{Map, Value};
use splashdown_base::text;
use splashdown_checkpoint::Key;

use super::sidecars::parse_label;
use super::source::Source;
use super::walk::{extension, file_of, folder_of, joined};
use crate::error::{At, Result, ensure, invalid};
use crate::shards::manifest::Skipped;

pub type Row = Map<String, Value>;

#[derive(Default)]
pub struct Metadata {
    /// The rows that no picture has taken yet, by the picture's name in the data.
    rows: BTreeMap<String, Row>,
    /// Every label, if one of them is not a number.
    classes: Vec<Key>,
    pub has_labels: bool,
}

impl Metadata {
    /// Reads the file if it is such a table, and answers whether it is.
    pub fn read(&mut self, root: &Path, name: &str) -> Result<bool> {
        let parse = match &*file_of(name).to_lowercase() {
            "metadata.jsonl" => json_rows,
            "metadata.csv" => csv_rows,
            _ => return Ok(false),
        };
        let path = root.join(name);
        let read = || {
            ensure!(path.is_file(), "it is not a plain file");
            parse(&text::decode(&fs::read(&path)?)?)
        };
        let rows = read().at(name)?;
        if !rows.iter().any(|row| row.contains_key("file_name")) {
            return Ok(false);
        }
        for (number, row) in (1..).zip(rows) {
            let file = row.get("file_name").and_then(Value::as_str);
            let file = file.ok_or_else(|| invalid!("{name}: row {number} has no `file_name`"))?;
            let file = joined(folder_of(name), file.replace('\\', "/").trim_start_matches("./"));
            ensure!(!self.rows.contains_key(&file), "{name}: {file} has more than one row");
            self.rows.insert(file, row);
        }
        Ok(true)
    }

    /// Numbers the labels, once every table has been read. Returns their names if they are words.
    pub fn number_labels(&mut self) -> Vec<String> {
        let labels: BTreeSet<_> = self.rows.values().filter_map(label).map(Key::Name).collect();
        self.has_labels = !labels.is_empty();
        if labels.iter().any(|label| label.text().parse::<i64>().is_err()) {
            self.classes.extend(labels);
        }
        self.classes.iter().map(Key::to_string).collect()
    }

    pub fn attach(&mut self, source: &mut Source) {
        let Some(row) = self.rows.remove(&source.name) else { return };
        if let Some(label) = label(&row) {
            let place = self.classes.binary_search(&Key::Name(label.clone()));
            source.set_label(place.or_else(|_| parse_label(label.as_bytes())));
        }
        source.stamp = crc32c_append(source.stamp, Value::from(row.clone()).to_string().as_bytes());
        source.row = Some(row);
    }

    /// The pictures that have a row and were not found.
    pub fn missing(self) -> impl Iterator<Item = Skipped> {
        let cause = "the metadata names it, but there is no such picture";
        self.rows.into_keys().map(|source| Skipped { source, cause: cause.to_owned() })
    }
}

/// The first of these columns that has a value, in whichever case it is spelt.
fn column<'a>(row: &'a Row, names: &[&str]) -> Option<&'a Value> {
    let named = |name: &&str| row.iter().find(|(column, _)| column.eq_ignore_ascii_case(name));
    names.iter().filter_map(named).map(|(_, value)| value).find(|it| !it.is_null() && *it != "")
}

/// The caption in a row. A list of captions is joined with newlines.
pub fn caption(row: &Row) -> Option<String> {
    Some(match column(row, &["text", "caption", "prompt", "captions"])? {
        Value::Array(captions) => captions.iter().map(as_text).collect::<Vec<_>>().join("\n"),
        caption => as_text(caption),
    })
}

fn label(row: &Row) -> Option<String> {
    let label = column(row, &["label", "class"]).filter(|it| !it.is_array() && !it.is_object());
    label.map(|label| as_text(label).trim().to_owned())
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn json_rows(text: &str) -> Result<Vec<Row>> {
    let rows = serde_json::Deserializer::from_str(text).into_iter();
    rows.collect::<Result<_, _>>().map_err(|why| invalid!("{why}"))
}

fn csv_rows(text: &str) -> Result<Vec<Row>> {
    let header = text.lines().next().unwrap_or_default();
    ensure!(
        header.contains(',') || !header.contains([';', '\t']) || !header.contains("file_name"),
        "its columns are separated by semicolons or tabs: save it with commas"
    );
    let rows = csv::Reader::from_reader(text.as_bytes()).into_deserialize();
    let row = |cells: BTreeMap<String, String>| {
        cells.into_iter().map(|(column, cell)| (column, cell.into())).collect()
    };
    rows.map(|cells| cells.map(row).map_err(|why| invalid!("{why}"))).collect()
}

/// What a table that is not parsed seems to list for the pictures.
pub enum Table {
    Captions,
    Labels,
    Either,
}

impl Table {
    const TABLE_EXTENSIONS: [&str; 5] = ["csv", "tsv", "jsonl", "parquet", "xlsx"];

    pub fn may_be(name: &str) -> bool {
        let ending = extension(name);
        Self::TABLE_EXTENSIONS.contains(&&*ending)
            || ["json", "txt", "mat", "xml"].contains(&&*ending)
    }

    /// Guesses from the file's name, and then from the names of its first columns or fields.
    pub fn of(root: &Path, name: &str) -> Option<Self> {
        let by_words = |text: &str| {
            let text = text.to_lowercase();
            let has = |words: &[&str]| words.iter().any(|word| text.contains(word));
            if has(&["caption", "prompt", "\"text\"", ",text", "text,", "\ttext"]) {
                Some(Self::Captions)
            } else {
                has(&["label", "annotation"]).then_some(Self::Labels)
            }
        };
        let path = root.join(name);
        let mut start = Vec::new();
        if extension(name) != "txt" && path.is_file() {
            // A file that cannot be read is judged by its name alone.
            let _ = File::open(path).and_then(|file| file.take(512).read_to_end(&mut start));
        }
        let has_rows = Self::TABLE_EXTENSIONS.contains(&&*extension(name));
        by_words(name)
            .or_else(|| by_words(&String::from_utf8_lossy(&start)))
            .or(has_rows.then_some(Self::Either))
    }
}
