//! SQLite as a source (triggers that keep a journal) and as a target.

mod database;
mod schema;
mod source;
mod sql;
mod target;
mod types;

use sqlflow_sdk::{
    Capability, CaptureMode, Connector, Descriptor, Result, Scheme, Source, SourceSettings, Target, TargetSettings,
    UrlParameters,
};

const DIALECT: &str = "sqlite";
/// Of all that SQLFlow makes in a database, none of which is replicated.
const PREFIX: &str = "_sqlflow";
const PARAMETERS: UrlParameters = UrlParameters { example: "sqlite:/data/shop.db", known: &[] };

pub struct Sqlite;

impl Connector for Sqlite {
    fn describe() -> Descriptor {
        Descriptor {
            name: DIALECT.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            schemes: vec![Scheme { name: DIALECT.into(), default_port: None }],
            capture_modes: vec![CaptureMode::Trigger, CaptureMode::None],
            settings_schema: PARAMETERS.schema(),
            capabilities: vec![Capability::Sqlite],
        }
    }

    fn open_source(settings: SourceSettings) -> Result<Box<dyn Source>> {
        PARAMETERS.check(&settings.endpoint)?;
        Ok(Box::new(source::SqliteSource::open(settings)?))
    }

    fn open_target(settings: TargetSettings) -> Result<Box<dyn Target>> {
        PARAMETERS.check(&settings.endpoint)?;
        Ok(Box::new(target::SqliteTarget::open(settings)?))
    }
}

sqlflow_sdk::export!(Sqlite);
