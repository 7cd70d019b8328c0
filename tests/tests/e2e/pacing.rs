//! Caps, compression, and the figures that show where the time goes.

use std::time::Instant;

use serde_json::Value;
use sqlflow_tests::{Fleet, Pipeline};

use crate::{ITEMS, bulky_items, start_relayed, sync_relayed};

fn figure(status: &Value, name: &str) -> f64 {
    status["metrics"][name].as_f64().unwrap_or(0.0)
}

#[test]
fn a_bandwidth_cap_holds_is_shared_and_can_be_lifted() {
    const BYTES_PER_SECOND: f64 = 100_000.0;
    let (behind, mut current) = (Pipeline::new(ITEMS), Pipeline::new(ITEMS));
    current.file.name = "current".into();
    let (fleet, link) = Fleet::behind_proxy();
    let set_cap = |cap| fleet.pair(&["--dial-port", &link.port().to_string(), "--bandwidth", cap]).assert_success();
    start_relayed(&fleet, &behind);
    start_relayed(&fleet, &current);
    set_cap("0.8 Mbit/s");

    let (start, bytes_before) = (Instant::now(), link.forwarded_bytes());
    behind.source.sql(&bulky_items(3, 200_000));
    fleet.wait_for(&behind.file.name, "the link to be the limit", |status| status["metrics"]["bottleneck"] == "link");
    current.source.sql(&bulky_items(3, 1000));
    sync_relayed(&fleet, &current);
    assert_eq!(behind.target.count("item"), 2);
    let bytes = (link.forwarded_bytes() - bytes_before) as f64;
    assert!(bytes < 1.2 * BYTES_PER_SECOND * (start.elapsed().as_secs_f64() + 0.5), "{bytes} in {:?}", start.elapsed());

    set_cap("none");
    sync_relayed(&fleet, &behind);
}

#[test]
fn compression_rises_behind_a_thin_link_and_falls_once_caught_up() {
    let pipeline = Pipeline::new(ITEMS);
    let name = &pipeline.file.name;
    let (fleet, link) = Fleet::behind_proxy();
    start_relayed(&fleet, &pipeline);
    assert_eq!(fleet.status(name)["metrics"]["compression_level"], 1);

    link.throttle(1_000_000);
    pipeline.source.sql(&bulky_items(3, 200_000));
    fleet.wait_for(name, "the figures of a backlog", |status| {
        let ratio = figure(status, "payload_bytes_per_second") / figure(status, "wire_bytes_per_second");
        (figure(status, "compression_level"), &status["metrics"]["bottleneck"]) == (9.0, &"link".into())
            && (ratio - figure(status, "compression_ratio")).abs() < 0.01
            && (1.5..2.5).contains(&ratio)
            && figure(status, "lag_bytes") > 0.0
            && figure(status, "source_log_bytes") > 50e6
            && status["targets"][0]["metrics"] == status["metrics"]
    });
    link.restore();
    sync_relayed(&fleet, &pipeline);
    fleet.wait_for(name, "the figures of a quiet pipeline", |status| {
        figure(status, "compression_level") == 1.0 && status["metrics"]["bottleneck"].is_null()
    });
}

#[test]
fn a_capped_load_reads_no_faster_and_tells_the_time_left() {
    let pipeline = Pipeline::new(&format!("{ITEMS} {} ANALYZE", bulky_items(3, 60_000)));
    let toml = pipeline.file.to_toml().replace("[source]", "[source]\nload_rate = '3MB/s'");
    let start = Instant::now();
    let output = pipeline.sqlflow_with_file(&["run", "--until", "loaded"], &toml).finish().assert_success();
    assert!(start.elapsed().as_secs_f64() > 60_000.0 * 256.0 / 3e6);
    output.assert_mentions(&["s left, limited by the source"]);
    pipeline.assert_equal();
}

#[test]
fn check_estimates_what_a_load_sends() {
    let wide =
        "CREATE TABLE wide AS SELECT n, (SELECT string_agg(md5(n || '.' || m), '') FROM generate_series(1, 500) m)
                FROM generate_series(1, 300) n; CREATE TABLE empty (v int);";
    let pipeline = Pipeline::new(&format!("{ITEMS} {wide} {}", bulky_items(3, 60_000)));
    let check = pipeline.command("check").assert_success().stdout;
    let (_, estimate) = check.split_once("of data, or ").unwrap();
    let estimate: bytesize::ByteSize = estimate.split_once(" on the wire").unwrap().0.parse().unwrap();

    let (fleet, link) = Fleet::behind_proxy();
    start_relayed(&fleet, &pipeline);
    let ratio = estimate.0 as f64 / link.forwarded_bytes() as f64;
    assert!((0.75..1.3).contains(&ratio), "{estimate} for {} bytes", link.forwarded_bytes());
}
