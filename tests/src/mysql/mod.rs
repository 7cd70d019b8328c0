//! Private MariaDB and MySQL servers.

mod compare;
mod database;
mod server;

pub use database::{Database, Session};
pub use server::{Flavor, Server};

pub type Pipeline = crate::Pipeline<Database>;
