//! What agents and brokers share as members of a control plane.

pub mod contact;
mod enrolment;
pub mod facts;
pub mod monitoring;

pub use self::enrolment::{Credentials, Enrolment};

pub struct Membership {
    pub credentials: Credentials,
    /// The hosts to report, in place of the machine's own.
    pub advertised: Vec<String>,
    pub metrics_listen: Option<String>,
}
