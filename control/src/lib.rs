//! The pipeline file, the control plane's API, and its server and client.

/// Describes a struct that is serialized as a string, for the OpenAPI document.
macro_rules! schema_as_text {
    ($name:ident, $description:literal) => {
        impl utoipa::ToSchema for $name {}

        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let text = utoipa::openapi::ObjectBuilder::new().schema_type(utoipa::openapi::Type::String);
                text.description(Some($description)).into()
            }
        }
    };
}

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

pub mod api;
pub mod client;
pub mod context;
pub mod plugin;
pub mod prometheus;
pub mod sealing;
pub mod server;
pub mod spec;
pub mod state_file;
pub mod status;
pub mod time;
pub mod tls;
pub mod token;
