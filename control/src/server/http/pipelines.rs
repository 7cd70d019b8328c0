//! Pipelines and their targets.

use utoipa_axum::routes;

use super::extract::{Json, Path, Query};
use super::{Reply, Routes, Shared};
use crate::api::admin::*;
use crate::api::agent::Goal;
use crate::spec::{PipelineName, PipelineSpec, SourceSpec, TargetSpec};
use crate::status::{Event, Fault, TableList};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_pipelines))
        .routes(routes!(show_pipeline, apply_pipeline, delete_pipeline))
        .routes(routes!(check_pipeline))
        .routes(routes!(start_pipeline))
        .routes(routes!(pause_pipeline))
        .routes(routes!(wait_for_pipeline))
        .routes(routes!(verify_pipeline))
        .routes(routes!(reload_tables))
        .routes(routes!(skip_row))
        .routes(routes!(cut_over))
        .routes(routes!(list_events))
        .routes(routes!(list_samples))
        .routes(routes!(list_table_progress))
        .routes(routes!(set_source))
        .routes(routes!(set_target, remove_target))
}

/// List the pipelines
#[utoipa::path(get, path = "/v1/pipelines", responses((status = OK, body = Vec<PipelineStatus>)))]
async fn list_pipelines(plane: Shared) -> Reply<Vec<PipelineStatus>> {
    Ok(Json(plane.statuses()))
}

/// Show a pipeline's state and figures
#[utoipa::path(get, path = "/v1/pipelines/{name}", responses((status = OK, body = PipelineStatus)))]
async fn show_pipeline(plane: Shared, Path((name,)): Path<(PipelineName,)>) -> Reply<PipelineStatus> {
    plane.status(&name).map(Json)
}

/// Create and start a pipeline, or update it
///
/// Targets that the body lacks are removed.
#[utoipa::path(put, path = "/v1/pipelines/{name}", responses((status = OK, body = Outcome)))]
async fn apply_pipeline(
    plane: Shared,
    Path((name,)): Path<(PipelineName,)>,
    Json(spec): Json<PipelineSpec>,
) -> Reply<Outcome> {
    require_same(name.as_str(), spec.name.as_str())?;
    plane.apply(spec).await.map(Json)
}

/// Remove a pipeline and what it made on the source
#[utoipa::path(delete, path = "/v1/pipelines/{name}", params(DeleteRequest), responses((status = OK, body = Deleted)))]
async fn delete_pipeline(
    plane: Shared,
    Path((name,)): Path<(PipelineName,)>,
    Query(query): Query<DeleteRequest>,
) -> Reply<Deleted> {
    plane.delete(&name, query.force).await.map(Json)
}

/// Preview Prepare on the agents that would run it
///
/// The pipeline need not exist, and nothing is changed.
#[utoipa::path(post, path = "/v1/pipelines/{name}/check", responses((status = OK, body = Checkup)))]
async fn check_pipeline(
    plane: Shared,
    Path((name,)): Path<(PipelineName,)>,
    Json(spec): Json<PipelineSpec>,
) -> Reply<Checkup> {
    require_same(name.as_str(), spec.name.as_str())?;
    plane.check(spec).await.map(Json)
}

/// Start a paused pipeline, or its failed targets
#[utoipa::path(post, path = "/v1/pipelines/{name}/start", responses((status = OK, body = Outcome)))]
async fn start_pipeline(plane: Shared, Path((name,)): Path<(PipelineName,)>) -> Reply<Outcome> {
    plane.start(&name).await.map(Json)
}

/// Stop capture and apply
#[utoipa::path(post, path = "/v1/pipelines/{name}/pause", responses((status = OK, body = Outcome)))]
async fn pause_pipeline(plane: Shared, Path((name,)): Path<(PipelineName,)>) -> Reply<Outcome> {
    plane.pause(&name).await.map(Json)
}

/// Wait until a pipeline is loaded or caught up
#[utoipa::path(get, path = "/v1/pipelines/{name}/wait", params(WaitRequest), responses((status = OK, body = Outcome)))]
async fn wait_for_pipeline(
    plane: Shared,
    Path((name,)): Path<(PipelineName,)>,
    Query(query): Query<WaitRequest>,
) -> Reply<Outcome> {
    plane.outcome(&name, plane.pursue(&name, query.until.into(), query.target.as_deref()).await?).map(Json)
}

/// Compare the source with the targets, and perhaps mend them
#[utoipa::path(post, path = "/v1/pipelines/{name}/verify", responses((status = OK, body = Verified)))]
async fn verify_pipeline(
    plane: Shared,
    Path((name,)): Path<(PipelineName,)>,
    Json(VerifyRequest { target, tables, repair }): Json<VerifyRequest>,
) -> Reply<Verified> {
    Ok(Json(plane.pursue(&name, Goal::Verify { tables, repair }, target.as_deref()).await?.verifications.into()))
}

/// Load tables again, while the others go on
#[utoipa::path(post, path = "/v1/pipelines/{name}/reload", responses((status = OK, body = Outcome)))]
async fn reload_tables(
    plane: Shared,
    Path((name,)): Path<(PipelineName,)>,
    Json(ReloadRequest { target, tables }): Json<ReloadRequest>,
) -> Reply<Outcome> {
    plane.outcome(&name, plane.pursue(&name, Goal::Reload { tables }, target.as_deref()).await?).map(Json)
}

/// Set aside the row that a target refuses, and go on without it
#[utoipa::path(post, path = "/v1/pipelines/{name}/skip", params(SkipRequest), responses((status = OK, body = Outcome)))]
async fn skip_row(
    plane: Shared,
    Path((name,)): Path<(PipelineName,)>,
    Query(query): Query<SkipRequest>,
) -> Reply<Outcome> {
    plane.outcome(&name, plane.pursue(&name, Goal::Skip, query.target.as_deref()).await?).map(Json)
}

/// Catch up, then ready the targets to take over
#[utoipa::path(post, path = "/v1/pipelines/{name}/cutover", params(CutoverRequest), responses((status = OK, body = Outcome)))]
async fn cut_over(
    plane: Shared,
    Path((name,)): Path<(PipelineName,)>,
    Query(query): Query<CutoverRequest>,
) -> Reply<Outcome> {
    plane
        .outcome(&name, plane.pursue(&name, Goal::Cutover { force: query.force }, query.target.as_deref()).await?)
        .map(Json)
}

/// Read a pipeline's history
#[utoipa::path(get, path = "/v1/pipelines/{name}/events", params(Page), responses((status = OK, body = Vec<Event>)))]
async fn list_events(
    plane: Shared,
    Path((name,)): Path<(PipelineName,)>,
    Query(page): Query<Page>,
) -> Reply<Vec<Event>> {
    plane.store.state().pipeline(&name)?;
    plane.store.events(&name, page).await.map(Json)
}

/// Read a pipeline's throughput and lag, every two seconds of the last 15 minutes
#[utoipa::path(get, path = "/v1/pipelines/{name}/samples", params(SamplesRequest), responses((status = OK, body = Vec<Sample>)))]
async fn list_samples(
    plane: Shared,
    Path((name,)): Path<(PipelineName,)>,
    Query(query): Query<SamplesRequest>,
) -> Reply<Vec<Sample>> {
    plane.samples(&name, query.after).map(Json)
}

/// Show how far the load of each table is
///
/// The list is empty while the pipeline does not run.
#[utoipa::path(get, path = "/v1/pipelines/{name}/targets/{target}/tables", params(TablesRequest), responses((status = OK, body = TableList)))]
async fn list_table_progress(
    plane: Shared,
    Path((name, target)): Path<(PipelineName, String)>,
    Query(query): Query<TablesRequest>,
) -> Reply<TableList> {
    plane.tables(&name, target, query.search).await.map(Json)
}

/// Change the source's settings, with no reload
#[utoipa::path(put, path = "/v1/pipelines/{name}/source", responses((status = OK, body = Outcome)))]
async fn set_source(
    plane: Shared,
    Path((name,)): Path<(PipelineName,)>,
    Json(source): Json<SourceSpec>,
) -> Reply<Outcome> {
    plane.set_source(&name, source).await.map(Json)
}

/// Add a target, or change its settings
///
/// Its name is the one in the path.
#[utoipa::path(put, path = "/v1/pipelines/{name}/targets/{target}", responses((status = OK, body = Outcome)))]
async fn set_target(
    plane: Shared,
    Path((name, target)): Path<(PipelineName, String)>,
    Json(spec): Json<TargetSpec>,
) -> Reply<Outcome> {
    crate::spec::check_name(&target).map_err(Fault::bad_request)?;
    plane.set_target(&name, TargetSpec { name: target, ..spec }).await.map(Json)
}

/// Remove a target, which keeps its tables
#[utoipa::path(delete, path = "/v1/pipelines/{name}/targets/{target}", params(DeleteRequest), responses((status = OK, body = Outcome)))]
async fn remove_target(
    plane: Shared,
    Path((name, target)): Path<(PipelineName, String)>,
    Query(query): Query<DeleteRequest>,
) -> Reply<Outcome> {
    plane.remove_target(&name, &target, query.force).await.map(Json)
}

fn require_same(in_path: &str, in_body: &str) -> Result<(), Fault> {
    if in_path == in_body {
        Ok(())
    } else {
        Err(Fault::bad_request(format!("the path names {in_path}, and the body {in_body}")))
    }
}
