//! What a broker may serve just now.

use std::time::Duration;

use sqlflow_control::api::agent::Lease;
use sqlflow_control::spec::PipelineName;
use sqlflow_relay::identity::Fingerprint;
use tokio::time::Instant;

#[derive(Default)]
pub struct Standing {
    /// With its end.
    lease: Option<(Lease, Instant)>,
    pub reaches_control: bool,
}

impl Standing {
    pub fn renew(&mut self, lease: Option<Lease>) {
        self.lease = lease.map(|lease| (Instant::now() + lease.lasts, lease)).map(|(end, lease)| (lease, end));
    }

    pub fn time_left(&self) -> Duration {
        self.lease.as_ref().map_or(Duration::ZERO, |(_, end)| end.saturating_duration_since(Instant::now()))
    }

    fn valid(&self) -> Option<&Lease> {
        self.lease.as_ref().filter(|_| !self.time_left().is_zero()).map(|(lease, _)| lease)
    }

    pub fn pipelines(&self) -> usize {
        self.valid().map_or(0, |lease| lease.logs.len())
    }

    /// Whether a reader that the lease lacks is surely not meant to be in it.
    pub fn is_current(&self) -> bool {
        self.reaches_control && self.valid().is_some()
    }

    /// The folders that `reader` may read for this pipeline.
    pub fn folders(&self, pipeline: &PipelineName, reader: Fingerprint) -> Option<&Vec<String>> {
        self.valid()?.logs.get(pipeline).filter(|log| log.reader.0 == reader).map(|log| &log.folders)
    }
}
