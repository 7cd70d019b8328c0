//! What happens between two links: a short wait after an outage, and the restart schedule after a fault.

use std::time::{Duration, Instant};

use sqlflow_control::status::{EventKind, Fault, FaultClass};
use tokio::time::{sleep, timeout};

use super::Mode;
use super::monitor::Phase;
use super::runner::Runner;
use crate::pipeline::database::CONNECT_FAILED;
use crate::pipeline::faults::{SPOOL_FAILED, out_of_step};
use crate::pipeline::interruption::Interruption;
use crate::pipeline::messages::{self, CONTROL_LANE, Command, Notice};
use crate::pipeline::restarts::Restarts;
use crate::sandbox::OUT_OF_MEMORY;

/// The last is repeated.
const REDIAL_DELAYS_MS: [u64; 5] = [250, 500, 1000, 2000, 5000];
/// After a link that lasted this long, the delays start over.
const STEADY_AFTER: Duration = Duration::from_secs(30);
/// A snapshot keeps the source from cleaning up old rows, so it does not wait long for a link or a target.
const PASS_KEPT_FOR: Duration = Duration::from_secs(600);
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

pub const RELOAD_ALONE: &str = "To load this target again, remove it and add one with existing_rows = \"replace\"; with \
                                `sqlflow run`, use `sqlflow reset FILE --target NAME`.";

pub struct Recovery {
    /// Progress is told by the applied order, the loaded rows and whether the load is whole.
    restarts: Restarts<(u128, u64, bool)>,
    redials: usize,
    steady_at: Instant,
}

impl Recovery {
    pub fn new(runner: &Runner) -> Recovery {
        Recovery { restarts: Restarts::new(runner.source.site.restart_waits()), redials: 0, steady_at: Instant::now() }
    }

    /// Reports an interruption and keeps spooling until it is time for the next link, or else gives the fault to stop with.
    pub async fn after(
        &mut self,
        runner: &mut Runner,
        interruption: Interruption,
        link_lasted: Duration,
    ) -> Result<(), Fault> {
        if link_lasted >= STEADY_AFTER {
            (self.redials, self.steady_at) = (0, Instant::now());
        }
        match interruption {
            Interruption::Reconnect => {}
            Interruption::Outage(why) => {
                runner.note_outage(why);
                self.keep_spooling(runner, Duration::ZERO).await?;
                let delay = Duration::from_millis(REDIAL_DELAYS_MS[self.redials.min(REDIAL_DELAYS_MS.len() - 1)]);
                timeout(delay, runner.shared.link_restored.notified()).await.ok();
                self.redials += 1;
            }
            Interruption::Fault(fault) => {
                let (has_pending, applied) = {
                    let view = runner.monitor.view();
                    (view.has_pending_tables(), view.applied_order())
                };
                let Some(change) = runner.fallbacks.adapt(&fault, has_pending || runner.pass.is_some(), applied) else {
                    return self.restart_after(runner, fault).await;
                };
                tracing::warn!("{change}: {}", fault.message);
                if fault.code == OUT_OF_MEMORY {
                    runner.feed.close();
                }
                self.keep_spooling(runner, Duration::ZERO).await?;
            }
        }
        Ok(())
    }

    async fn restart_after(&mut self, runner: &mut Runner, fault: Fault) -> Result<(), Fault> {
        let monitor = runner.monitor.clone();
        let (phase, mark) = {
            let view = monitor.view();
            (view.phase, view.standing.as_ref().map(|it| (view.applied_order(), it.rows_committed, it.is_whole)))
        };
        // The source's own advice is for the whole pipeline.
        if fault.code == "slot-ahead" && !runner.shared.siblings(&monitor).is_empty() {
            return Err(fault.with_advice(RELOAD_ALONE));
        }
        if fault.class != FaultClass::Transient || (runner.shared.mode != Mode::Service && phase == Phase::Starting) {
            return Err(fault);
        }
        let wait = self.restarts.after(&fault, mark)?;
        let notice = format!("restarting in {}: {fault}", humantime::format_duration(wait));
        tracing::warn!(code = fault.code, "{notice}");
        monitor.record(EventKind::Restarting, notice);
        if fault.code == SPOOL_FAILED {
            runner.feed.close();
        }
        // Under way, it may be only the last of many connections that was refused.
        let was_seen_down = fault.code == CONNECT_FAILED && phase != Phase::UnderWay;
        monitor.update(|view| {
            (view.phase, view.fault, view.restart_at) = (Phase::Restarting, Some(fault), Some(Instant::now() + wait));
        });
        self.keep_spooling(runner, wait).await?;
        timeout(wait, runner.until_peers_return(was_seen_down)).await.ok();
        monitor.update(|view| view.restart_at = None);
        self.restarts.restart(Instant::now());
        Ok(())
    }

    async fn keep_spooling(&self, runner: &mut Runner, wait: Duration) -> Result<(), Fault> {
        runner.pass.take_if(|pass| pass.is_spoiled() || self.steady_at.elapsed() + wait > PASS_KEPT_FOR);
        match runner.feed.take_failure() {
            // Its successor has taken the link too, so there will be no other news of that.
            Some(fault) if fault.code == "fenced" => return Err(fault),
            Some(fault) if runner.monitor.view().fault.as_ref() != Some(&fault) => {
                tracing::warn!("reading has stopped: {fault}");
            }
            _ => {}
        }
        if let Some(origin) = runner.origin.as_ref().filter(|_| !runner.feed.is_running())
            && !runner.monitor.view().is_unbegun
            && let Err(fault) = runner.feed.continue_alone(origin.clone()).await
        {
            tracing::warn!("cannot spool while the target is out of reach: {fault}");
        }
        Ok(())
    }
}

impl Runner {
    pub fn note_link_up(&mut self) {
        if std::mem::take(&mut self.is_outage_recorded) {
            self.monitor.record(EventKind::LinkUp, "the link is up");
        }
        if self.monitor.view().link_outage.is_some() {
            self.shared.link_restored.notify_waiters();
        }
        self.monitor.update(|view| view.link_outage = None);
    }

    fn note_outage(&mut self, why: String) {
        let known = self.monitor.view().link_outage.clone();
        if known.as_ref() != Some(&why) {
            tracing::warn!("the link is down: {why}");
        }
        // A link that ends and is made again at once, as when the apply agent has new orders, is not worth an event.
        if known.is_some() && !std::mem::replace(&mut self.is_outage_recorded, true) {
            self.monitor.record(EventKind::LinkDown, &why);
        }
        self.monitor.update(|view| view.link_outage = Some(why));
    }

    /// Never ends for peers that answer throughout: their fault is of a kind that takes time.
    async fn until_peers_return(&self, mut was_seen_down: bool) {
        loop {
            let is_down = match self.probe().await {
                Err(Interruption::Fault(fault)) => fault.class == FaultClass::Transient,
                outcome => outcome.is_err(),
            };
            match (is_down, was_seen_down) {
                (true, _) => was_seen_down = true,
                (false, true) => return,
                (false, false) => std::future::pending().await,
            }
            sleep(PROBE_INTERVAL).await;
        }
    }

    async fn probe(&self) -> Result<(), Interruption> {
        self.source.open().await?;
        if let Some(brokers) = &self.source.brokers {
            brokers.choose().await?;
        }
        let link = self.connect().await?;
        let (mut commands, mut notices) = messages::lane::<_, Notice>(&link, CONTROL_LANE);
        commands.send(Command::Probe).await?;
        let Notice::Done(outcome) = notices.news().await? else { return Err(out_of_step().into()) };
        Ok(outcome.map(drop)?)
    }
}
