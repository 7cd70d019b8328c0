//! Write a SQLFlow connector: implement [`Connector`], with a [`Source`], a [`Target`] or both, call [`export!`],
//! and build a `cdylib` for `wasm32-wasip2`.

mod adapter;
mod batcher;
pub mod cascade;
mod fault;
mod fold;
pub mod folder;
pub mod log_files;
mod model;
pub mod names;
pub mod native;
mod net;
mod parameters;
mod patterns;
mod roles;
pub mod sqlite;

pub use batcher::{Batcher, Boundary};
pub use bindings::exports::sqlflow::connector::about::{Capability, Descriptor, Scheme};
pub use bindings::exports::sqlflow::connector::source::{LogUsage, Sample, Snapshot, SourceSettings};
pub use bindings::exports::sqlflow::connector::target::{Edit, Rhythm, TargetSettings};
pub use bindings::sqlflow::connector::network::{TlsOptions, Verification};
pub use bindings::sqlflow::connector::types::*;
pub use fold::{Fold, NetChanges, NetRow, Update};
pub use net::Socket;
pub use parameters::UrlParameters;
pub use patterns::TablePatterns;
pub use roles::{Connector, Source, Target};
pub use sqlflow_batch as batch;

pub type Result<T> = std::result::Result<T, Fault>;

#[doc(hidden)]
pub use adapter::Adapter;

#[doc(hidden)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit/connector",
        additional_derives: [PartialEq, Eq],
        pub_export_macro: true,
        export_macro_name: "export_bindings",
        default_bindings_module: "sqlflow_sdk::bindings",
    });
}

/// Makes a [`Connector`] this component's export.
#[macro_export]
macro_rules! export {
    ($connector:ty) => {
        #[doc(hidden)]
        pub type SqlflowExport = $crate::Adapter<$connector>;
        // Native builds exist for unit tests, and their linkers reject component symbol names.
        #[cfg(target_arch = "wasm32")]
        $crate::bindings::export_bindings!(SqlflowExport);
    };
}
