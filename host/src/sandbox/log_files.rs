//! The capability to list and read the source's log files.

use super::bindings::sqlflow::connector::log_files::{Host, LogFile};
use super::instance::Guest;
use super::limits::Violation;
use super::network::Answer;
use crate::log_files::protocol::{Reply, Request};
use crate::pipeline::out_of_step;

impl Host for Guest {
    async fn is_granted(&mut self) -> wasmtime::Result<bool> {
        Ok(self.log_files.is_some())
    }

    async fn list_files(&mut self, prefix: String) -> Answer<Vec<LogFile>> {
        Ok(self.ask(Request::List { prefix }).await?.and_then(|reply| match reply {
            Reply::Files(files) => Ok(files.into_iter().map(|(name, size)| LogFile { name, size }).collect()),
            _ => Err(out_of_step().into()),
        }))
    }

    async fn read(&mut self, name: String, offset: u64, max_bytes: u32, wait_ms: u32) -> Answer<Option<Vec<u8>>> {
        Ok(self.ask(Request::Read { name, offset, max_bytes, wait_ms }).await?.and_then(|reply| match reply {
            Reply::Bytes(bytes) => Ok(Some(bytes)),
            Reply::NoSuchFile => Ok(None),
            Reply::Files(_) => Err(out_of_step().into()),
        }))
    }
}

impl Guest {
    async fn ask(&mut self, request: Request) -> Answer<Reply> {
        self.usage.step()?;
        let reader = self.log_files.as_mut().ok_or_else(|| Violation::Denied("log files".to_owned()))?;
        Ok(reader.ask(request).await.map_err(Into::into))
    }
}
