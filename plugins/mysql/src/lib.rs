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
    Capability, CaptureMode, Connector, Descriptor, Result, Scheme, Source, SourceSettings, Target, TargetSettings,
};

pub struct Mysql;

impl Connector for Mysql {
    fn describe() -> Descriptor {
        Descriptor {
            name: "mysql".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            schemes: ["mysql", "mariadb"].map(|name| Scheme { name: name.into(), default_port: Some(3306) }).into(),
            capture_modes: vec![CaptureMode::Log, CaptureMode::LogFiles, CaptureMode::None],
            settings_schema: wire::PARAMETERS.schema(),
            capabilities: vec![Capability::Network, Capability::LogFiles],
        }
    }

    fn open_source(settings: SourceSettings) -> Result<Box<dyn Source>> {
        Ok(Box::new(source::MysqlSource::open(settings)?))
    }

    fn open_target(settings: TargetSettings) -> Result<Box<dyn Target>> {
        Ok(Box::new(target::MysqlTarget::open(settings)?))
    }
}

sqlflow_sdk::export!(Mysql);
