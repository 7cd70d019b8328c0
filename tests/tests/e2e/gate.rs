//! Holds SQLFlow's writes to a target table at a chosen row, so that a fault lands in a known phase.

use sqlflow_tests::{Database, Session};

pub struct Gate {
    target: Database,
    keeper: Session,
}

impl Gate {
    /// Installs an open gate on a table of the target, for the rows that meet `condition`.
    pub fn on(target: &Database, table: &str, condition: &str) -> Gate {
        target.sql(&format!(
            "CREATE FUNCTION pass_gate() RETURNS bool LANGUAGE plpgsql
                 AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN true; END';
             ALTER TABLE {table} ADD CONSTRAINT gate CHECK (CASE WHEN {condition} THEN pass_gate() ELSE true END)"
        ));
        Gate { target: target.clone(), keeper: target.admin().session() }
    }

    pub fn close(&mut self) {
        self.keeper.sql("SELECT pg_advisory_lock(1)");
    }

    pub fn open(&mut self) {
        self.keeper.sql("SELECT pg_advisory_unlock(1)");
    }

    /// How many connections are held at the gate.
    pub fn waiting(&self) -> u64 {
        self.target.connections("wait_event = 'advisory'")
    }
}
