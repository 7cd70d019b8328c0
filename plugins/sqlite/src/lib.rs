//! SQLite as a source (triggers that keep a journal) and as a target.

mod database;
mod schema;
mod source;
mod sql;
mod target;
mod types;

use sqlflow_sdk::{
    Capability, CaptureMode, Connector, Descriptor, NoSettings, Result, Source, SourceContext, Target, TargetContext,
};

const DIALECT: &str = "sqlite";
/// Of all that SQLFlow makes in a database, none of which is replicated.
const PREFIX: &str = "_sqlflow";

pub struct Sqlite;

impl Connector for Sqlite {
    type Settings = NoSettings;

    fn describe() -> Descriptor {
        let descriptor = Descriptor::new(DIALECT, env!("CARGO_PKG_VERSION")).example_url("sqlite:/data/shop.db");
        descriptor.source(&[CaptureMode::Trigger, CaptureMode::None]).target().needs(Capability::Sqlite)
    }

    fn open_source(context: SourceContext, _: NoSettings) -> Result<Box<dyn Source>> {
        Ok(Box::new(source::SqliteSource::open(context)?))
    }

    fn open_target(context: TargetContext, _: NoSettings) -> Result<Box<dyn Target>> {
        Ok(Box::new(target::SqliteTarget::open(context)?))
    }
}

sqlflow_sdk::export!(Sqlite);
