//! Each oversteps one of the sandbox's limits.

use std::hint::black_box;
use std::io::{BufRead, Write};

use sqlflow_sdk::{Endpoint, Socket, folder, log_files, sqlite};

use crate::Settings;

/// Gives what it got, if it is still running by then.
pub fn commit(misdeed: &str, endpoint: &Endpoint, settings: &Settings) -> String {
    let object = settings.object.as_deref().unwrap_or_default();
    match misdeed {
        "loop" => loop {
            black_box(());
        },
        "panic" => panic!("as requested"),
        "hoard" => format!("{} blocks", black_box([(); 15].map(|()| Vec::<u8>::with_capacity(256 << 20))).len()),
        "hoard-handles" => {
            let timers = (0..100_000).map(wasip2::clocks::monotonic_clock::subscribe_duration);
            format!("{} timers", timers.collect::<Vec<_>>().len())
        }
        "hoard-sockets" => {
            format!("{} sockets", (0..100).flat_map(|_| Socket::open(endpoint)).collect::<Vec<_>>().len())
        }
        "hoard-sqlite" => {
            sqlite::open(sqlite::Access::Create).ok();
            let hoard = "CREATE TEMP TABLE t AS WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 200) \
                         SELECT randomblob(1000000) FROM n";
            format!("{:?}", ["PRAGMA temp_store = MEMORY", hoard].map(|sql| sqlite::run(sql, &[], 0).is_ok()))
        }
        "flood" => {
            (0..5000).for_each(|line| {
                eprintln!("flood \x1b[2J {line} {}", "x".repeat(if line < 200 { 50_000 } else { 100 }))
            });
            "x".repeat(20 << 20)
        }
        "shout" => "x".repeat(100 << 20),
        "leak" => {
            let (password, token) = (&endpoint.password, settings.token.as_ref().map(|token| token.expose()));
            tracing::warn!("logging in with {password:?} and {token:?}");
            tracing::debug!("a detail");
            format!("{password:?} and {token:?}")
        }
        "greet" => {
            let mut answer = String::new();
            let mut socket = Socket::open(endpoint).expect("its own server");
            writeln!(socket, "hello").and_then(|()| socket.read_line(&mut answer)).expect("an answer");
            answer
        }
        "dial" => format!("{:?}", Socket::connect("127.0.0.1", object.parse().expect("a port")).map(drop)),
        "read" => format!("{:?}", std::fs::read_to_string(object)),
        "write" => format!("{:?}", std::fs::write(object, "overwritten")),
        "read-folder" => format!("{:?}", folder::read(object, 0, 100).map(|bytes| bytes.map(String::from_utf8))),
        "write-folder" => format!("{:?}", folder::append(object, b"more", false)),
        "read-log" => format!("{:?}", log_files::list("")),
        _ => format!("{} variables", std::env::vars().count()),
    }
}
