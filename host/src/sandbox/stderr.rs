//! A guest's stderr: into the log, at a bounded rate, and kept to explain a panic.

use std::cmp::Ordering;
use std::io;
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::io::AsyncWrite;
use tracing::Level;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};

const LINE_BYTES: usize = 2000;
const LINES_PER_WINDOW: u32 = 100;
const WINDOW: Duration = Duration::from_secs(10);
const PANIC_LINES: usize = 40;
/// How Rust and Python begin to tell of one.
const PANIC_STARTS: [&str; 2] = ["panicked at ", "Traceback (most recent call last)"];

#[derive(Clone)]
pub struct Stderr(Arc<Mutex<Lines>>);

struct Lines {
    connector: String,
    span: tracing::Span,
    unfinished: Vec<u8>,
    secrets: Vec<String>,
    panic: Vec<String>,
    window_start: Instant,
    in_window: u32,
}

impl Stderr {
    pub fn new(connector: &str, secrets: Vec<String>) -> Stderr {
        let (connector, span) = (connector.to_owned(), tracing::Span::current());
        let (unfinished, panic, in_window) = Default::default();
        let lines = Lines { connector, span, unfinished, secrets, panic, window_start: Instant::now(), in_window };
        Stderr(Arc::new(Mutex::new(lines)))
    }

    /// Where it was and its message, to follow the connector's name.
    pub fn panic_message(&self) -> Option<String> {
        let lines = self.lines();
        let is_own = |line: &&String| !line.starts_with("note: run with") && !line.contains(PANIC_STARTS[0]);
        let (first, rest) = lines.panic.split_first()?;
        let rest: Vec<_> = rest.iter().take_while(is_own).map(String::as_str).collect();
        Some(match first.split_once(PANIC_STARTS[0]) {
            Some((_, place)) => format!("panicked at {place} {}", rest.join("\n")),
            None => format!("raised an exception:\n{}", rest.join("\n")),
        })
    }

    fn lines(&self) -> MutexGuard<'_, Lines> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Lines {
    fn end_line(&mut self) {
        let line = String::from_utf8_lossy(&std::mem::take(&mut self.unfinished)).into_owned();
        let line = format!("{:.LINE_BYTES$}", scrub(line, &self.secrets)).replace(char::is_control, " ");
        // Python's runtime panics over an exception that it has just printed.
        let is_python = self.panic.first().is_some_and(|first| first.contains(PANIC_STARTS[1]));
        if line.contains(PANIC_STARTS[usize::from(is_python)]) || line.contains(PANIC_STARTS[1]) {
            self.panic = vec![line.clone()];
        } else if (1..PANIC_LINES).contains(&self.panic.len()) {
            self.panic.push(line.clone());
        }
        if !line.trim().is_empty() {
            self.log(line.trim());
        }
    }

    fn log(&mut self, line: &str) {
        let named = line.split_once(' ').and_then(|(word, rest)| Some((word.parse::<Level>().ok()?, rest)));
        let (level, text) = named.filter(|_| line.starts_with(char::is_uppercase)).unwrap_or((Level::INFO, line));
        if level >= Level::DEBUG && !tracing::enabled!(Level::DEBUG) {
            return;
        }
        if self.window_start.elapsed() > WINDOW {
            (self.window_start, self.in_window) = (Instant::now(), 0);
        }
        self.in_window = self.in_window.saturating_add(1);
        let Lines { connector, span, in_window, .. } = &*self;
        match (in_window.cmp(&(LINES_PER_WINDOW + 1)), level) {
            (Ordering::Greater, _) => {}
            (Ordering::Equal, _) => {
                tracing::warn!(parent: span, "{connector} logs over {LINES_PER_WINDOW} lines in {WINDOW:?}; the rest are dropped");
            }
            (_, Level::ERROR) => tracing::error!(parent: span, "{connector}: {text}"),
            (_, Level::WARN) => tracing::warn!(parent: span, "{connector}: {text}"),
            (_, Level::INFO) => tracing::info!(parent: span, "{connector}: {text}"),
            _ => tracing::debug!(parent: span, "{connector}: {text}"),
        }
    }
}

pub fn scrub(text: String, secrets: &[String]) -> String {
    secrets.iter().fold(text, |text, secret| text.replace(secret, "***"))
}

impl AsyncWrite for Stderr {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let mut lines = self.lines();
        for &byte in bytes {
            if byte == b'\n' {
                lines.end_line();
            } else if lines.unfinished.len() < 4 * LINE_BYTES {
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
