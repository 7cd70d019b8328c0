//! The conformance suite, which runs on the real component in the real sandbox.
//!
//! The connector's target writes, its source reads the same database back, and both are compared with a model. Each check
//! builds on those before it, so the first failure ends the run.

mod commits;
mod contents;
mod fixtures;
mod loading;
mod mirror;
mod rig;
mod streaming;

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use sqlflow_control::spec::{CaptureMode, DatabaseUrl, PipelineName, SourceSpec, TargetSpec};
use sqlflow_control::status::Fault;

use self::mirror::Mirror;
use self::rig::Rig;
use crate::memory::{MIB, ORDINARY_GUEST_BYTES};
use crate::pipeline::{Site, SourceDatabase, TargetDatabase};

pub struct Subject {
    pub url: DatabaseUrl,
    /// The same database, for the connector that takes the role that this one lacks.
    pub partner: Option<DatabaseUrl>,
    pub log_folder: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Values,
    Chunks,
    Resume,
    Replay,
    Kill,
    Memory,
    Fence,
}

#[derive(Serialize)]
pub struct Finding {
    pub check: Check,
    #[serde(flatten)]
    pub verdict: Verdict,
}

#[derive(Serialize)]
#[serde(tag = "verdict", content = "detail", rename_all = "kebab-case")]
pub enum Verdict {
    Passed(String),
    Skipped(String),
    Failed(Fault),
}

#[derive(Serialize)]
pub struct Rate {
    pub work: &'static str,
    pub rows_per_second: u64,
    pub bytes_per_second: u64,
}

/// What is measured on the way.
#[derive(Default)]
struct Gauges {
    rates: Vec<Rate>,
    /// An instance's memory after each kind of work. It never shrinks, so that is also its peak.
    memory: Vec<(&'static str, u64)>,
}

/// The time is that of the connector's calls alone.
#[derive(Clone, Copy, Default)]
struct Tally {
    rows: u64,
    bytes: u64,
    time: Duration,
}

impl Check {
    const ALL: [Check; 7] =
        [Check::Values, Check::Chunks, Check::Resume, Check::Replay, Check::Kill, Check::Memory, Check::Fence];

    pub fn promise(self) -> &'static str {
        match self {
            Check::Values => "values round-trip",
            Check::Chunks => "chunks cover a table once",
            Check::Resume => "a stream resumes from every position",
            Check::Replay => "a replay is skipped",
            Check::Kill => "a kill at each commit step loses nothing",
            Check::Memory => "memory stays bounded",
            Check::Fence => "a stale writer is fenced",
        }
    }
}

/// `tell` hears of each check as it ends.
pub async fn run(site: Arc<Site>, subject: Subject, mut tell: impl FnMut(Finding)) -> Result<Vec<Rate>, Fault> {
    let prefix = format!("conformance_{:06x}", rand::random::<u32>() >> 8);
    let (mut source, target) = databases(site, subject, prefix.parse().expect("a valid name")).await?;
    // Opened first, since a mistake in the URL is no failure of a check.
    let Some(target) = target else {
        let source = source.expect("a connector has a role");
        source.open().await?;
        return read_only(source, tell).await;
    };
    target.open().await?;
    source.iter_mut().for_each(|source| source.spec.tables = vec![format!("{prefix}_*")]);
    let mut rig = Rig::new(target, source, &prefix);
    for check in Check::ALL {
        let outcome = match check {
            Check::Values => loading::values(&mut rig).await,
            Check::Chunks => loading::chunks(&mut rig).await,
            Check::Resume => streaming::resume(&mut rig).await,
            Check::Replay => commits::replay(&mut rig).await,
            Check::Kill => commits::kill(&mut rig).await,
            Check::Memory => streaming::bulk(&mut rig).await.and_then(|()| rig.gauges.judge_memory()),
            Check::Fence => commits::fence(&mut rig).await,
        };
        let has_failed = outcome.is_err();
        tell(Finding { check, verdict: outcome.unwrap_or_else(Verdict::Failed) });
        if has_failed {
            break;
        }
    }
    rig.clear_away().await
}

async fn databases(
    site: Arc<Site>,
    Subject { url, partner, log_folder }: Subject,
    pipeline: PipelineName,
) -> Result<(Option<SourceDatabase>, Option<TargetDatabase>), Fault> {
    let (mut source, mut target) = (None, None);
    for url in [url].into_iter().chain(partner) {
        let manifest = site.connector_for(url.scheme()).await?.manifest.clone();
        let modes = manifest.capture_modes.iter().copied();
        let capture = modes.min_by_key(|mode| (*mode == CaptureMode::LogFiles) != log_folder.is_some());
        if source.is_none() && capture.is_some() {
            let spec = SourceSpec { capture, log_folder: log_folder.clone(), ..SourceSpec::at(url.clone()) };
            source = Some(SourceDatabase::new(site.clone(), pipeline.clone(), spec));
        }
        if target.is_none() && manifest.is_target {
            target = Some(TargetDatabase::new(site.clone(), pipeline.clone(), TargetSpec::at(url)));
        }
    }
    Ok((source, target))
}

/// With nothing to write with, only the rows that are there can be read.
async fn read_only(source: SourceDatabase, mut tell: impl FnMut(Finding)) -> Result<Vec<Rate>, Fault> {
    let mut gauges = Gauges::default();
    let read = async {
        let mut mirror = Mirror::prepare(source.clone(), None).await?;
        let tally = mirror.load(&mut gauges).await?.into_values().fold(Tally::default(), Tally::plus);
        gauges.rate("reading a load", tally);
        mirror.repeat.map_or(Ok(tally.rows), Err)
    };
    let (read, needs_writer) = (read.await, "the connector is no target; give --partner, to write with another");
    for check in Check::ALL {
        let verdict = match (check, &read) {
            (Check::Chunks, Ok(0)) => Verdict::Skipped("the source has no rows".to_owned()),
            (Check::Chunks, Ok(rows)) => {
                Verdict::Passed(format!("{rows} rows, with no key twice; a missing one would not show"))
            }
            (Check::Chunks, Err(fault)) => Verdict::Failed(Fault::clone(fault)),
            (Check::Memory, Ok(_)) => gauges.judge_memory().unwrap_or_else(Verdict::Failed),
            _ => Verdict::Skipped(needs_writer.to_owned()),
        };
        tell(Finding { check, verdict });
    }
    Mirror::tear_down(&source).await.map(|()| gauges.rates)
}

impl Gauges {
    fn rate(&mut self, work: &'static str, Tally { rows, bytes, time }: Tally) {
        let per_second = |count: u64| (count as f64 / time.as_secs_f64()) as u64;
        self.rates.push(Rate { work, rows_per_second: per_second(rows), bytes_per_second: per_second(bytes) });
    }

    fn judge_memory(&self) -> Result<Verdict, Fault> {
        let (work, bytes) = self.memory.iter().copied().max_by_key(|(_, bytes)| *bytes).unwrap_or_default();
        if bytes <= ORDINARY_GUEST_BYTES {
            return Ok(Verdict::Passed(format!("at most {} MiB, for {work}", bytes.div_ceil(MIB))));
        }
        Err(breach(
            format!(
                "an instance grew to {} MiB for {work}, and {} MiB are its share",
                bytes / MIB,
                ORDINARY_GUEST_BYTES / MIB
            ),
            "A table or a transaction can have any size. Hand over about 1 MiB at a time, and pass what you are given on \
             to the database or to a staged file at once. Keep no rows until the commit.",
        ))
    }
}

impl Tally {
    fn plus(self, other: Tally) -> Tally {
        Tally { rows: self.rows + other.rows, bytes: self.bytes + other.bytes, time: self.time + other.time }
    }
}

/// What the connector did, and how to mend that.
fn breach(seen: impl std::fmt::Display, lesson: &str) -> Fault {
    Fault::needs_operator("not-conformant", seen).with_advice(lesson)
}
