//! Replicates a pgbench database through two agents while pgbench writes to it.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use clap::Parser;
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use sqlflow_tests::{Database, Fleet, PipelineFile, Process, Server, ServerOptions, Version};
use sqlflow_tests::{compare, shield_children_from_ctrl_c, sqlflow_binary};

/// Replicates a database under load between two private PostgreSQL servers, then removes everything.
#[derive(Parser)]
struct Options {
    /// How long pgbench writes; Ctrl-C stops it sooner
    #[arg(long, default_value_t = 30)]
    seconds: u64,
    /// pgbench's scale: 100,000 accounts each
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..=200))]
    scale: u32,
    /// Transactions per second that pgbench aims for
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
}

fn main() -> ExitCode {
    match demo(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(message) => {
            eprintln!("error: {message}");
            ExitCode::FAILURE
        }
    }
}

fn demo(options: &Options) -> Result<(), String> {
    let version =
        Version::any_installed().ok_or("PostgreSQL is missing: run ./dev demo postgres, which installs it")?;
    if !sqlflow_binary().exists() {
        return Err(format!("{} is missing: run ./dev demo postgres, which builds it", sqlflow_binary().display()));
    }
    let interrupted = catch_interrupts();

    println!("Starting two PostgreSQL {} servers", version as u8);
    let start_server = || Server::start(ServerOptions { version, settings: vec!["fsync=on"], ..Default::default() });
    let source = Database::source(&start_server());
    let target = Database::target(&start_server());

    println!("Filling the source with pgbench at scale {}", options.scale);
    let scale = format!("--scale={}", options.scale);
    Process::spawn(source.client("pgbench").args(["--initialize", "--quiet", &scale])).finish().assert_success();

    println!("Starting a control plane, a capture agent and an apply agent, and pairing the agents");
    let fleet = Fleet::start();
    let file = PipelineFile { name: "demo".into(), ..PipelineFile::between(&source, &target) };
    let writer = source.pgbench(&["--client=2", &format!("--rate={}", options.rate)]);
    fleet.apply(&file).assert_success();

    println!("\nWhile this runs, from another terminal:");
    println!("  psql {}   # the source", source.url());
    println!("  psql {}   # the target", target.url());
    println!("  export SQLFLOW_CONTEXT={}", fleet.context().display());
    println!("  {} pipeline status {}\n", sqlflow_binary().display(), file.name);

    let start = Instant::now();
    while start.elapsed().as_secs() < options.seconds && !interrupted.load(Ordering::Relaxed) {
        thread::sleep(Duration::from_secs(1));
        report(&fleet.status(&file.name), start)?;
    }

    println!("\nStopping pgbench and waiting for the target to catch up");
    writer.stop();
    fleet.wait_until(&file.name, "caught-up").assert_success();
    report(&fleet.status(&file.name), start)?;
    let differences = compare::differences(&source, &target);
    if !differences.is_empty() {
        return Err(format!("the target differs from the source:\n{}", differences.join("\n")));
    }
    let transactions = target.count("pgbench_history");
    println!("Every table is equal on both servers, after {transactions} pgbench transactions. Cleaning up.");
    Ok(())
}

fn catch_interrupts() -> Arc<AtomicBool> {
    shield_children_from_ctrl_c();
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, interrupted.clone()).expect("a signal that can be caught");
    }
    interrupted
}

/// Prints one line of progress, or returns the fault of a pipeline that has failed.
fn report(status: &Value, start: Instant) -> Result<(), String> {
    let state = status["state"].as_str().expect("a state");
    if state == "failed" {
        return Err(format!("the pipeline failed: {:#}", status["fault"]));
    }
    let metrics = &status["metrics"];
    let count = |name: &str| metrics[name].as_u64().unwrap_or_else(|| panic!("no {name} in {status}"));
    let lag = metrics["lag_seconds"].as_f64().map_or("-".into(), |seconds| format!("{seconds:.2} s"));
    println!(
        "{:>4} s  {state:<10}  tables {}/{}  rows {:>8}  changes {:>7}  lag {lag:>7}  wire {} for {} of data",
        start.elapsed().as_secs(),
        count("tables_loaded"),
        count("tables_total"),
        count("rows_loaded"),
        count("changes_applied"),
        ByteSize(count("wire_bytes")),
        ByteSize(count("payload_bytes")),
    );
    Ok(())
}
