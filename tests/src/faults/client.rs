//! A connection that is kept open, since starting a client costs far more than a transfer or a look.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

/// Dropping it disconnects.
pub struct Client {
    shell: Child,
    answers: BufReader<ChildStdout>,
}

impl Client {
    /// `shell` must run the statements on its standard input, and end at the first error.
    pub fn of(shell: &mut Command) -> Client {
        let piped = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut shell = piped.spawn().expect("a database's client program");
        let answers = BufReader::new(shell.stdout.take().expect("a piped standard output"));
        Client { shell, answers }
    }

    /// Runs a script that gives exactly one row, and returns that with `|` between the columns. An error is final.
    pub fn ask(&mut self, script: &str) -> Result<String, String> {
        let (input, mut text) = (self.shell.stdin.as_mut().expect("a piped standard input"), String::new());
        let answered =
            input.write_all(format!("{script};\n").as_bytes()).and_then(|()| self.answers.read_line(&mut text));
        if answered.is_ok_and(|bytes| bytes > 0) {
            return Ok(text.trim_end().replace('\t', "|"));
        }
        self.shell.stderr.as_mut().expect("a piped standard error").read_to_string(&mut text).ok();
        Err(text.trim_end().to_owned())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.shell.kill().ok();
        self.shell.wait().expect("the status of a child process");
    }
}
