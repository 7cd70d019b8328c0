//! A folder of Parquet files as a target: for each table its loaded rows and every change since.

mod columns;
mod design;
#[cfg(test)]
mod fake_folder;
mod files;
mod history;
mod lookup;
mod settings;
mod state;
mod target;
mod writer;

#[cfg(test)]
use fake_folder as folder;
#[cfg(not(test))]
use sqlflow_sdk::folder;
use sqlflow_sdk::{Capability, Connector, Descriptor, Fault, Result, Target, TargetContext};

const DIALECT: &str = "parquet";

pub struct Parquet;

impl Connector for Parquet {
    type Settings = settings::Settings;

    fn describe() -> Descriptor {
        let descriptor = Descriptor::new(DIALECT, env!("CARGO_PKG_VERSION"));
        descriptor.example_url("parquet:/data/lake?file_size=64MiB&file_age=30s").target().needs(Capability::Folder)
    }

    fn open_target(context: TargetContext, settings: Self::Settings) -> Result<Box<dyn Target>> {
        Ok(Box::new(target::ParquetTarget::open(context, settings)?))
    }
}

fn damaged(path: &str, why: impl std::fmt::Display) -> Fault {
    Fault::needs_operator("bad-file", format!("{path} in the target's folder cannot be used: {why}"))
        .advise("Restore it, or reset the pipeline and load again with existing_rows = \"replace\".")
}

sqlflow_sdk::export!(Parquet);
