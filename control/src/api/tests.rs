//! Messages with no more than the fields that every version sends. Add none here: these must stay readable.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::admin::{Checkup, Outcome, TableInfo};
use super::agent::{Orders, Report};

#[track_caller]
fn read<T: DeserializeOwned>(message: Value) -> T {
    serde_json::from_value(message).unwrap()
}

/// A progress, flattened into `fields`.
fn with_progress(mut fields: Value) -> Value {
    fields["state"] = json!("streaming");
    fields["has_own_reader"] = json!(false);
    fields["metrics"] = json!({
        "tables_total": 1, "tables_loaded": 1, "rows_estimated": 1, "rows_loaded": 1, "changes_applied": 1,
        "rows_per_second": 1.0, "payload_bytes": 1, "wire_bytes": 1, "payload_bytes_per_second": 1.0,
        "wire_bytes_per_second": 1.0, "capture_spool_bytes": 1, "apply_spool_bytes": 1,
    });
    fields
}

#[test]
fn an_older_agents_report_and_answers_are_read() {
    let facts = json!({
        "version": "0.1.0", "host_names": [], "addresses": [], "memory_limit_bytes": 1, "load_workers": 1,
        "plugins": [{"name": "postgres", "version": "0.1.0", "schemes": []}],
    });
    let shop = json!({"generation": 1, "targets": {"t": [2, with_progress(json!({}))]}, "removed_targets": {}});
    read::<Report>(
        json!({"facts": facts, "memory_free_bytes": 1, "pipelines": {"shop": shop}, "answers": {}, "events": []}),
    );
    read::<TableInfo>(json!({"schema": "s", "name": "t", "estimated_rows": 1, "key": []}));
    read::<Checkup>(json!({"source": "s", "targets": [{"name": "t", "url": "u", "is_loaded": false}]}));
}

#[test]
fn an_older_control_planes_orders_and_status_are_read() {
    let capture = json!({"source": "sealed", "term": 1, "routes": {"t": [2, {"local": "sealed"}]}});
    let shop = json!({"generation": 1, "intent": "run", "capture": capture, "applies": {}, "leaving": {}});
    let assignments = json!({"pipelines": {"shop": shop}, "needs_relay_key": false, "bandwidth_caps": []});
    read::<Orders>(json!({"revision": "r", "approved": true, "assignments": assignments, "requests": {}}));
    let targets = [with_progress(json!({"name": "t", "url": "u"}))];
    read::<Outcome>(with_progress(
        json!({"name": "shop", "runs_on": "a", "captured_by": "a", "source": "s", "targets": targets, "notes": []}),
    ));
}

#[test]
fn a_later_field_that_is_always_sent_is_required_in_the_openapi_document() {
    let document = serde_json::to_value(crate::server::openapi()).unwrap();
    let required = &document["components"]["schemas"]["TableInfo"]["required"];
    assert!(required.as_array().unwrap().contains(&json!("columns")), "{required}");
}
