//! Tells of a pipeline's progress: with a bar for each target on a terminal, and in plain lines elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use sqlflow_control::status::{Metrics, PipelineState, Progress};

use super::output::{BARS, harmless, remark};

const LOAD_LINE_INTERVAL: Duration = Duration::from_secs(2);
const STREAM_LINE_INTERVAL: Duration = Duration::from_secs(10);
const LOAD_BAR: &str = "{prefix}loading {bar:16.cyan/dim} {percent:>2}% {wide_msg}";

#[derive(Default)]
pub struct Narrator {
    /// For each target, its last line and when that was.
    told: BTreeMap<String, (Progress, Instant)>,
    /// Each without its figures, which change.
    warned: BTreeSet<String>,
    bars: BTreeMap<String, ProgressBar>,
}

impl Narrator {
    /// Tells of a new state at once, and of new figures from time to time.
    pub fn tell(&mut self, targets: &BTreeMap<String, Progress>, is_last: bool) {
        if is_last {
            self.bars.clear();
        }
        for (name, progress) in targets {
            let is_new = |warning: &&String| self.warned.insert(warning.replace(|c: char| c.is_ascii_digit(), ""));
            progress.warnings.iter().filter(is_new).for_each(|warning| remark(format_args!("warning: {warning}")));
            let prefix = if targets.len() > 1 { format!("{name}: ") } else { String::new() };
            if BARS.is_hidden() || is_last {
                self.write_line(name, &prefix, progress, is_last);
            } else {
                self.draw_bar(name, prefix, progress);
            }
        }
    }

    fn write_line(&mut self, name: &str, prefix: &str, progress: &Progress, is_last: bool) {
        let (told, told_at) = self.told.entry(name.to_owned()).or_insert((Progress::default(), Instant::now()));
        let interval = if told.state == PipelineState::Loading { LOAD_LINE_INTERVAL } else { STREAM_LINE_INTERVAL };
        let is_due = is_last || progress.state != told.state || told_at.elapsed() >= interval;
        if is_due && progress.to_string() != told.to_string() {
            // Faults are logged, or end the command.
            if matches!(progress.state, PipelineState::Loading | PipelineState::Streaming | PipelineState::Finished) {
                remark(format_args!("{prefix}{progress}"));
            }
            (*told, *told_at) = (progress.clone(), Instant::now());
        }
    }

    fn draw_bar(&mut self, name: &str, prefix: String, progress: &Progress) {
        let new = || BARS.add(ProgressBar::new(100).with_finish(ProgressFinish::AndClear));
        let (bar, metrics) = (self.bars.entry(name.to_owned()).or_insert_with(new), &progress.metrics);
        let is_plain_load = progress.state == PipelineState::Loading && progress.link_outage.is_none();
        let (template, message) = match is_plain_load {
            true => (LOAD_BAR, load_message(metrics)),
            false => ("{prefix}{wide_msg}", harmless(progress).replace('\n', " ")),
        };
        bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
        bar.set_prefix(prefix);
        bar.set_message(message);
        // An estimate may be too low, and a full bar would say that it is done.
        bar.set_position((metrics.rows_loaded.saturating_mul(100) / metrics.rows_estimated.max(1)).min(99));
    }
}

/// The time comes first, since a narrow terminal cuts the end off.
fn load_message(metrics: &Metrics) -> String {
    let Metrics { tables_loaded, tables_total, .. } = *metrics;
    let left = match metrics.load_seconds_left {
        Some(seconds) => format!("{} left, ", humantime::format_duration(Duration::from_secs(seconds.ceil() as u64))),
        None if tables_loaded == tables_total => "building indexes, ".to_owned(),
        None => String::new(),
    };
    let limit = metrics.bottleneck.map(|it| format!(", limited by the {it}")).unwrap_or_default();
    format!("{left}{tables_loaded} of {tables_total} tables, {} rows{limit}", HumanCount(metrics.rows_loaded))
}
