//! A folder of Parquet files as a target: for each table its loaded rows and every change since.

mod columns;
mod design;
mod files;
mod history;
mod lookup;
mod state;
mod target;

use sqlflow_sdk::{Capability, Connector, Descriptor, Fault, Result, Scheme, Target, TargetSettings};

const DIALECT: &str = "parquet";

pub struct Parquet;

impl Connector for Parquet {
    fn describe() -> Descriptor {
        Descriptor {
            name: DIALECT.into(),
            version: env!("CARGO_PKG_VERSION").into(),
            schemes: vec![Scheme { name: DIALECT.into(), default_port: None }],
            capture_modes: Vec::new(),
            settings_schema: target::PARAMETERS.schema(),
            capabilities: vec![Capability::Folder],
        }
    }

    fn open_target(settings: TargetSettings) -> Result<Box<dyn Target>> {
        Ok(Box::new(target::ParquetTarget::open(settings)?))
    }
}

fn damaged(path: &str, why: impl std::fmt::Display) -> Fault {
    Fault::needs_operator("bad-file", format!("{path} in the target's folder cannot be used: {why}"))
        .advise("Restore it, or reset the pipeline and load again with existing_rows = \"replace\".")
}

sqlflow_sdk::export!(Parquet);
