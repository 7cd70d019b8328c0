//! Where logs go, and in what form.

use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use clap::ValueEnum;
use indicatif::ProgressDrawTarget;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use super::output::BARS;

pub const LOG_FORMAT_VARIABLE: &str = "SQLFLOW_LOG_FORMAT";

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// Whether all that goes to standard error must be a JSON object.
pub fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}

pub fn start(format: LogFormat) {
    if *FORMAT.get_or_init(|| format) == LogFormat::Json {
        BARS.set_draw_target(ProgressDrawTarget::hidden());
    }
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).with_env_var("SQLFLOW_LOG");
    // Below this level it repeats what a plugin writes, before the secrets are taken out.
    let filter = filter.from_env_lossy().add_directive("wasmtime_wasi=info".parse().expect("a valid directive"));
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_target(false).with_writer(|| AboveBars);
    match format {
        LogFormat::Text => logs.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).with_span_list(false).init(),
    }
}

/// Standard error, with the progress bars out of the way.
struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
