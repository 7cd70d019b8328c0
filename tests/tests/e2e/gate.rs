//! Holds SQLFlow's writes to a target table at a chosen row, so that a fault lands in a known phase.

use std::sync::atomic::{AtomicU32, Ordering};

use sqlflow_tests::{Database, Session};

pub struct Gate {
    target: Database,
    keeper: Session,
    /// The key of its advisory lock, which no other gate has.
    lock: u32,
}

impl Gate {
    /// Installs an open gate on a table of the target, for the rows that meet `condition`.
    pub fn on(target: &Database, table: &str, condition: &str) -> Gate {
        static NEXT_LOCK: AtomicU32 = AtomicU32::new(1);
        let lock = NEXT_LOCK.fetch_add(1, Ordering::Relaxed);
        target.sql(&format!(
            "CREATE FUNCTION pass_gate_{lock}() RETURNS bool LANGUAGE plpgsql
                 AS 'BEGIN PERFORM pg_advisory_xact_lock_shared({lock}); RETURN true; END';
             ALTER TABLE {table} ADD CONSTRAINT gate CHECK (CASE WHEN {condition} THEN pass_gate_{lock}() ELSE true END)"
        ));
        Gate { target: target.clone(), keeper: target.admin().session(), lock }
    }

    pub fn close(&mut self) {
        self.keeper.sql(&format!("SELECT pg_advisory_lock({})", self.lock));
    }

    pub fn open(&mut self) {
        self.keeper.sql(&format!("SELECT pg_advisory_unlock({})", self.lock));
    }

    /// How many connections are held at the gate.
    pub fn waiting(&self) -> u64 {
        self.target.count(&format!("pg_locks WHERE locktype = 'advisory' AND objid = {} AND NOT granted", self.lock))
    }
}
