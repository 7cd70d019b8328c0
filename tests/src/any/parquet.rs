//! A folder of Parquet files, read by DuckDB with the queries that the manual gives.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use tempfile::TempDir;

use super::rows::{self, Listing, Tables};
use crate::Process;
use crate::installation::cache_dir;

const MANUAL: &str = include_str!("../../../docs/parquet.md");
/// Those that the target puts after a table's own, to describe each change.
const ADDED_COLUMNS: usize = 4;

#[derive(Clone)]
pub struct Lake(Arc<TempDir>);

impl Lake {
    pub fn unmade() -> Lake {
        Lake(Arc::new(TempDir::with_prefix("sqlflow-lake-").expect("a temporary folder")))
    }

    pub(super) fn parent(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self) -> PathBuf {
        self.parent().join("lake")
    }

    /// Paths in it start in the folder.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        let mut duckdb = Command::new(cache_dir().expect("a home folder").join("duckdb/bin/duckdb"));
        duckdb.args(["-bail", "-list", "-noheader", "-no-init"]).current_dir(self.path());
        let script = format!("SET autoinstall_known_extensions = false; SET threads = 1;\n{script};");
        Process::spawn_with_text(&mut duckdb, &script).finish().into_rows(&script)
    }

    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        fs::read_dir(self.path().join(folder))
            .into_iter()
            .flatten()
            .map(|entry| entry.expect("a readable folder").path())
            .collect()
    }

    pub(super) fn tables(&self) -> Tables {
        let mut folders: Vec<_> = self
            .files("")
            .iter()
            .map(|path| path.file_name().expect("a name").to_string_lossy().into_owned())
            .collect();
        folders.retain(|folder| folder != "_sqlflow" && !self.files(folder).is_empty());
        if folders.is_empty() {
            return Tables::new();
        }
        let describe = |folder: &String| {
            format!(
                "SELECT any_value(decode(value)) FROM parquet_kv_metadata('{folder}/*.parquet') WHERE key = 'sqlflow.key';
                 SELECT string_agg(hex(column_name) || ' ' || column_type, ';') FROM (DESCRIBE FROM '{folder}/*.parquet');"
            )
        };
        let described = self.sql(&folders.iter().map(describe).collect::<String>());
        let lines: Vec<_> = described.lines().collect();
        let listings =
            folders.iter().zip(lines.as_chunks().0).map(|(folder, [key, columns])| listing(folder, key, columns));
        rows::read(listings.collect(), rows::concat_ws, |script| self.sql(script))
    }
}

fn listing(folder: &str, key: &str, columns: &str) -> Listing {
    let quote = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    let key: Vec<_> =
        serde_json::from_str::<Vec<String>>(key).expect("a list of names").iter().map(|name| quote(name)).collect();
    let query = MANUAL
        .split("```sql")
        .nth(if key.is_empty() { 2 } else { 1 })
        .and_then(|block| block.split(';').next())
        .expect("two queries");
    let query = query
        .replace("/data/lake/public.orders", folder)
        .replace("PARTITION BY id", &format!("PARTITION BY {}", key.join(", ")));
    let cell = |described: &str| {
        let (name, kind) = described.split_once(' ').expect("a name and a type");
        let name = String::from_utf8(hex::decode(name).expect("hex digits")).expect("a name");
        let cell = match kind {
            "BLOB" => "'t' || hex(@)",
            "FLOAT" | "DOUBLE" => "'f' || hex(@::DOUBLE::VARCHAR)",
            "BOOLEAN" => "'t3' || @::INTEGER",
            "TIMESTAMP WITH TIME ZONE" => "'t' || hex(make_timestamp(epoch_us(@))::VARCHAR)",
            _ => "'t' || hex(@::VARCHAR)",
        };
        (name.clone(), format!("coalesce({}, 'n')", cell.replace('@', &quote(&name))))
    };
    let all: Vec<_> = columns.split(';').collect();
    let columns = all[..all.len() - ADDED_COLUMNS].iter().map(|column| cell(column)).collect();
    Listing { name: folder.strip_prefix("public.").unwrap_or(folder).to_owned(), from: format!("({query})"), columns }
}
