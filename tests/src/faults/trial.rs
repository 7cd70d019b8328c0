//! Takes the steps of a plan, and judges what comes of them.

use std::panic::{self, AssertUnwindSafe};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::engine::Engine;
use super::plan::{self, Step};
use super::stage::Stage;
use super::watcher::Watcher;
use super::worker::Worker;
use super::{Failure, Options, Tally, teller};
use crate::compare;

/// Several times a link's timeout and all the waits before restarts together.
const RECOVERY_DEADLINE: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Asking for the status starts a process, so only a slow recovery does.
const STATUS_INTERVAL: Duration = Duration::from_secs(3);
/// Enough that some touch an account whose transfer was skipped.
const TRANSFERS_AFTER_BREAK: u64 = 100;
const STEPS_SHOWN: usize = 30;

pub struct Trial<E> {
    teller: Worker,
    watcher: Watcher,
    stage: Stage<E>,
    tally: Tally,
    steps: Vec<String>,
}

impl<E: Engine> Trial<E> {
    pub fn set_up(options: Options) -> Self {
        let stage = Stage::set_up();
        let (teller, watcher) = (teller::start(&stage.source, options.seed), Watcher::start(&stage.target));
        Trial { teller, watcher, stage, tally: Tally::new(options), steps: Vec::new() }
    }

    pub fn run(mut self) -> Result<Tally, Box<Failure>> {
        let start = Instant::now();
        // The harness panics. Unwinding past the fleet would print the log of every process that the run has killed.
        let verdict = panic::catch_unwind(AssertUnwindSafe(|| self.follow_plan())).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str).or_else(|| panic.downcast_ref().copied());
            Err(text.unwrap_or("a panic").to_owned())
        });
        let (looks, transfers) = (self.watcher.looks(), self.watcher.transfers());
        let tally = Tally { looks, transfers, elapsed: start.elapsed(), ..self.tally };
        let Err(reason) = verdict else { return Ok(tally) };
        let recent_steps = self.steps.split_off(self.steps.len().saturating_sub(STEPS_SHOWN));
        Err(Box::new(Failure { reason, tally, recent_steps, recent_logs: self.stage.recent_logs() }))
    }

    fn follow_plan(&mut self) -> Result<(), String> {
        self.see_a_new_transfer()?;
        if self.tally.options.break_checkpoint {
            self.stage.break_checkpoint();
            self.note("the checkpoint is moved forward".into());
            self.see(self.stage.source.database.transfers() + TRANSFERS_AFTER_BREAK)?;
        }
        for round in plan::draw(&self.tally.options) {
            for (pause, step) in round {
                thread::sleep(pause);
                self.check_workers()?;
                self.take(step);
            }
            let recovery = self.see_a_new_transfer()?;
            self.tally.recoveries += 1;
            self.tally.slowest_recovery = self.tally.slowest_recovery.max(recovery);
            self.note(format!("recovered in {recovery:.1?}, at {} transfers", self.watcher.transfers()));
        }
        self.close_the_books()
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::Strike(fault, seed) => {
                self.tally.overlapping += u64::from(self.stage.is_harmed());
                let (fault, details) = self.stage.strike(fault, seed);
                *self.tally.faults.entry(fault).or_default() += 1;
                let number: u64 = self.tally.faults.values().sum();
                self.note(format!(
                    "fault {number}: {fault}{}",
                    details.map(|it| format!(", {it}")).unwrap_or_default()
                ));
            }
            Step::Mend(victim) => {
                self.stage.mend(victim);
                self.note(format!("{victim} is back"));
            }
        }
    }

    fn close_the_books(&mut self) -> Result<(), String> {
        self.teller.stop();
        self.see(self.stage.source.database.transfers())?;
        let differences = compare::differences(&self.stage.source.database, &self.stage.target.database);
        if !differences.is_empty() {
            return Err(format!("the target differs from the source:\n{}", differences.join("\n")));
        }
        self.watcher.worker.stop();
        self.check_workers()
    }

    fn see_a_new_transfer(&mut self) -> Result<Duration, String> {
        self.see(self.stage.source.database.transfers() + 1)
    }

    /// Only the watcher's looks count here, so a run in which it does not look cannot pass. Gives the time that it took.
    fn see(&mut self, transfers: u64) -> Result<Duration, String> {
        let (start, mut status_due) = (Instant::now(), STATUS_INTERVAL);
        loop {
            self.check_workers()?;
            self.stage.assert_all_running();
            let (seen, waited) = (self.watcher.transfers(), start.elapsed());
            if seen >= transfers {
                return Ok(waited);
            }
            if waited > status_due {
                let status = self.stage.status();
                if status["state"] == "failed" || waited > RECOVERY_DEADLINE {
                    return Err(format!("no progress: {seen} of {transfers} transfers after {waited:.0?}\n{status:#}"));
                }
                status_due += STATUS_INTERVAL;
            }
            thread::sleep(POLL_INTERVAL);
        }
    }

    fn check_workers(&self) -> Result<(), String> {
        self.watcher.worker.check().map_err(|why| format!("at a look at the target, {why}"))?;
        self.teller.check().map_err(|why| format!("at a transfer on the source, {why}"))
    }

    /// With the time as the logs have it.
    fn note(&mut self, step: String) {
        let line = format!("{} {step}", humantime::format_rfc3339_millis(SystemTime::now()));
        if self.tally.options.verbose {
            eprintln!("{line}");
        }
        self.steps.push(line);
    }
}
