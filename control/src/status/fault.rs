//! What went wrong, for people and for scripts.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum FaultClass {
    /// A restart may mend it.
    Transient,
    NeedsOperator,
    /// A connector reached for something that it was not granted.
    Denied,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Fault {
    pub class: FaultClass,
    /// Stable, for scripts.
    pub code: String,
    pub message: String,
    pub advice: Option<String>,
}

impl Fault {
    pub fn transient(code: &str, message: impl fmt::Display) -> Fault {
        Fault { class: FaultClass::Transient, code: code.to_owned(), message: message.to_string(), advice: None }
    }

    pub fn needs_operator(code: &str, message: impl fmt::Display) -> Fault {
        Fault { class: FaultClass::NeedsOperator, ..Fault::transient(code, message) }
    }

    pub fn denied(code: &str, message: impl fmt::Display) -> Fault {
        Fault { class: FaultClass::Denied, ..Fault::transient(code, message) }
    }

    pub fn bad_request(problem: impl fmt::Display) -> Fault {
        Fault::needs_operator("bad-request", problem)
    }

    /// `side` is `source` or `target`. None if there are no `problems`.
    pub fn not_ready(side: &str, problems: &[String]) -> Option<Fault> {
        let message = format!("the {side} is not ready:\n{}", problems.join("\n"));
        (!problems.is_empty()).then(|| Fault::needs_operator(&format!("{side}-not-ready"), message))
    }

    /// The first, with the messages of all.
    pub fn joined(faults: impl IntoIterator<Item = Fault>) -> Option<Fault> {
        faults.into_iter().reduce(|all, next| Fault { message: format!("{}\n{}", all.message, next.message), ..all })
    }

    /// Keeps the advice that it has.
    pub fn with_more_advice(self, more: impl fmt::Display) -> Fault {
        let advice = self.advice.as_ref().map(|advice| format!("{advice}\n")).unwrap_or_default();
        self.with_advice(format!("{advice}{more}"))
    }

    /// Says which of a pipeline's several targets it is about.
    pub fn of_target(self, name: &str) -> Fault {
        Fault { message: format!("target {name}: {}", self.message), ..self }
    }

    pub fn with_advice(self, advice: impl fmt::Display) -> Fault {
        Fault { advice: Some(advice.to_string()), ..self }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A message of several lines may end in a statement, to be copied.
        let gap = if self.message.contains('\n') { '\n' } else { ' ' };
        write!(f, "{}{gap}[{}]", self.message, self.code)?;
        self.advice.iter().try_for_each(|advice| write!(f, "\n{advice}"))
    }
}

impl std::error::Error for Fault {}
