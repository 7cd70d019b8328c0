//! PostgreSQL as a source (a snapshot by binary COPY, then pgoutput) and as a target.

mod columns;
mod form;
mod native;
mod numeric;
mod source;
mod sql;
mod target;
mod wire;

use sqlflow_sdk::{
    Capability, CaptureMode, Connector, Descriptor, Result, Scheme, Source, SourceSettings, Target, TargetSettings,
};

pub struct Postgres;

impl Connector for Postgres {
    fn describe() -> Descriptor {
        Descriptor {
            name: "postgres".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            schemes: ["postgres", "postgresql"]
                .map(|name| Scheme { name: name.into(), default_port: Some(5432) })
                .into(),
            capture_modes: vec![CaptureMode::Log, CaptureMode::None],
            settings_schema: wire::PARAMETERS.schema(),
            capabilities: vec![Capability::Network],
        }
    }

    fn open_source(settings: SourceSettings) -> Result<Box<dyn Source>> {
        Ok(Box::new(source::PostgresSource::open(settings)?))
    }

    fn open_target(settings: TargetSettings) -> Result<Box<dyn Target>> {
        Ok(Box::new(target::PostgresTarget::open(settings)?))
    }
}

sqlflow_sdk::export!(Postgres);
