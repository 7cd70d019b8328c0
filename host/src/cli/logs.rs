//! Where logs go, and in what form.

use std::io::{self, IsTerminal, Write};

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

use super::output::BARS;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

pub fn start(format: LogFormat) {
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
