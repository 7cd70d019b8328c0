//! The stream goes on across files, restarts and purges, and never across a gap.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::PathBuf;

use sqlflow_tests::eventually;
use sqlflow_tests::mysql::Flavor::{self, Mariadb, Mysql};
use sqlflow_tests::mysql::{Database, Pipeline};
use tempfile::TempDir;

use super::{FILES, ITEMS, LOG, sync_after, with_own_source};

fn log_files(source: &Database) -> Vec<String> {
    source.sql("SHOW BINARY LOGS").lines().map(|line| line.split('|').next().unwrap().to_owned()).collect()
}

fn newest_file(source: &Database) -> PathBuf {
    source.server.log_folder().join(log_files(source).pop().unwrap())
}

/// A server keeps a file for a moment, until it has no use for it in a recovery and no dump has it open.
fn rotate_and_purge(source: &Database) {
    source.sql("FLUSH BINARY LOGS");
    eventually("the purge", || {
        let mut files = log_files(source);
        source.sql(&format!("PURGE BINARY LOGS TO '{}'", files.pop().unwrap()));
        files.is_empty()
    });
}

fn reset(flavor: Flavor) -> &'static str {
    if flavor == Mariadb { "RESET MASTER" } else { "RESET BINARY LOGS AND GTIDS" }
}

fn a_running_stream_follows_rotations_past_six_digits_and_purges_behind_it(flavor: Flavor, mode: &str) {
    let pipeline = with_own_source(flavor, &[], &format!("{ITEMS} {} TO 999999", reset(flavor))).with(mode);
    let mut run = pipeline.start();
    pipeline.wait_until_equal(&mut run);
    for id in 3..6 {
        pipeline.source.sql(&format!("INSERT INTO item VALUES ({id}, repeat('x', 9999))"));
        pipeline.wait_until_equal(&mut run);
        pipeline.source.sql("CREATE USER passer_by; DROP USER passer_by");
        rotate_and_purge(&pipeline.source);
    }
    pipeline.source.sql("INSERT INTO item VALUES (6, '')");
    pipeline.wait_until_equal(&mut run);
    assert!(!run.terminate().assert_success().stderr.contains("restarting"));
    sync_after(&pipeline, "DELETE FROM item WHERE id = 1");
}

fn gtids_tell_a_purge_that_took_nothing_from_a_gap(flavor: Flavor, mode: &str) {
    let pipeline = with_own_source(flavor, &[], ITEMS).with(mode);
    pipeline.sync();
    let tag = if flavor == Mysql { "SET gtid_next = 'AUTOMATIC:tag'" } else { "SET gtid_domain_id = 7" };
    sync_after(&pipeline, &format!("DELETE FROM item WHERE id = 1; {tag}; DELETE FROM item WHERE id = 2"));
    (0..2).for_each(|_| rotate_and_purge(&pipeline.source));
    sync_after(&pipeline, "INSERT INTO item VALUES (3, 'c')");

    pipeline.source.sql(&format!("{tag}; INSERT INTO item VALUES (4, 'lost')"));
    rotate_and_purge(&pipeline.source);
    pipeline.source.sql("INSERT INTO item VALUES (5, 'later')");
    pipeline.try_catch_up().assert_fault("log-purged", &["has been purged", "log_backup_folders"]);
    assert_eq!(pipeline.target.count("item"), 1);
}

#[test]
fn without_gtids_it_resumes_by_its_offset_and_any_purge_is_a_gap() {
    let pipeline = with_own_source(Mysql, &["--gtid-mode=OFF"], ITEMS);
    pipeline.sync();
    sync_after(&pipeline, "DELETE FROM item WHERE id = 1; FLUSH BINARY LOGS; INSERT INTO item VALUES (3, 'c')");
    rotate_and_purge(&pipeline.source);
    pipeline.try_catch_up().assert_fault("log-purged", &[]);
}

fn a_purged_file_is_read_from_a_backup_folder_unless_the_copy_is_cut_short(flavor: Flavor) {
    let backups = TempDir::new().unwrap();
    let pipeline =
        with_own_source(flavor, &[], ITEMS).with(&format!("{FILES}\nlog_backup_folders = [{:?}]", backups.path()));
    pipeline.sync();
    let [first, second] = [3, 5].map(|id| {
        pipeline.source.sql(&format!("INSERT INTO item VALUES ({id}, 'c')"));
        let (file, early) = (newest_file(&pipeline.source), fs::read(newest_file(&pipeline.source)).unwrap());
        pipeline.source.sql(&format!("INSERT INTO item VALUES ({id} + 1, 'd'); FLUSH BINARY LOGS"));
        (backups.path().join(file.file_name().unwrap()), early, fs::read(&file).unwrap())
    });
    rotate_and_purge(&pipeline.source);
    pipeline.source.sql("INSERT INTO item VALUES (7, 'e')");

    fs::write(&first.0, &first.2).unwrap();
    pipeline.try_catch_up().assert_fault("log-purged", &[second.0.file_name().unwrap().to_str().unwrap()]);
    fs::write(&second.0, &second.1).unwrap();
    pipeline.try_catch_up().assert_fault("log-purged", &[]);
    assert_eq!(pipeline.target.count("item WHERE id > 5"), 0);
    fs::write(&second.0, &second.2).unwrap();
    pipeline.sync();
}

/// The last transaction's events are written again without their end, as a crash in the middle of a commit leaves them.
fn a_crash_with_an_unfinished_transaction_in_the_file_loses_nothing(flavor: Flavor, mode: &str) {
    let pipeline = with_own_source(flavor, &["--innodb-flush-log-at-trx-commit=1"], ITEMS).with(mode);
    pipeline.sync();
    let file = newest_file(&pipeline.source);
    let before = fs::read(&file).unwrap().len();
    pipeline.source.sql("INSERT INTO item VALUES (3, 'c')");
    pipeline.source.server.kill_9();
    let mut tail = fs::read(&file).unwrap().split_off(before);
    let (mut start, shift) = (0, tail.len() as u32);
    while let Some(header) = tail.get(start..start + 19) {
        let number = |at: usize| u32::from_le_bytes(header[at..at + 4].try_into().unwrap());
        let (end, moved_offset) = (start + number(9) as usize, number(13) + shift);
        tail[start + 13..start + 17].copy_from_slice(&moved_offset.to_le_bytes());
        let checksum = crc32fast::hash(&tail[start..end - 4]);
        tail[end - 4..end].copy_from_slice(&checksum.to_le_bytes());
        start = end;
    }
    OpenOptions::new().append(true).open(&file).unwrap().write_all(&tail[..tail.len() - 8]).unwrap();
    pipeline.source.server.boot();
    sync_after(&pipeline, "INSERT INTO item VALUES (4, 'd')");
    assert_eq!(pipeline.target.count("item"), 4);
}

fn a_running_stream_outlasts_a_crash_of_the_server(flavor: Flavor, mode: &str) {
    let pipeline = with_own_source(flavor, &["--innodb-flush-log-at-trx-commit=1"], ITEMS).with(mode);
    let mut run = pipeline.start();
    pipeline.wait_until_equal(&mut run);
    pipeline.source.sql("INSERT INTO item VALUES (3, 'c')");
    pipeline.source.server.kill_9();
    pipeline.source.server.boot();
    pipeline.source.sql("INSERT INTO item VALUES (4, 'd')");
    pipeline.wait_until_equal(&mut run);
}

fn another_server_or_a_reset_log_is_refused(flavor: Flavor, mode: &str) {
    let pipeline = with_own_source(flavor, &[], ITEMS).with(mode);
    pipeline.sync();
    let grow = "FLUSH BINARY LOGS; INSERT INTO item VALUES (3, repeat('x', 9000)); FLUSH BINARY LOGS; DELETE FROM item WHERE id = 3;";
    pipeline.source.sql(&format!("DO sleep(1); {}", reset(flavor)));
    pipeline.try_catch_up().assert_fault("different-server", &["reset"]);
    pipeline.source.sql(&format!("UPDATE item SET v = repeat('y', 9000); {grow}"));
    pipeline.try_catch_up().assert_fault("different-server", &["another of that name"]);

    pipeline.source.server.replace();
    pipeline.source.clone().created().readable().sql(&format!("{ITEMS} UPDATE item SET v = repeat('y', 9000); {grow}"));
    pipeline.try_catch_up().assert_fault("different-server", &[]);
    assert_eq!(pipeline.target.sql("SELECT v FROM item"), "a\nb");
}

#[test]
fn a_folder_with_another_servers_files_is_refused() {
    let other = with_own_source(Mariadb, &[], "");
    let keys = |folder: PathBuf| format!("{FILES}\nlog_folder = {folder:?}");
    let pipeline = with_own_source(Mariadb, &[], ITEMS).with(&keys(other.source.server.log_folder()));
    pipeline.try_catch_up().assert_fault("wrong-log-folder", &["log_folder"]);
    let misspelt =
        Pipeline::between(&pipeline.source, &pipeline.target).with(&keys(other.source.server.log_folder().join("x")));
    misspelt.command("check").assert_fault("wrong-log-folder", &["logs/x"]);
}

#[test]
fn encrypted_files_point_to_the_protocol_which_reads_them() {
    let keys = tempfile::NamedTempFile::new().unwrap();
    fs::write(&keys, format!("1;{}\n", "ab".repeat(32))).unwrap();
    let key_file = format!("--file-key-management-filename={}", keys.path().display());
    let options = ["--plugin-load-add=file_key_management", &key_file, "--encrypt-binlog"];
    let mut pipeline = with_own_source(Mariadb, &options, ITEMS).with(FILES);
    pipeline.command("check").assert_fault("source-not-ready", &["encrypted", LOG]);
    pipeline.file.source_keys.clear();
    pipeline.sync();
    sync_after(&pipeline, "DELETE FROM item WHERE id = 1; FLUSH BINARY LOGS; INSERT INTO item VALUES (3, 'c')");
    pipeline.with(FILES).try_catch_up().assert_fault("log-encrypted", &[LOG]);
}

on_each_server!(a_purged_file_is_read_from_a_backup_folder_unless_the_copy_is_cut_short);
on_each_server_in_each_mode!(
    a_running_stream_follows_rotations_past_six_digits_and_purges_behind_it,
    gtids_tell_a_purge_that_took_nothing_from_a_gap,
    a_crash_with_an_unfinished_transaction_in_the_file_loses_nothing,
    a_running_stream_outlasts_a_crash_of_the_server,
    another_server_or_a_reset_log_is_refused,
);

#[test]
fn check_finds_a_missing_file_and_another_servers_folder() {
    let (pipeline, backup) = (with_own_source(Flavor::Mariadb, &[], ITEMS), tempfile::tempdir().unwrap());
    let mut pipeline = pipeline.with(FILES).with(&format!("log_folder = '{}'", backup.path().display()));
    pipeline.command("check").assert_fault("wrong-log-folder", &[]);
    pipeline.file.source_keys = format!("{FILES}\nlog_backup_folders = ['{}']\n", backup.path().display());
    pipeline.sync();
    let first = newest_file(&pipeline.source);
    pipeline.source.sql("FLUSH BINARY LOGS; INSERT INTO item VALUES (3, 'c')");
    fs::copy(&first, backup.path().join(first.file_name().unwrap())).unwrap();
    rotate_and_purge(&pipeline.source);
    pipeline.command("check").assert_fault("log-purged", &["in no log folder"]);
}
