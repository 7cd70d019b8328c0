//! Printing. Names and messages come from databases and plugins, so none may act as a terminal's control sequence.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::LazyLock;

use indicatif::MultiProgress;
use serde::Serialize;

/// The progress bars, which only a terminal shows. They make way for each line.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A result.
pub fn print(text: impl Display) -> io::Result<()> {
    BARS.suspend(|| writeln!(io::stdout(), "{}", harmless(text)))
}

/// Progress or an error. A closed terminal must not stop a pipeline.
pub fn remark(text: impl Display) {
    if super::logs::is_json() {
        return tracing::info!("{text}");
    }
    BARS.suspend(|| writeln!(io::stderr(), "{}", harmless(text))).ok();
}

/// Prints `value` as JSON, or else the lines that `describe` makes of it.
pub fn show<T: Serialize>(json: bool, value: &T, describe: impl FnOnce(&T) -> Vec<String>) -> anyhow::Result<()> {
    if json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?;
        return Ok(());
    }
    Ok(describe(value).iter().try_for_each(print)?)
}

pub fn table<const COLUMNS: usize>(
    heads: [&str; COLUMNS],
    rows: impl Iterator<Item = [String; COLUMNS]>,
) -> Vec<String> {
    let rows: Vec<_> = [heads.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [_; COLUMNS] = std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max());
    let line = |row: &[String; COLUMNS]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:<0$}  ", width.unwrap_or(0)));
        cells.collect::<String>().trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

/// Lines of a label and its parts. One with no known part is left out.
#[derive(Default)]
pub struct Details(pub Vec<String>);

impl Details {
    pub fn line(&mut self, label: &str, parts: impl IntoIterator<Item = Option<String>>) {
        let known: Vec<_> = parts.into_iter().flatten().collect();
        self.0.extend(
            (!known.is_empty()).then(|| format!("{label:<12}{}", known.join(", ").replace('\n', "\n            "))),
        );
    }

    pub fn one(&mut self, label: &str, value: impl Display) {
        self.line(label, [Some(value.to_string())]);
    }
}

pub fn harmless(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "\u{fffd}")
}
