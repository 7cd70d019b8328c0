//! The demo's application: a small shop that keeps selling.

use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use rusqlite::Connection;

const SHOP: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE customer (id INTEGER PRIMARY KEY, name TEXT NOT NULL, email TEXT NOT NULL UNIQUE, spent_cents INTEGER NOT NULL);
    CREATE TABLE purchase (
        id INTEGER PRIMARY KEY, customer INTEGER NOT NULL REFERENCES customer, cents INTEGER NOT NULL, placed_at DATETIME NOT NULL);
    CREATE INDEX purchase_by_customer ON purchase (customer);
    CREATE TEMP TABLE n AS WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 100000) SELECT i FROM n;
    INSERT INTO customer SELECT i, 'Customer ' || i, 'customer' || i || '@example.com', 0 FROM n WHERE i <= 10000;
    INSERT INTO purchase SELECT i, 1 + i * 7 % 10000, 100 + i * 13 % 9900, datetime('now', -i || ' minutes') FROM n";

const SALE: &str = "
    BEGIN IMMEDIATE;
    INSERT INTO purchase VALUES (NULL, 1 + abs(random() % 10000), 100 + abs(random() % 9900), datetime('now'));
    UPDATE customer SET spent_cents = spent_cents + cents FROM purchase
        WHERE purchase.id = last_insert_rowid() AND customer.id = purchase.customer;
    DELETE FROM purchase WHERE id = (SELECT min(id) FROM purchase);
    COMMIT";
const PAUSE: Duration = Duration::from_millis(10);

pub struct Writer {
    /// Dropping it stops the thread.
    running: mpsc::Sender<()>,
    thread: JoinHandle<rusqlite::Result<()>>,
}

impl Writer {
    pub fn start(path: &Path) -> anyhow::Result<Writer> {
        let (shop, (running, stopped)) = (Connection::open(path)?, mpsc::channel());
        shop.execute_batch(SHOP)?;
        let thread = thread::spawn(move || {
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                shop.execute_batch(SALE)?;
            }
            Ok(())
        });
        Ok(Writer { running, thread })
    }

    pub fn stop(self) -> anyhow::Result<()> {
        drop(self.running);
        Ok(self.thread.join().map_err(|_| anyhow!("the writer has crashed"))??)
    }
}

/// Returns the count of rows, if they are the same.
pub fn compare(source: &Path, target: &Path) -> anyhow::Result<i64> {
    let (both, mut total) = (Connection::open(source)?, 0);
    both.execute("ATTACH ? AS copy", [target.to_string_lossy()])?;
    for table in ["customer", "purchase"] {
        let count =
            |rows: String| both.query_row(&format!("SELECT count(*) FROM ({rows})"), [], |row| row.get::<_, i64>(0));
        let [own, copied] = ["main", "copy"].map(|file| format!("SELECT * FROM {file}.{table}"));
        let differing = count(format!("{own} EXCEPT {copied}"))? + count(format!("{copied} EXCEPT {own}"))?;
        ensure!(differing == 0, "{differing} rows of {table} differ");
        total += count(own)?;
    }
    Ok(total)
}
