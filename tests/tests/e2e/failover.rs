//! The source is protected, and followed to its replica where that loses nothing.

use sqlflow_tests::mysql::{self, Flavor};
use sqlflow_tests::{Database, Fleet, Pipeline, Server, ServerOptions, Version, eventually};

use crate::{ITEMS, bulky_items, start_relayed};

#[test]
fn postgres_goes_on_from_a_synchronised_slot_and_stops_without_one() {
    let options = ServerOptions { version: Version::Pg18, ..ServerOptions::default() };
    let mut pipeline = Pipeline::with_own_source(options, ITEMS);
    pipeline.sync();
    let standby = pipeline.source.server.standby();
    let mut heir = Database { server: standby.clone(), ..pipeline.source.clone() };
    let mut unready =
        Pipeline::between(&pipeline.source, &Database::target(&Server::shared_target(Version::default())));
    unready.file.name = "unready".into();
    heir.admin().sql("ALTER SYSTEM SET sync_replication_slots = on; SELECT pg_reload_conf()");
    eventually("the slot to be synchronised", || {
        pipeline.source.sql("UPDATE item SET v = v || '.' WHERE id = 1; SELECT pg_current_xact_id()");
        pipeline.source.admin().sql("SELECT pg_log_standby_snapshot()");
        pipeline.sync();
        heir.count("pg_replication_slots WHERE synced AND NOT temporary") == 1
    });
    heir.admin().sql("ALTER SYSTEM SET sync_replication_slots = off; SELECT pg_reload_conf()");
    eventually("the syncing to end", || {
        heir.admin().count("pg_stat_activity WHERE backend_type = 'slotsync worker'") == 0
    });
    unready.sync();
    pipeline.source.sql("INSERT INTO item VALUES (3, 'before')");
    eventually("the standby to catch up", || heir.count("item") == 3);
    pipeline.source.server.crash();
    heir.admin().sql("SELECT pg_promote()");
    heir.sql("INSERT INTO item VALUES (4, 'after')");
    unready.file.source_url = heir.url();
    unready.try_catch_up().assert_fault("slot-missing", &[]);
    pipeline.file.source_url = heir.url();
    std::mem::swap(&mut pipeline.source, &mut heir);
    pipeline.sync();
}

fn it_goes_on_by_gtid_unless_the_replica_lacks_what_the_target_has(flavor: Flavor) {
    let (gtids, follow): (&[_], _) = match flavor {
        Flavor::Mariadb => (
            &["--log-slave-updates"],
            "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_USER = 'copier', MASTER_PORT = PORT, MASTER_USE_GTID = slave_pos",
        ),
        Flavor::Mysql => (
            &["--gtid-mode=ON", "--enforce-gtid-consistency"],
            "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_USER = 'copier', SOURCE_PORT = PORT, SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1",
        ),
    };
    let [primary, replica] =
        ["--server-id=11", "--server-id=12"].map(|id| mysql::Server::start(flavor, &[gtids, &[id]].concat()));
    let mut pipeline = mysql::Pipeline::from_to(&primary, &mysql::Server::shared(flavor), ITEMS);
    let heir = mysql::Database { server: replica, ..pipeline.source.clone() };
    pipeline.source.sql("CREATE USER copier; GRANT REPLICATION SLAVE ON *.* TO copier");
    pipeline.sync();
    mysql::Database { name: "mysql".into(), ..heir.clone() }
        .sql(&format!("{}; START REPLICA", follow.replace("= PORT", &format!("= {}", primary.port()))));
    let has_rows = |rows: &str| heir.try_sql("SELECT count(*) FROM item").stdout.trim() == rows;
    eventually("the replica to catch up", || has_rows("2"));
    heir.sql("STOP REPLICA");
    pipeline.source.sql("INSERT INTO item VALUES (3, 'applied')");
    pipeline.sync();
    pipeline.file.source_url = heir.url();
    pipeline.try_catch_up().assert_fault("different-server", &[]);

    pipeline.source.sql("INSERT INTO item VALUES (4, 'not yet applied')");
    heir.sql("START REPLICA");
    eventually("the replica to catch up", || has_rows("4"));
    heir.sql("STOP REPLICA; INSERT INTO item VALUES (5, 'after')");
    pipeline.source = heir;
    pipeline.sync().assert_mentions(&["failed over"]);
    pipeline.source.sql("DELETE FROM item WHERE id = 1");
    pipeline.sync();
}

cases! { it_goes_on_by_gtid_unless_the_replica_lacks_what_the_target_has;
    mariadb_goes_on_by_gtid: (Flavor::Mariadb),
    mysql_goes_on_by_gtid: (Flavor::Mysql),
}

#[test]
fn status_warns_of_retained_log_before_the_servers_limit() {
    let options =
        ServerOptions { settings: vec!["max_slot_wal_keep_size=16MB", "max_wal_size=1GB"], ..ServerOptions::default() };
    let (fleet, pipeline) = (Fleet::start(), Pipeline::with_own_source(options, ITEMS));
    start_relayed(&fleet, &pipeline);
    let mut blocker = pipeline.target.session();
    blocker.sql("BEGIN; LOCK item");
    assert_eq!(fleet.status("shop")["warnings"].to_string(), "[]");
    pipeline.source.sql(&bulky_items(3, 25_000));
    fleet.wait_for("shop", "a warning", |status| {
        status["warnings"].to_string().contains("at 16.0 MiB it gives the log up")
    });
    blocker.sql("COMMIT");
    fleet.wait_for("shop", "the warning to end", |status| status["warnings"][0].is_null());
}
