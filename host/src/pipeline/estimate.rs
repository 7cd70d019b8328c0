//! How large a load would be, from a sample of each table.

use sqlflow_control::api::admin::Estimate;
use sqlflow_control::status::Fault;
use sqlflow_relay::link::compressed_bytes;

use super::shaping::Censor;
use crate::sandbox::Source;
use crate::sandbox::model::{Catalog, Sample};

pub async fn of_load(source: &mut Source, catalog: &Catalog, censor: &Censor) -> Result<Estimate, Fault> {
    let mut total = Estimate::default();
    for table in catalog.tables.iter().filter(|table| !table.partitioned) {
        let Sample { rows: Some(rows), table_rows } = source.sample_rows(table).await? else { continue };
        let sampled_rows = f64::from(rows.count.max(1));
        let scaled = |bytes: usize| (bytes as f64 * table_rows as f64 / sampled_rows) as u64;
        let packed = sqlflow_batch::pack(censor.rows(table.id, rows)?.arrow);
        total = Estimate {
            rows: total.rows.saturating_add(table_rows),
            payload_bytes: total.payload_bytes.saturating_add(scaled(packed.len())),
            wire_bytes: total.wire_bytes.saturating_add(scaled(compressed_bytes(packed.into()))),
        };
    }
    Ok(total)
}
