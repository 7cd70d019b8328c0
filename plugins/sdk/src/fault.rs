//! The faults that connectors share, and conversions from other errors.

use std::io;

use crate::batch::BatchError;
use crate::{Fault, FaultClass, TableId};

impl Fault {
    /// A fault that a restart may mend.
    pub fn transient(code: &str, message: impl Into<String>) -> Self {
        Self { class: FaultClass::Transient, ..Self::needs_operator(code, message) }
    }

    /// A fault that stops the pipeline until someone acts.
    pub fn needs_operator(code: &str, message: impl Into<String>) -> Self {
        Self { class: FaultClass::NeedsOperator, code: code.into(), message: message.into(), advice: None }
    }

    /// A refusal of credentials or rights.
    pub fn denied(code: &str, message: impl Into<String>) -> Self {
        Self { class: FaultClass::Denied, ..Self::needs_operator(code, message) }
    }

    pub fn bad_url(why: impl std::fmt::Display) -> Self {
        Self::needs_operator("bad-url", format!("the URL cannot be used: {why}"))
    }

    /// The answer to a writer whose epoch is not the latest.
    pub fn fenced() -> Self {
        Self::needs_operator("fenced", "another copy of this pipeline has taken over the target, or it was reset")
            .advise("Run only one copy. Starting this one again takes the target back.")
    }

    /// Fails with all of a plan's problems, if it has any.
    pub fn unless_ready(problems: &[String]) -> Result<(), Self> {
        if problems.is_empty() { Ok(()) } else { Err(Self::needs_operator("target-not-ready", problems.join("\n"))) }
    }

    /// The target lacks a row that the source has changed. Say which with [`at`](Self::at).
    pub fn diverged() -> Self {
        Self::needs_operator("target-diverged", "changed on the source, but the target does not hold exactly that row")
            .advise("Something else has written to the target. Put back what it removed, and start again.")
    }

    /// A change that cannot be followed. Give the choices with [`advise`](Self::advise), if there are better ones.
    pub fn schema_changed(what: impl std::fmt::Display) -> Self {
        Self::needs_operator("schema-changed", format!("the schema changed on the source: {what}")).advise(
            "Undo it on the source. Or run `sqlflow reset` (or `sqlflow pipeline delete`), make the same change on the \
             target or drop its tables, and start again with existing_rows = \"replace\".",
        )
    }

    /// For a chunk whose table is no longer as the catalog has it. The host loads it once the stream has caught up.
    pub fn changed_during_load(table: &crate::Table) -> Self {
        Self::schema_changed(format!("table {} was altered, renamed or dropped during the load", table.label()))
    }

    pub fn unknown_table(id: TableId) -> Self {
        Self::needs_operator("malformed-batch", format!("rows of an unknown table, {id}"))
    }

    pub fn unsupported_change() -> Self {
        let message = "the source has a new partition, which this target does not follow";
        Self::needs_operator("unsupported-change", message)
    }

    /// Says what to do about it.
    pub fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }

    /// Says where it happened.
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        Self { message: format!("{place}: {}", self.message), ..self }
    }
}

impl From<BatchError> for Fault {
    fn from(error: BatchError) -> Self {
        let code = match error {
            BatchError::ValueTooLarge(_) => "value-too-large",
            BatchError::WrongType(_) => "bad-value",
            BatchError::Malformed(_) => "malformed-batch",
        };
        Self::needs_operator(code, error.to_string())
    }
}

/// The SDK's streams fail with a fault inside the error, which this takes out again.
impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::needs_operator("bad-data", error.to_string()))
    }
}

impl From<Fault> for io::Error {
    fn from(fault: Fault) -> Self {
        io::Error::other(fault)
    }
}

/// The parser's own message could quote a value that is hidden.
impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        let place = format!("line {}, column {}", error.line(), error.column());
        match error.classify() {
            serde_json::error::Category::Io => io::Error::from(error).into(),
            serde_json::error::Category::Data => {
                Self::needs_operator("bad-data", format!("the JSON has another shape than expected, at {place}"))
            }
            _ => Self::needs_operator("bad-data", format!("the JSON is not valid: {error}")),
        }
    }
}
