//! When trouble begins and when it is over.

use std::time::Duration;

use bytesize::ByteSize;

use crate::api::admin::{AlertKind, Notice, PipelineStatus};
use crate::server::plane::Plane;
use crate::server::records::{Alert, Webhook};
use crate::server::store::State;
use crate::status::{Fault, PipelineState};
use crate::time::Timestamp;

/// Longer than an agent takes to restart.
const SILENCE_IS_FAILURE_AFTER: Duration = Duration::from_secs(60);

/// An unknown figure, or one between half its limit and the limit, changes nothing.
enum Verdict {
    Trouble { text: String, code: Option<String> },
    Well,
    Unsure,
}

impl Plane {
    pub fn update_alerts(&self, state: &mut State) {
        let before = state.clone();
        let is_orphan =
            |alert: &Alert| alert.notice.pipeline.as_ref().is_none_or(|it| before.pipelines.get(it).is_none());
        state
            .alerts
            .update(|it| it.ended_at.is_none() && is_orphan(it), |alert| alert.ended_at = Some(Timestamp::now()));
        for pipeline in before.pipelines.values().filter(|_| before.webhooks.values().next().is_some()) {
            let status = self.status_in(&before, pipeline);
            for (name, webhook) in before.webhooks.iter() {
                for (kind, verdict) in self.judge(&status, webhook) {
                    follow(state, name, pipeline.name.as_str(), kind, verdict);
                }
            }
        }
    }

    fn judge(&self, status: &PipelineStatus, webhook: &Webhook) -> [(AlertKind, Verdict); 3] {
        let (name, progress) = (&status.name, &status.progress);
        let failed = |Fault { code, message, .. }: &Fault| Verdict::Trouble {
            text: format!("SQLFlow pipeline {name} has failed: {message} [{code}]"),
            code: Some(code.clone()),
        };
        let failure = match (progress.state, &progress.fault) {
            (PipelineState::Failed, Some(fault)) => failed(fault),
            (PipelineState::Restarting, Some(fault))
                if self.silence(&status.captured_by) > SILENCE_IS_FAILURE_AFTER =>
            {
                failed(fault)
            }
            (PipelineState::Starting | PipelineState::Restarting, _) => Verdict::Unsure,
            _ => Verdict::Well,
        };
        let lag = compare(progress.metrics.lag_seconds.map(|lag| lag as u64), webhook.lag_seconds, |seconds| {
            format!("SQLFlow pipeline {name} is {seconds} s behind its source.")
        });
        let log = compare(progress.metrics.source_log_bytes, webhook.retained_log_bytes, |bytes| {
            format!("SQLFlow pipeline {name} makes its source retain {} of log.", ByteSize(bytes))
        });
        [(AlertKind::Failure, failure), (AlertKind::Lag, lag), (AlertKind::RetainedLog, log)]
    }
}

fn compare(figure: Option<u64>, limit: Option<u64>, describe: impl FnOnce(u64) -> String) -> Verdict {
    match (figure, limit) {
        (_, None) => Verdict::Well,
        (Some(figure), Some(limit)) if figure > limit => Verdict::Trouble { text: describe(figure), code: None },
        (Some(figure), Some(limit)) if figure <= limit / 2 => Verdict::Well,
        _ => Verdict::Unsure,
    }
}

fn follow(state: &mut State, webhook: &str, pipeline: &str, kind: AlertKind, verdict: Verdict) {
    let (name, now) = (format!("{webhook}/{pipeline}/{kind}"), Timestamp::now());
    let alert = match (state.alerts.get(&name), verdict) {
        (None, Verdict::Trouble { text, code }) => {
            let notice = Notice { kind, pipeline: Some(pipeline.to_owned()), is_resolved: false, at: now, code, text };
            let webhook = webhook.to_owned();
            Alert { webhook, notice, is_told: false, ended_at: None, next_try_at: now, failed_tries: 0, trouble: None }
        }
        (Some(alert @ Alert { ended_at: None, .. }), Verdict::Well) => Alert { ended_at: Some(now), ..alert.clone() },
        _ => return,
    };
    state.alerts.insert(name, alert);
}

pub fn resolution(notice: &Notice, at: Timestamp) -> Notice {
    Notice { is_resolved: true, at, text: format!("Resolved: {}", notice.text), ..notice.clone() }
}
