//! A pipeline's status and checkup, for people.

use bytesize::ByteSize;
use sqlflow_control::api::admin::{Checkup, ColumnMapping, PipelineStatus, Plan};
use sqlflow_control::spec::PipelineName;
use sqlflow_control::status::Progress;

use super::output::{Details, table};
use crate::pipeline::upkeep::statement_lines;

pub fn checkup(pipeline: &PipelineName, checkup: &Checkup) -> Vec<String> {
    let mut lines = Vec::new();
    let new_targets = checkup.targets.iter().filter_map(|target| Some(("target", &target.url, target.plan.as_ref()?)));
    let source = checkup.plan.iter().filter(|_| new_targets.clone().next().is_some());
    let plans: Vec<(_, _, &Plan)> =
        source.map(|plan| ("source", &checkup.source, plan)).chain(new_targets.clone()).collect();
    for (side, url, plan) in plans.iter().filter(|(_, _, plan)| !plan.statements.is_empty()) {
        lines.push(format!("On the {side}, {url}, Prepare would run:"));
        lines.extend(statement_lines(&plan.statements).chain([String::new()]));
    }
    for target in checkup.targets.iter().filter(|target| !target.columns.is_empty()) {
        lines.push(format!("The columns on {}:", target.url));
        lines.extend(mappings(&target.columns).into_iter().map(|line| format!("  {line}")).chain([String::new()]));
    }
    lines.extend(plans.iter().flat_map(|(_, _, plan)| plan.notes.clone()));
    for target in checkup.targets.iter().filter(|target| target.plan.is_none()) {
        let stage = if target.is_loaded { "is loaded" } else { "has begun to load" };
        lines.push(format!("Target {} of pipeline {pipeline} {stage}, and resumes from its checkpoint.", target.name));
    }
    if let Some(estimate) = checkup.estimate.as_ref().filter(|_| !plans.is_empty()) {
        let [payload, wire] = [estimate.payload_bytes, estimate.wire_bytes].map(ByteSize);
        lines.push(format!("The load is about {} rows: {payload} of data, or {wire} on the wire.", estimate.rows));
    }
    if let Some(tables) = checkup.tables.filter(|_| !plans.is_empty() && checkup.verdict().is_ok()) {
        lines.push(format!("Pipeline {pipeline} is ready. Tables to replicate: {tables}."));
    }
    lines
}

fn mappings(columns: &[ColumnMapping]) -> Vec<String> {
    let row = |ColumnMapping { column, source_type, target_column, target_type, risks, rule }: &ColumnMapping| {
        let risks = (!risks.is_empty()).then(|| format!("! might not fit: {}", risks.join(", ")));
        let remarks = risks.into_iter().chain(rule.clone()).collect::<Vec<_>>().join("; ");
        [column.clone(), format!("{source_type:.40}"), target_column.clone(), format!("{target_type:.40}"), remarks]
    };
    let mut lines = table(["SOURCE", "TYPE", "TARGET", "TYPE", ""], columns.iter().map(row));
    if columns.iter().any(|column| !column.risks.is_empty()) {
        lines.push(
            "A value that does not fit stops the pipeline, unless `unfit` or `types` in [[target]] maps it.".to_owned(),
        );
    }
    lines
}

pub fn status(status: &PipelineStatus) -> Vec<String> {
    let (PipelineStatus { name, progress, runs_on, captured_by, source, standby, targets, .. }, mut details) =
        (status, Details::default());
    details.line("Pipeline", [Some(name.to_string()), Some(progress.state.to_string())]);
    let taken_over = (captured_by != runs_on).then(|| format!("taken over from {runs_on}"));
    let log = progress.metrics.source_log_bytes.map(|bytes| format!("holding {} of log", ByteSize(bytes)));
    details.line("Source", [Some(format!("{source} on {captured_by}")), taken_over, log]);
    let in_use =
        |name: &String| if status.broker.as_ref() == Some(name) { format!("{name} (in use)") } else { name.clone() };
    details.line("Brokers", status.brokers.iter().map(in_use).map(Some));
    details.line(
        "Plugins",
        status.plugins.iter().map(|pin| Some(format!("{} {} ({:.19})", pin.name, pin.version, pin.digest))),
    );
    details.line("Last swap", [status.rolled_back.as_ref().map(|fault| fault.message.clone())]);
    details.line(
        "Standby",
        standby.iter().map(|standby| {
            Some(
                standby
                    .obstacle
                    .as_ref()
                    .map_or(format!("{}, ready", standby.agent), |why| format!("{}, not ready: {why}", standby.agent)),
            )
        }),
    );
    progress.warnings.iter().for_each(|warning| details.one("Warning", warning));
    for target in targets {
        details.0.push(String::new());
        details.one(
            "Target",
            format!("{}: {} on {}", target.name, target.url, target.apply_on.as_ref().unwrap_or(captured_by)),
        );
        describe_target(&target.progress, &mut details);
    }
    details.0
}

fn describe_target(progress: &Progress, details: &mut Details) {
    let Progress { state, fault, metrics, link_outage, waiting, next_restart_seconds, has_own_reader, .. } = progress;
    let next_try = next_restart_seconds.map(|seconds| format!("next try in {seconds} s"));
    details.line(
        "State",
        [Some(state.to_string()), next_try, has_own_reader.then(|| "with a reader of its own".into()), waiting.clone()],
    );
    let tables = format!("{} of {} tables, {} rows", metrics.tables_loaded, metrics.tables_total, metrics.rows_loaded);
    let estimate = metrics.load_seconds_left.map(|_| format!("about {} in all", metrics.rows_estimated));
    details.line(
        "Load",
        [Some(tables), estimate, metrics.load_seconds_left.map(|seconds| format!("{seconds:.0} s left"))],
    );
    details.line("Loading", [Some(progress.loading_tables.join("\n")).filter(|tables| !tables.is_empty())]);
    details.line("Verified", [progress.last_verify.as_ref().map(ToString::to_string)]);
    details.one("Changes", metrics.changes_applied);
    details.one("Speed", format!("{:.0} rows/s", metrics.rows_per_second));
    let lag_bytes = metrics.lag_bytes.map(|bytes| format!("{} of log", ByteSize(bytes)));
    details.line("Lag", [metrics.lag_seconds.map(|seconds| format!("{seconds:.2} s")), lag_bytes]);
    details.line("Bottleneck", [metrics.bottleneck.map(|stage| stage.to_string())]);
    if let Some(level) = metrics.compression_level {
        let [wire, payload] =
            [metrics.wire_bytes_per_second, metrics.payload_bytes_per_second].map(|it| ByteSize(it as u64));
        let ratio = metrics.compression_ratio.map(|ratio| format!("ratio {ratio:.1}"));
        let total = format!("{} in all", ByteSize(metrics.wire_bytes));
        details.line(
            "Wire",
            [
                Some(format!("{wire}/s for {payload}/s of data")),
                ratio,
                Some(format!("zstd level {level}")),
                Some(total),
            ],
        );
    }
    let [capture, apply] = [metrics.capture_spool_bytes, metrics.apply_spool_bytes].map(ByteSize);
    details.one("Spools", format!("{capture} capture, {apply} apply"));
    details.line("Link", [link_outage.as_ref().map(|why| format!("down: {why}"))]);
    details.line("Fault", [fault.as_ref().map(ToString::to_string)]);
}
