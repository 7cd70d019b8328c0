//! The other tests' instruments do detect what they are there to detect.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;

use sqlflow_tests::{Database, Pipeline, Process, Proxy, Server, ServerOptions, Version, compare, eventually};

use crate::ITEMS;
use crate::bank::{self, Bank};
use crate::gate::Gate;

fn comparison_reports(change_on_target: &str, expected: &str) {
    let setup = "CREATE TABLE t (a text, f float8); INSERT INTO t VALUES (NULL, 0.1), ('twin', 1), ('twin', 1)";
    let Pipeline { source, target, .. } = &Pipeline::across(Version::Pg15, Version::Pg18, setup);
    target.sql(setup);
    target.sql(include_str!("../../fixtures/odd-settings.sql"));
    compare::assert_equal(source, target);

    target.sql(change_on_target);
    assert!(!compare::equal(source, target));
    let report = compare::differences(source, target).join("\n");
    assert!(report.contains(expected), "{report}");
}

cases! { comparison_reports;
    comparison_tells_null_from_empty: ("UPDATE t SET a = '' WHERE a IS NULL", r#"1 more on the target: ("",0.1)"#),
    comparison_sees_the_last_bit: ("UPDATE t SET f = 0.10000000000000002 WHERE a IS NULL", "source: (,0.1)"),
    comparison_counts_duplicates: ("DELETE FROM t WHERE a = 'twin'", "2 more on the source: (twin,1)"),
    comparison_sees_a_missing_table: ("DROP TABLE t", "public.t is only on the source"),
    comparison_sees_an_extra_table: ("CREATE TABLE u ()", "public.u is only on the target"),
    comparison_sees_a_renamed_column: ("ALTER TABLE t RENAME f TO g", "rows of (a, g)"),
}

#[test]
fn a_server_survives_a_crash_and_leaves_nothing_when_dropped() {
    let database = Database::source(&Server::start(ServerOptions::default()));
    database.sql(ITEMS);
    database.server.crash();
    assert!(!database.try_sql("SELECT").status.success());
    database.server.boot();
    assert!(database.server.log().contains("automatic recovery"));
    assert_eq!(database.count("item"), 2);

    let data_dir = database.admin().sql("SHOW data_directory");
    let postmaster = database.admin().sql("SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)");
    drop(database);
    assert!(!Path::new(&data_dir).exists());
    assert!(!Path::new("/proc").join(postmaster).exists());
}

#[test]
fn a_cut_proxy_carries_nothing_until_it_is_restored() {
    let upstream = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let proxy = Proxy::to(upstream.local_addr().unwrap().port());
    let connect = || TcpStream::connect((Ipv4Addr::LOCALHOST, proxy.port())).unwrap();
    let greeted = || {
        let mut client = connect();
        let (mut server, _) = upstream.accept().unwrap();
        server.write_all(b"hello").unwrap();
        client.read_exact(&mut [0; 5]).unwrap();
        (client, server)
    };

    let (mut client, _server) = greeted();
    proxy.cut();
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
    assert_eq!(connect().read(&mut [0]).unwrap(), 0);
    proxy.restore();
    greeted();
    assert_eq!(proxy.forwarded_bytes(), 10);
}

#[test]
fn a_closed_gate_holds_only_the_chosen_row() {
    let target = Database::target(&Server::shared_target(Version::default()));
    target.sql(ITEMS);
    let mut gate = Gate::on(&target, "item", "id = 4");
    gate.close();
    target.sql("INSERT INTO item VALUES (3)");
    let mut writer = Process::spawn(target.client("psql").args(["-Xc", "INSERT INTO item VALUES (4)"]));
    writer.wait_for("the writer to reach the gate", || gate.waiting() == 1);
    gate.open();
    writer.finish().assert_success();
    assert_eq!(target.count("item"), 4);
}

#[test]
#[should_panic(expected = "accounts that agree")]
fn an_audit_notices_a_transfer_recorded_twice() {
    let pipeline = Pipeline::new("");
    let bank = Bank::open(&pipeline);
    eventually("a transfer", || pipeline.source.count("transfer") > 0);
    bank.close();
    pipeline.source.sql("INSERT INTO transfer SELECT * FROM transfer LIMIT 1");
    bank::audit(&pipeline.source);
}
