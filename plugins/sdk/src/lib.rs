//! Write a SQLFlow connector: implement [`Connector`], with a [`Source`], a [`Target`] or both, and call [`export!`].
//!
//! | For | Use |
//! | --- | --- |
//! | Rows and changes, one at a time | [`rows`] |
//! | The same a column at a time, which is faster | [`batch`], [`Batcher`], [`Fold`] |
//! | Reaching the database | [`Socket`], [`folder`], [`sqlite`], [`log_files`] |
//! | Commits, fencing and a log, for a file format | [`journal`], or [`state_file`] for a layout of your own |
//! | Settings | A serde struct, with [`Secret`] |
//! | Logging | The `tracing` crate's macros |

mod adapter;
mod batcher;
pub mod cascade;
mod constructors;
mod fault;
mod fold;
pub mod folder;
pub mod journal;
pub mod log_files;
mod model;
pub mod names;
pub mod native;
mod net;
mod patterns;
mod refusal;
mod roles;
pub mod rows;
mod settings;
pub mod sqlite;
pub mod state_file;
mod succession;

pub use batcher::{Batcher, Boundary};
pub use bindings::exports::sqlflow::connector::about::{Capability, Descriptor, Scheme};
pub use bindings::exports::sqlflow::connector::source::{
    LogUsage, Revision, Sample, Snapshot, SourceContext, Succession,
};
pub use bindings::exports::sqlflow::connector::target::{
    Alteration, ColumnChanges, ColumnRenaming, Edit, Refill, Rhythm, TableRenaming, TargetContext,
};
pub use bindings::sqlflow::connector::network::{TlsOptions, Verification};
pub use bindings::sqlflow::connector::types::*;
pub use fold::{Fold, NetChanges, NetRow, Update};
pub use net::Socket;
pub use patterns::TablePatterns;
pub use roles::{Connector, Source, Target};
pub use settings::{NoSettings, Secret};
pub use sqlflow_batch as batch;

pub type Result<T> = std::result::Result<T, Fault>;

#[doc(hidden)]
pub use adapter::Adapter;

#[doc(hidden)]
pub mod bindings {
    wit_bindgen::generate!({
        path: "../../wit/connector",
        additional_derives: [PartialEq, serde::Serialize, serde::Deserialize],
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
