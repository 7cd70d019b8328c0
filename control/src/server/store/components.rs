//! The plugins' files, in pieces, so that no statement and no download holds the store for long.

use base64::prelude::*;

use super::Store;
use super::sql::Sql;
use crate::plugin::Digest;
use crate::status::Fault;

const PIECE_BYTES: usize = 1 << 20;

impl Store {
    /// Storing it again mends a damaged copy.
    pub async fn put_component(&self, digest: Digest, component: &[u8]) -> Result<(), Fault> {
        const WRITE: &str = "INSERT INTO sqlflow_components VALUES ($1, CAST($2 AS bigint), $3)
                             ON CONFLICT (digest, place) DO UPDATE SET piece = excluded.piece";
        for (place, piece) in component.chunks(PIECE_BYTES).enumerate() {
            let piece = BASE64_STANDARD.encode(piece);
            self.run(move |sql| sql.query(WRITE, &[&digest.to_string(), &place.to_string(), &piece])).await?;
        }
        Ok(())
    }

    /// In Base64, and empty if there is no such piece.
    pub async fn piece(&self, digest: Digest, place: u32) -> Result<String, Fault> {
        const READ: &str = "SELECT piece FROM sqlflow_components WHERE digest = $1 AND place = CAST($2 AS bigint)";
        let rows = self.run(move |sql| sql.query(READ, &[&digest.to_string(), &place.to_string()])).await?;
        Ok(rows.into_iter().flatten().flatten().next().unwrap_or_default())
    }
}

/// A plugin's deleted record takes its file with it.
pub(super) fn forget(sql: &mut Sql, kind: &str, name: &str) -> anyhow::Result<()> {
    if kind == "plugins" {
        sql.query("DELETE FROM sqlflow_components WHERE digest = $1", &[name])?;
    }
    Ok(())
}
