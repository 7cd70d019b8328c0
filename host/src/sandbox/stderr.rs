//! A guest's stderr: into the log, at a bounded rate, with its last words kept to explain a panic.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};

const LINE_BYTES: usize = 2000;
const LINES_PER_WINDOW: u32 = 100;
const WINDOW: Duration = Duration::from_secs(10);
const LINES_KEPT: usize = 8;

#[derive(Clone)]
pub struct Stderr(Arc<Mutex<Lines>>);

struct Lines {
    connector: String,
    span: tracing::Span,
    unfinished: Vec<u8>,
    last: VecDeque<String>,
    window_start: Instant,
    in_window: u32,
}

impl Stderr {
    pub fn new(connector: &str) -> Stderr {
        let (connector, span) = (connector.to_owned(), tracing::Span::current());
        let (unfinished, last, in_window) = Default::default();
        let lines = Lines { connector, span, unfinished, last, window_start: Instant::now(), in_window };
        Stderr(Arc::new(Mutex::new(lines)))
    }

    /// What Rust printed of a panic: where it was, and its message.
    pub fn panic_message(&self) -> Option<String> {
        let lines = self.lines();
        let start = lines.last.iter().rposition(|line| line.contains("panicked at "))?;
        let said = lines.last.range(start..).map(String::as_str).take_while(|line| !line.starts_with("note: run with"));
        Some(said.collect::<Vec<_>>().join(" ").split_once("panicked at ")?.1.to_owned())
    }

    fn lines(&self) -> MutexGuard<'_, Lines> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lines {
    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&std::mem::take(&mut self.unfinished)).replace(char::is_control, " ");
        if line.trim().is_empty() {
            return;
        }
        if self.window_start.elapsed() > WINDOW {
            (self.window_start, self.in_window) = (Instant::now(), 0);
        }
        self.in_window = self.in_window.saturating_add(1);
        if self.in_window <= LINES_PER_WINDOW {
            tracing::info!(parent: &self.span, "{}: {line}", self.connector);
        }
        if self.last.len() == LINES_KEPT {
            self.last.pop_front();
        }
        self.last.push_back(line);
    }
}

impl AsyncWrite for Stderr {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut lines = self.lines();
        for &byte in bytes {
            if byte == b'\n' {
                lines.end_line();
            } else if lines.unfinished.len() < LINE_BYTES {
                lines.unfinished.push(byte);
            }
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl IsTerminal for Stderr {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Stderr {
    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }
}
