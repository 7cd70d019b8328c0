//! From a revision that the source has reported to the amendment that takes it to one target.

use sqlflow_control::status::Fault;

use crate::pipeline::SourceDatabase;
use crate::pipeline::folder::Origin;
use crate::pipeline::messages::Amendment;
use crate::pipeline::shaping::{Censor, Seal};
use crate::sandbox::model::{Catalog, Revision};

/// The revision with which a reader has stopped.
#[derive(Clone)]
pub struct Revised {
    /// The order at which the spool ends.
    pub from: u128,
    /// As it was there.
    pub catalog: std::sync::Arc<Catalog>,
    pub revision: Box<Revision>,
}

impl Revised {
    pub fn amendment(self, source: &SourceDatabase, origin: &Origin) -> Result<Amendment, Fault> {
        let Revised { from, catalog, mut revision } = self;
        let history = origin.seal.history.after(&catalog, &revision, &source.spec)?;
        // The value that older rows get in a new column is as secret as any other.
        let censor =
            Censor::new(&SourceDatabase { history: history.clone().into(), ..source.clone() }, &revision.catalog)?;
        for succession in &mut revision.successions {
            succession.fill = succession.fill.take().map(|row| censor.rows(succession.table, row)).transpose()?;
        }
        Ok(Amendment::Revise { from, revision, seal: Seal::of(source)?.with(history) })
    }
}
