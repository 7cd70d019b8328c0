//! Reads a pipeline file, and explains a mistake in it without showing a password.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{PipelineName, PipelineSpec, SourceSpec, TargetSpec, check_name, optional_name, pins, targets};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_SHOWN_CHARS: usize = 160;
const HIDDEN: &str = "***";
/// Keys whose values are no secret.
const PLAIN_KEYS: [&str; 10] = [
    "name",
    "load_rate",
    "runs_on",
    "capture",
    "tables",
    "exclude_tables",
    "drop_columns",
    "brokers",
    "existing_rows",
    "apply_on",
];

#[derive(Debug, thiserror::Error)]
pub enum SpecError {
    #[error("cannot read the pipeline file {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("{} is not a pipeline file: it is larger than 1 MiB", path.display())]
    TooLarge { path: PathBuf },
    #[error("a URL was given where the name of a pipeline file belongs; on one machine, give --from URL --to URL")]
    UrlForPath,
    #[error("{}, line {line_number}: {problem}\n  {line_number} | {line}", path.display())]
    Invalid { path: PathBuf, line_number: usize, line: String, problem: String },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PipelineFile {
    name: PipelineName,
    #[serde(default, deserialize_with = "optional_name")]
    runs_on: Option<String>,
    source: SourceSpec,
    #[serde(deserialize_with = "targets")]
    target: Vec<TargetSpec>,
    #[serde(default, deserialize_with = "pins")]
    plugins: BTreeMap<String, String>,
}

impl PipelineSpec {
    pub fn read(path: &Path) -> Result<PipelineSpec, SpecError> {
        if path.to_string_lossy().contains("://") {
            return Err(SpecError::UrlForPath);
        }
        let mut text = String::new();
        let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_string(&mut text));
        match read {
            Err(cause) => Err(SpecError::Unreadable { path: path.to_owned(), cause }),
            Ok(bytes) if bytes as u64 > MAX_FILE_BYTES => Err(SpecError::TooLarge { path: path.to_owned() }),
            Ok(_) => parse(path, &text),
        }
    }
}

pub(super) fn parse(path: &Path, text: &str) -> Result<PipelineSpec, SpecError> {
    let PipelineFile { name, runs_on, source, target, plugins } = toml::from_str(text).map_err(|error| {
        let before = text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default();
        let line_index = before.matches('\n').count();
        let line = text.lines().nth(line_index).unwrap_or_default().trim_start_matches('\u{feff}').trim();
        let may_be_inside_string = before.contains(r#"""""#) || before.contains("'''");
        SpecError::Invalid {
            path: path.to_owned(),
            line_number: line_index + 1,
            line: if may_be_inside_string {
                HIDDEN.to_owned()
            } else {
                redact(line).chars().take(MAX_SHOWN_CHARS).collect()
            },
            problem: explain(error.message(), line),
        }
    })?;
    Ok(PipelineSpec { name, runs_on, source, targets: target, plugins })
}

fn explain(message: &str, line: &str) -> String {
    if message.starts_with("invalid type: map") && line == "[target]" {
        "write [[target]], with double brackets".to_owned()
    } else if message == "missing field `target`" {
        "the pipeline has no target; add a [[target]] section with a `url`".to_owned()
    } else {
        without_values(message)
    }
}

/// Serde quotes the value that it rejects, so this keeps only what it expected.
pub(crate) fn without_values(message: &str) -> String {
    let (found, expected) = message.rsplit_once(", expected ").unwrap_or((message, ""));
    if let Some(key) = found.strip_prefix("unknown field ") {
        match key.trim_matches('`') {
            key if check_name(key).is_ok() => format!("unknown key `{key}`, expected {expected}"),
            _ => format!("unknown key, expected {expected}"),
        }
    } else if ["invalid type:", "invalid value:", "unknown variant"].iter().any(|kind| found.starts_with(kind)) {
        format!("wrong value, expected {}", expected.replace("a sequence", "a list in square brackets"))
    } else {
        message.replace("missing field", "missing key")
    }
}

/// Shows only what is known to be harmless: in a broken line there is no telling where a password starts or ends.
fn redact(line: &str) -> String {
    let is_plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || r#"_-.*?,[]"'\ "#.contains(c));
    let line = line.split_once(" #").map_or(line, |(code, _comment)| code.trim_end());
    let Some((key, value)) = line.split_once('=').map(|(key, value)| (key.trim(), value.trim())) else {
        let is_section_or_list = line.is_empty() || line.starts_with('[') || line.ends_with([',', ']']);
        return if is_section_or_list && is_plain(line) { line } else { HIDDEN }.to_owned();
    };
    let is_column = key.starts_with('"') && key.ends_with('"') && is_plain(key);
    if check_name(key).is_err() && !is_column {
        return HIDDEN.to_owned();
    }
    let resembles = |known: &str| strsim::damerau_levenshtein(&key.to_lowercase(), known) <= 2;
    let is_harmless = PLAIN_KEYS.into_iter().any(resembles) && is_plain(&value.replace("/s\"", ""));
    format!("{key} = {}", if is_harmless { value } else { HIDDEN })
}
