//! Child processes whose output is kept, and which never outlive their handle.

use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{fmt, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempPath};

use crate::eventually;

const LOG_LINES_SHOWN: usize = 40;
const LOG_COLUMNS_SHOWN: usize = 500;

static SHIELDED: AtomicBool = AtomicBool::new(false);
static UNLIMITED: AtomicBool = AtomicBool::new(false);

/// Keeps Ctrl-C from reaching processes started from now on, for a program that stops them in order itself.
pub fn shield_children_from_ctrl_c() {
    SHIELDED.store(true, Ordering::Relaxed);
}

/// Makes [`Process::finish`] return the moment a process ends, however long that takes, for a program that times them.
pub fn wait_without_limit() {
    UNLIMITED.store(true, Ordering::Relaxed);
}

/// One figure of `/proc/meminfo` or of a process's `status`.
pub fn memory_bytes(file: &str, name: &str) -> u64 {
    let text = fs::read_to_string(file).expect("a running process");
    let kibibytes = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.strip_suffix("kB"));
    kibibytes.expect("a running process").trim().parse::<u64>().expect("a number") * 1024
}

/// One output stream of a process. Its end is printed if it is dropped during a panic.
pub(crate) struct Log {
    title: String,
    path: TempPath,
}

impl Log {
    fn create(title: &str) -> (Log, File) {
        let (file, path) = NamedTempFile::with_prefix("sqlflow-log-").expect("a log file").into_parts();
        (Log { title: title.to_owned(), path }, file)
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.path).expect("a readable log")).into_owned()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if !thread::panicking() {
            return;
        }
        let text = self.text();
        if !text.is_empty() {
            eprintln!("---- {}", self.title);
        }
        for line in text.lines().skip(text.lines().count().saturating_sub(LOG_LINES_SHOWN)) {
            eprintln!("{line:.LOG_COLUMNS_SHOWN$}");
        }
    }
}

pub struct Process {
    child: Child,
    stdout: Log,
    pub(crate) stderr: Arc<Log>,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Process {
        Process::spawn_with_input(command, Stdio::null())
    }

    pub fn spawn_with_text(command: &mut Command, text: &str) -> Process {
        let mut input = tempfile::tempfile().expect("a temporary file");
        input.write_all(text.as_bytes()).and_then(|()| input.rewind()).expect("a writable temporary file");
        Process::spawn_with_input(command, input.into())
    }

    pub(crate) fn spawn_with_input(command: &mut Command, input: Stdio) -> Process {
        let program = Path::new(command.get_program()).file_name().unwrap_or_default();
        let words: Vec<_> =
            [program].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy()).collect();
        let title = words.join(" ");
        let (stdout, stdout_file) = Log::create(&title);
        let (stderr, stderr_file) = Log::create(&title);
        if SHIELDED.load(Ordering::Relaxed) {
            command.process_group(0);
        }
        let child = command.stdin(input).stdout(stdout_file).stderr(stderr_file).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {}: {error}", command.get_program().display()));
        Process { child, stdout, stderr: Arc::new(stderr) }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        self.stdout.text()
    }

    /// Reads the standard error so far, at each call.
    pub fn log(&self) -> impl Fn() -> String + use<> {
        let log = self.stderr.clone();
        move || log.text()
    }

    pub(crate) fn write_input(&mut self, text: &str) {
        let input = self.child.stdin.as_mut().expect("a piped standard input");
        input.write_all(text.as_bytes()).expect("a process that reads its input");
    }

    fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the status of a child process")
    }

    #[track_caller]
    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!("`{}` ended early with {status}", self.stdout.title);
        }
    }

    /// Polls until `condition` holds, and fails at once if this process ends first.
    #[track_caller]
    pub fn wait_for(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        let mut met = false;
        eventually(what, || {
            met = condition();
            met || self.exit_status().is_some()
        });
        assert!(met, "`{}` ended during the wait for {what}", self.stdout.title);
    }

    #[track_caller]
    pub fn finish(mut self) -> Output {
        let title = self.stdout.title.clone();
        if UNLIMITED.load(Ordering::Relaxed) {
            self.child.wait().expect("the status of a child process");
        }
        eventually(&format!("the end of `{title}`"), || self.exit_status().is_some());
        let status = self.exit_status().expect("a process that has ended");
        Output { title, status, stdout: self.stdout.text(), stderr: self.stderr.text() }
    }

    /// For a compiler, which has no deadline on a cold cache.
    #[track_caller]
    pub fn finish_slowly(mut self) -> Output {
        self.child.wait().expect("the status of a child process");
        self.finish()
    }

    /// Signals a process that must still be running, and waits for its end.
    #[track_caller]
    pub fn stop_with(mut self, signal: Signal) -> Output {
        self.assert_running();
        self.signal(signal);
        self.finish()
    }

    pub fn while_suspended(&mut self, work: impl FnOnce()) {
        self.suspend();
        work();
        self.resume();
    }

    pub fn suspend(&mut self) {
        self.signal(Signal::STOP);
    }

    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    #[track_caller]
    pub fn kill_9(self) {
        self.stop_with(Signal::KILL);
    }

    #[track_caller]
    pub fn terminate(self) -> Output {
        self.stop_with(Signal::TERM)
    }

    pub(crate) fn signal(&mut self, signal: Signal) {
        // Once a child has been reaped, its id may belong to another process.
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.child), signal).expect("the right to signal a child process");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        self.child.wait().expect("the status of a child process");
    }
}

/// What a process left when it ended.
pub struct Output {
    title: String,
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Both streams.
    pub fn text(&self) -> String {
        format!("{}{}", self.stdout, self.stderr)
    }

    #[track_caller]
    pub fn assert_success(self) -> Output {
        assert!(self.status.success(), "{self}");
        self
    }

    /// What a database's client has printed for `script`, which must have succeeded.
    #[track_caller]
    pub(crate) fn into_rows(self, script: &str) -> String {
        assert!(self.status.success(), "SQL failed: {script:.2000}\n{:.2000}", self.stderr);
        self.stdout.trim_end_matches('\n').to_owned()
    }

    #[track_caller]
    pub fn assert_mentions(&self, words: &[&str]) {
        let text = self.text();
        for word in words {
            assert!(text.contains(word), "expected {word:?} in the output: {self}");
        }
    }

    /// Asserts exit code 1 and exactly one error message, which with its advice contains all of `words`.
    #[track_caller]
    pub fn assert_error(&self, words: &[&str]) {
        assert_eq!(self.status.code(), Some(1), "{self}");
        let stderr = format!("\n{}", self.stderr);
        let errors: Vec<_> = stderr.split("\nerror: ").skip(1).collect();
        assert_eq!(errors.len(), 1, "expected one error message: {self}");
        for word in words {
            assert!(errors[0].contains(word), "expected {word:?} in the error message: {self}");
        }
    }

    #[track_caller]
    pub fn assert_fault(&self, code: &str, words: &[&str]) {
        self.assert_error(&[&format!("[{code}]")]);
        self.assert_error(words);
    }
}

impl fmt::Display for Output {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "`{}` ended with {}\n{}", self.title, self.status, self.text())
    }
}
