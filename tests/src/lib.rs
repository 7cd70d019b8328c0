//! Private database servers and `sqlflow` processes, for the end-to-end tests, the demo, the benchmark and the fault run.
//!
//! Everything listens on loopback, lives in a temporary folder, and is stopped and removed when dropped.
//! A step that goes wrong panics, and the logs of the processes involved are printed as the panic unwinds.

pub mod any;
mod certificates;
pub mod compare;
mod database;
pub mod faults;
mod fleet;
mod host;
mod installation;
mod member;
pub mod mysql;
mod pipeline;
mod port;
mod process;
mod proxy;
mod server;
mod wait;
mod workdir;
mod writer;

pub use certificates::Certificates;
pub use database::{Database, Pgbench, Session};
pub use fleet::Fleet;
pub use host::Host;
pub use installation::{Version, path_with_python_tools, sqlflow_binary};
pub use member::{Launch, Member};
pub use pipeline::{Pipeline, PipelineFile};
pub use port::Port;
pub use process::{Output, Process, memory_bytes, shield_children_from_ctrl_c, wait_without_limit};
pub use proxy::Proxy;
pub use server::{Server, ServerOptions};
pub use wait::eventually;
pub use writer::Writer;
