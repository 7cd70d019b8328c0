//! The JSON bodies of the HTTP API, version 1. An error's body is a [`Fault`](crate::status::Fault).

/// Shows each of these enums as the API spells it.
macro_rules! display_as_serialized {
    ($($name:ident),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                serde::Serialize::serialize(self, f)
            }
        }
    )+};
}

pub mod admin;
pub mod agent;
