//! MySQL and MariaDB as a source (a snapshot in key ranges, then the binary log) and as a target.

mod columns;
mod form;
mod grants;
mod json_text;
mod labels;
mod native;
mod source;
mod sql;
mod target;
mod tokens;
mod wire;

use sqlflow_sdk::{
    Capability, CaptureMode, Connector, Descriptor, Result, Source, SourceContext, Target, TargetContext,
};

#[cfg(feature = "fuzz")]
pub use source::fuzz;

pub struct Mysql;

impl Connector for Mysql {
    type Settings = wire::Parameters;

    fn describe() -> Descriptor {
        let descriptor =
            Descriptor::new(native::DIALECT, env!("CARGO_PKG_VERSION")).server(&["mysql", "mariadb"], 3306);
        let capture_modes = [CaptureMode::Log, CaptureMode::LogFiles, CaptureMode::None];
        descriptor.source(&capture_modes).target().needs(Capability::LogFiles)
    }

    fn open_source(context: SourceContext, parameters: wire::Parameters) -> Result<Box<dyn Source>> {
        let settings = wire::Settings::new(&context.endpoint, parameters)?;
        Ok(Box::new(source::MysqlSource::open(context, settings)?))
    }

    fn open_target(context: TargetContext, parameters: wire::Parameters) -> Result<Box<dyn Target>> {
        let settings = wire::Settings::new(&context.endpoint, parameters)?;
        Ok(Box::new(target::MysqlTarget::open(context.pipeline, &settings)?))
    }
}

sqlflow_sdk::export!(Mysql);
