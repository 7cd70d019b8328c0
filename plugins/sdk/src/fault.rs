use crate::batch::BatchError;
use crate::{Fault, FaultClass};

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
