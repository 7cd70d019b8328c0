//! Server errors as faults.

use std::fmt::Display;

use fallible_iterator::FallibleIterator;
use postgres_protocol::message::backend::ErrorResponseBody;
use sqlflow_sdk::Fault;

const CODE_PREFIX: &str = "postgres-";

/// The SQLSTATE of a fault that is a plain server error.
pub fn sqlstate(fault: &Fault) -> &str {
    fault.code.strip_prefix(CODE_PREFIX).unwrap_or_default()
}

pub fn malformed(what: impl Display) -> Fault {
    Fault::needs_operator("protocol-error", format!("the server sent something that is not understood: {what}"))
}

pub(super) fn server_fault(body: &ErrorResponseBody) -> Fault {
    let field = |tag| {
        let found = body.fields().find(|field| Ok(field.type_() == tag)).ok().flatten();
        found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned())
    };
    let state = field(b'C').unwrap_or_default();
    let parts: Vec<_> = [b'M', b'D', b'W'].into_iter().filter_map(field).collect();
    let message = parts.join("; ");
    let code = format!("{CODE_PREFIX}{state}");
    let fault = match state.as_str() {
        "28P01" => Fault::denied("authentication-failed", message).advise("Check the user and the password."),
        "28000" => Fault::denied("authentication-failed", message)
            .advise("Check the user, the URL's sslmode and the server's pg_hba.conf."),
        "3D000" => Fault::needs_operator("no-such-database", message)
            .advise("Correct the database name at the end of the URL, or create the database."),
        "42501" => Fault::denied(&code, message).advise("`sqlflow check` prints the grants that are missing."),
        "22021" | "22P05" => Fault::needs_operator(&code, message).advise(
            "A text value is not valid in its database's encoding, or has no form in the other's. Mend it on the \
             source; if it is already in the log, reset the pipeline and load again.",
        ),
        _ if state.starts_with("23") => Fault::needs_operator(&code, message).advise(
            "The target has a constraint that the source does not (changes to constraints are not copied), or a row \
             that something else wrote. Remove that on the target, and start again.",
        ),
        "55P03" | "55006" => Fault::transient(&code, message),
        // A table was altered while its definition was being read.
        "XX000" if ["cache lookup failed", "could not open relation"].iter().any(|it| message.contains(it)) => {
            Fault::transient(&code, message)
        }
        // Lost connections, rolled-back transactions, exhausted resources, shutdowns and I/O errors.
        _ if ["08", "40", "53", "57", "58"].iter().any(|class| state.starts_with(class)) => {
            Fault::transient(&code, message)
        }
        _ => Fault::needs_operator(&code, message),
    };
    Fault { advice: field(b'H').or(fault.advice), ..fault }
}
