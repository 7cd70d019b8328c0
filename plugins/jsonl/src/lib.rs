//! A folder of JSON Lines files: as a target, one file for each commit; as a source, such a folder or any other files.

mod line;
mod plain;
mod source;
mod target;

use sqlflow_sdk::journal::{JournalReader, JournalWriter};
use sqlflow_sdk::*;

const EXTENSION: &str = "jsonl";

pub struct JsonLines;
export!(JsonLines);

impl Connector for JsonLines {
    type Settings = target::Settings;

    fn describe() -> Descriptor {
        let descriptor = Descriptor::new("jsonl", env!("CARGO_PKG_VERSION"));
        descriptor.source(&[CaptureMode::Log, CaptureMode::None]).target().needs(Capability::Folder)
    }

    fn open_source(context: SourceContext, _: Self::Settings) -> Result<Box<dyn Source>> {
        let journal = JournalReader::open(&context, EXTENSION)?;
        if !journal.exists() {
            return Ok(Box::new(plain::PlainFiles::new(&context)?));
        }
        Ok(Box::new(source::LineSource::new(journal)))
    }

    fn open_target(context: TargetContext, settings: Self::Settings) -> Result<Box<dyn Target>> {
        Ok(Box::new(target::LineTarget::new(JournalWriter::new(context, EXTENSION), settings)))
    }
}
