//! What foreign keys change without a trace in the log.

use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use sqlflow_tests::mysql::Flavor::{Mariadb, Mysql};
use sqlflow_tests::mysql::{Pipeline, Server};

use super::{numbers, pipeline, sync_after};

pub const FAMILY: &str = "
    CREATE TABLE top (id int PRIMARY KEY, code varchar(5) UNIQUE);
    CREATE TABLE middle (top int, n int, at timestamp(6) DEFAULT now(6) ON UPDATE now(6), PRIMARY KEY (top, n),
        FOREIGN KEY (top) REFERENCES top (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE bottom (top int, n int, FOREIGN KEY (top, n) REFERENCES middle (top, n) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE loose (id int PRIMARY KEY, code varchar(9), top int, n int,
        FOREIGN KEY (code) REFERENCES top (code) ON DELETE SET NULL ON UPDATE CASCADE,
        FOREIGN KEY (top, n) REFERENCES middle (top, n) ON DELETE SET NULL ON UPDATE SET NULL);
    CREATE TABLE tree (id int PRIMARY KEY, above int, FOREIGN KEY (above) REFERENCES tree (id) ON DELETE CASCADE);
    INSERT INTO top VALUES (1, 'a'), (2, 'b'), (3, 'c'), (4, 'd'), (5, 'e'), (6, NULL);
    INSERT INTO middle (top, n) SELECT a.id, b.id FROM top a, top b;
    INSERT INTO bottom SELECT top, n FROM middle, (SELECT 1 UNION SELECT 2) twice;
    INSERT INTO loose SELECT id, upper(code), id, 1 FROM top;
    INSERT INTO tree VALUES (1, NULL), (2, 1), (3, 2), (4, 3), (5, NULL), (6, 5);";

fn cascades_reach_every_level(server: &Arc<Server>) {
    let pipeline = Pipeline::on(server, FAMILY);
    pipeline.sync();
    sync_after(
        &pipeline,
        "DELETE FROM top WHERE id = 1; DELETE FROM tree WHERE id = 1; UPDATE top SET code = 'z' WHERE id = 2",
    );
    assert_eq!((pipeline.target.count("bottom"), pipeline.target.count("tree")), (60, 2));
    sync_after(&pipeline, "UPDATE top SET id = id + 1 ORDER BY id DESC");
    sync_after(&pipeline, "BEGIN; INSERT INTO middle (top, n) VALUES (3, 9); INSERT INTO bottom VALUES (3, 9); DELETE FROM top WHERE id = 3;
                           INSERT INTO top VALUES (3, 'b'); INSERT INTO middle (top, n) VALUES (3, 1); COMMIT;
                           REPLACE INTO top VALUES (4, 'c');
                           INSERT INTO top VALUES (5, NULL), (20, NULL) ON DUPLICATE KEY UPDATE id = id + 15");
    sync_after(&pipeline, "SET foreign_key_checks = 0; DELETE FROM top WHERE id = 6");
    assert_eq!(pipeline.target.count("middle WHERE top = 6"), 6);
}

cases! { cascades_reach_every_level;
    cascades_reach_every_level_on_mariadb: (&Server::shared(Mariadb)),
    cascades_reach_every_level_on_mysql: (&Server::start(Mysql, &["--loose-innodb-native-foreign-keys=ON"])),
}

#[test]
fn cascades_that_mysql_logs_itself_are_applied_once() {
    let pipeline = pipeline(Mysql, FAMILY);
    pipeline.sync();
    sync_after(
        &pipeline,
        "DELETE FROM top WHERE id = 1; DELETE FROM tree WHERE id = 1; UPDATE top SET code = 'z' WHERE id = 2",
    );
}

/// Keys are few, so they are used again while earlier cascades still wait on the target.
#[test]
fn cascades_stay_in_order_with_any_other_changes() {
    let pipeline = pipeline(Mariadb, FAMILY);
    pipeline.sync();
    random_changes().take(4).for_each(|changes| sync_after(&pipeline, &changes));
}

/// Scripts for [`FAMILY`].
pub fn random_changes() -> impl Iterator<Item = String> {
    let seed = rand::random();
    eprintln!("the seed is {seed}");
    let mut dice = StdRng::seed_from_u64(seed);
    std::iter::repeat_with(move || {
        let statement = |_| {
            let [a, b] = [(); 2].map(|()| dice.random_range(1..9));
            match dice.random_range(0..16) {
                0 | 1 => format!("DELETE FROM top WHERE id = {a};"),
                2 => format!("DELETE FROM middle WHERE n = {a};"),
                3 => format!("DELETE FROM top WHERE id = {b}; UPDATE top SET id = {b} WHERE id = {a};"),
                4 => format!("UPDATE IGNORE top SET code = char(96 + {b}) WHERE id = {a};"),
                5 => {
                    format!("DELETE FROM tree WHERE id = {a}; INSERT IGNORE INTO tree VALUES ({a}, NULL), ({b}, {a});")
                }
                6..=9 => format!("INSERT IGNORE INTO top VALUES ({a}, char(96 + {a}));"),
                10..=12 => format!("INSERT IGNORE INTO middle (top, n) SELECT id, {a} FROM top;"),
                13 => format!("INSERT INTO bottom SELECT top, n FROM middle WHERE top <= {a};"),
                14 => {
                    format!("REPLACE INTO loose SELECT {a}, code, top, n FROM middle JOIN top ON id = top LIMIT {b};")
                }
                _ => if a > b { "BEGIN;" } else { "COMMIT;" }.to_owned(),
            }
        };
        (0..150).map(statement).collect::<String>() + "COMMIT"
    })
}

#[test]
fn a_parent_that_is_not_replicated_still_cascades() {
    let mut pipeline = pipeline(Mariadb, FAMILY);
    pipeline.file.tables = vec!["bottom"];
    pipeline.try_catch_up().assert_fault("source-not-ready", &["cascades from middle", "Add middle to `tables`"]);
    pipeline.file.tables = vec!["middle", "bottom"];
    pipeline.try_catch_up().assert_success();
    pipeline.source.sql("DELETE FROM top WHERE id = 1; UPDATE top SET id = 9 WHERE id = 2");
    pipeline.try_catch_up().assert_success();
    let rows = "SELECT * FROM middle ORDER BY 1, 2; SELECT * FROM bottom ORDER BY 1, 2";
    assert_eq!(pipeline.target.sql(rows), pipeline.source.sql(rows));
    assert_eq!(pipeline.target.count("bottom"), 60);
}

/// If `bottom` kept its earlier snapshot, its way to the cascade would lead through rows that `middle` never gets.
#[test]
fn an_interrupted_load_loads_tables_that_cascade_from_one_snapshot() {
    let pipeline = pipeline(Mariadb, &format!("{FAMILY} CREATE TABLE apart SELECT n FROM {}", numbers(2)));
    pipeline.target.sql("CREATE TABLE middle (top int, n int, at timestamp(6) NULL, PRIMARY KEY (top, n))");
    let mut blocker = pipeline.target.session();
    blocker.sql("BEGIN; INSERT INTO middle (top, n) VALUES (1, 1)");
    let mut run = pipeline.start();
    let has_rows =
        |table: &str| pipeline.target.try_sql(&format!("SELECT 1 FROM {table} LIMIT 1")).stdout.trim() == "1";
    run.wait_for("the other tables to load", || ["top", "bottom", "loose", "apart"].into_iter().all(has_rows));
    run.kill_9();
    drop(blocker);
    sync_after(&pipeline, "DELETE FROM top WHERE id = 1");
}
