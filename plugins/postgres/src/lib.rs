//! PostgreSQL as a source (a snapshot by binary COPY, then pgoutput) and as a target.

mod columns;
mod form;
mod native;
mod numeric;
mod source;
mod sql;
mod target;
mod wire;

use sqlflow_sdk::{CaptureMode, Connector, Descriptor, Result, Source, SourceContext, Target, TargetContext};

#[cfg(feature = "fuzz")]
pub use source::fuzz;

pub struct Postgres;

impl Connector for Postgres {
    type Settings = wire::Parameters;

    fn describe() -> Descriptor {
        let descriptor = Descriptor::new(native::DIALECT, env!("CARGO_PKG_VERSION"));
        descriptor.server(&["postgres", "postgresql"], 5432).source(&[CaptureMode::Log, CaptureMode::None]).target()
    }

    fn open_source(context: SourceContext, parameters: wire::Parameters) -> Result<Box<dyn Source>> {
        let settings = wire::Settings::new(&context.endpoint, parameters)?;
        Ok(Box::new(source::PostgresSource::open(context, settings)?))
    }

    fn open_target(context: TargetContext, parameters: wire::Parameters) -> Result<Box<dyn Target>> {
        let settings = wire::Settings::new(&context.endpoint, parameters)?;
        Ok(Box::new(target::PostgresTarget::open(context.pipeline, &settings)?))
    }
}

sqlflow_sdk::export!(Postgres);
