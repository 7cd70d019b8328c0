//! The source role for files from anywhere else. Each is a table, with a column for every key that its objects have.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::io::BufRead;

use indexmap::IndexMap;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use sqlflow_sdk::rows::{Cell, Row, RowFeed};
use sqlflow_sdk::*;

const EXTENSIONS: [&str; 2] = ["jsonl", "ndjson"];
const MAX_COLUMNS: usize = 1000;

/// Each value as it is written, so that no digit of a number is lost.
type Object = IndexMap<String, Box<RawValue>>;

pub struct PlainFiles {
    patterns: TablePatterns,
    copies_once: bool,
    rows: RowFeed,
}

impl PlainFiles {
    pub fn new(context: &SourceContext) -> Result<Self> {
        let copies_once = context.capture_mode == CaptureMode::None;
        Ok(Self { patterns: TablePatterns::of(context)?, copies_once, rows: RowFeed::default() })
    }
}

impl Source for PlainFiles {
    fn discover(&mut self) -> Result<Catalog> {
        let (files, others) = table_files()?;
        let ids = names::table_ids(files.iter());
        let outline = |file: &String| Table::new(ids[file], table_name(file).unwrap_or_default(), Vec::new());
        let mut catalog = self.patterns.select(files.iter().map(outline).collect())?;
        catalog.tables.iter_mut().try_for_each(find_columns)?;
        for empty in catalog.tables.extract_if(.., |table| table.columns.is_empty()) {
            catalog.notes.push(format!("{} has no keys to make columns of, and is left out.", file_of(&empty)?));
        }
        if !others.is_empty() {
            let others = others.join(", ");
            catalog.notes.push(format!("Left out, since they do not end in .jsonl or .ndjson: {others:.2000}"));
        }
        Ok(catalog)
    }

    fn preview(&mut self, _: Catalog, _: Option<String>) -> Result<Plan> {
        let problem = "These files have no log, so they can be copied only once. Set capture = \"none\" in [source], or \
                       give --capture none beside --from.";
        Ok(Plan::with_problems((!self.copies_once).then(|| problem.into())))
    }

    fn new_snapshot(&mut self) -> Result<Snapshot> {
        Ok(Position::new("plain files", 0).into())
    }

    fn open_chunk(&mut self, snapshot: Snapshot, table: Table, _: String) -> Result<Order> {
        let columns = table.columns.clone();
        self.rows = RowFeed::new(table.clone(), objects(file_of(&table)?, move |object| row(&columns, object)));
        Ok(snapshot.position.order)
    }

    fn next_rows(&mut self) -> Result<Option<Rows>> {
        self.rows.next_batch()
    }

    /// Only a pipeline that was loaded from a journal gets this far. That is gone, so its position is refused.
    fn open_stream(&mut self, _: Catalog, start: Position, _: bool) -> Result<()> {
        start.number_in("").map(drop)
    }
}

/// The folder's files that are each a table, and the others.
fn table_files() -> Result<(Vec<String>, Vec<String>)> {
    // Hidden files are an editor's or the system's.
    let names = folder::list_files("")?.into_iter().map(|(file, _)| file).filter(|file| !file.starts_with('.'));
    let (files, others): (Vec<_>, _) = BTreeSet::from_iter(names).into_iter().partition(|it| table_name(it).is_some());
    if files.is_empty() {
        return Err(Fault::needs_operator("no-such-table", "the folder has no file that ends in .jsonl or .ndjson")
            .advise("Check the URL. Unpack a file that is compressed, and rename one that has another ending."));
    }
    let mut seen = HashMap::new();
    if let Some((one, other)) = files.iter().find_map(|it| Some((seen.insert(table_name(it), it)?, it))) {
        let message = format!("{one} and {other} would be one table");
        return Err(Fault::needs_operator("bad-file", message).advise("Rename one."));
    }
    Ok((files, others))
}

fn table_name(file: &str) -> Option<&str> {
    let (name, extension) = file.rsplit_once('.')?;
    EXTENSIONS.contains(&&*extension.to_lowercase()).then_some(name)
}

fn file_of(table: &Table) -> Result<String> {
    let found = folder::list_files("")?.into_iter().find(|(file, _)| table_name(file) == Some(&table.name));
    Ok(found.ok_or_else(|| Fault::needs_operator("bad-file", format!("the file of table {} is gone", table.name)))?.0)
}

/// Refuses a key that comes twice, of whose values a map would quietly keep one.
fn parse(line: &str) -> Result<Object> {
    struct Entries;
    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(String, Box<RawValue>)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> std::result::Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    let (mut parser, mut object) = (serde_json::Deserializer::from_str(line), Object::new());
    for (key, value) in parser.deserialize_map(Entries)? {
        if object.contains_key(&key) {
            return Err(Fault::needs_operator("bad-data", format!("the object has the key `{key:.80}` twice")));
        }
        object.insert(key, value);
    }
    Ok(parser.end().map(|()| object)?)
}

fn objects<T>(file: String, mut read: impl FnMut(Object) -> Result<T>) -> impl Iterator<Item = Result<T>> {
    (1..).zip(folder::Reader::new(&file).lines()).filter_map(move |(number, line)| {
        let read_line = || {
            let line = line?;
            let line = line.trim_start_matches('\u{feff}').trim();
            (!line.is_empty()).then(|| read(parse(line)?)).transpose()
        };
        let advice = "Each line must be one JSON object, and the file must be UTF-8.";
        let explain = |fault: Fault| if fault.code == "bad-data" { fault.advise(advice) } else { fault };
        read_line().map_err(|fault| explain(fault.at(format_args!("{file}, line {number}")))).transpose()
    })
}

fn find_columns(table: &mut Table) -> Result<()> {
    let mut types = IndexMap::<String, Option<LogicalType>>::new();
    let note = |object: Object| {
        for (key, value) in object {
            let known = types.entry(key).or_default();
            *known = wider(*known, type_of(value.get()));
        }
        if types.len() > MAX_COLUMNS {
            return Err(Fault::needs_operator("too-large", format!("the file has over {MAX_COLUMNS} different keys")));
        }
        Ok(1)
    };
    table.estimated_rows = objects(file_of(table)?, note).sum::<Result<u64>>()?;
    let column = |(name, found): (&String, &Option<_>)| Column {
        domain: Some(Domain::with(&[Oddity::Nul])).filter(|_| *found == Some(LogicalType::Text)),
        ..Column::new(name, found.unwrap_or(LogicalType::Text))
    };
    table.columns = types.iter().map(column).collect();
    Ok(())
}

fn type_of(json: &str) -> Option<LogicalType> {
    Some(match json.as_bytes()[0] {
        b'n' => return None,
        b't' | b'f' => LogicalType::Boolean,
        b'"' => LogicalType::Text,
        b'[' | b'{' => LogicalType::Json,
        _ if json.parse::<i64>().is_ok() => LogicalType::Int64,
        _ => LogicalType::BigDecimal,
    })
}

/// The type that holds the values of both. None stands for a column that has had only nulls.
fn wider(one: Option<LogicalType>, other: Option<LogicalType>) -> Option<LogicalType> {
    match one.zip(other) {
        None => one.or(other),
        Some(_) if one == other => one,
        Some((LogicalType::Int64 | LogicalType::BigDecimal, LogicalType::Int64 | LogicalType::BigDecimal)) => {
            Some(LogicalType::BigDecimal)
        }
        Some(_) => Some(LogicalType::Json),
    }
}

fn row(columns: &[Column], mut object: Object) -> Result<Row> {
    let changed = || Fault::schema_changed("the file has a key or a type that it lacked when the pipeline began");
    let cell = |column: &Column| {
        let value = object.swap_remove(&column.name);
        let json = value.as_ref().map_or("null", |value| value.get());
        match (type_of(json), column.logical_type) {
            (None, _) => Ok(Cell::Null),
            (found, known) if wider(found, Some(known)) != Some(known) => Err(changed()),
            (_, LogicalType::Text) => Ok(Cell::Text(serde_json::from_str(json)?)),
            _ => Ok(Cell::Text(json.into())),
        }
    };
    let row = columns.iter().map(cell).collect();
    if object.is_empty() { row } else { row.and(Err(changed())) }
}
