use std::path::Path;

use super::*;
use crate::api::admin::Page;
use crate::status::{Event, EventKind};
use crate::time::Timestamp;

/// One record of each kind. Stores outlive upgrades, so these must stay readable.
const RECORDS: &str = include_str!("records.json");

async fn open(path: &Path) -> anyhow::Result<Store> {
    Store::open(&Location::Sqlite(path.to_owned())).await
}

fn records() -> HashMap<String, serde_json::Value> {
    serde_json::from_str(RECORDS).unwrap()
}

#[tokio::test]
async fn a_store_of_the_first_schema_is_migrated_and_its_records_are_read_whole() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut sql = Sql::sqlite(file.path()).unwrap();
    schema::migrate(&mut sql, &schema::MIGRATIONS[..1]).unwrap();
    for (kind, record) in records() {
        sql.query("INSERT INTO sqlflow_records VALUES ($1, 'shop', 1, $2)", &[&kind, &record.to_string()]).unwrap();
    }
    sql.run("UPDATE sqlflow_revision SET number = 1").unwrap();

    let store = open(file.path()).await.unwrap();
    let written = store.state().changes_since(&State::default()).into_iter();
    let written = written.map(|(kind, _, json)| (kind.to_owned(), serde_json::from_str(&json.unwrap()).unwrap()));
    assert_eq!(written.collect::<HashMap<_, _>>(), records());
    assert!(store.audit_log(Page { limit: None, before: None }).await.unwrap().is_empty());
}

#[tokio::test]
async fn a_newer_store_or_another_database_is_refused_and_left_alone() {
    for (sql, problem) in [
        ("CREATE TABLE sqlflow_schema AS SELECT 99 AS version", "newer SQLFlow"),
        ("CREATE TABLE t (a)", "other tables"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        Sql::sqlite(file.path()).unwrap().run(sql).unwrap();
        let before = std::fs::read(file.path()).unwrap();
        assert!(format!("{:#}", open(file.path()).await.err().unwrap()).contains(problem));
        assert_eq!(std::fs::read(file.path()).unwrap(), before);
    }
}

#[tokio::test]
async fn an_edit_on_an_outdated_copy_runs_again_and_a_refused_one_stores_nothing() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (one, other) = (open(file.path()).await.unwrap(), open(file.path()).await.unwrap());
    let count_up = |state: &mut State| {
        let unix_millis = state.join_tokens.get("n").map_or(1, |last| last.unix_millis + 1);
        state.join_tokens.insert("n", Timestamp { unix_millis });
        Ok(unix_millis)
    };
    assert_eq!([one.edit(count_up).await, other.edit(count_up).await], [Ok(1), Ok(2)]);
    one.edit(|state| count_up(state).and(Err::<(), _>(Fault::bad_request("no")))).await.unwrap_err();
    assert_eq!(one.edit(count_up).await, Ok(3));
    one.edit(|state| Ok(state.join_tokens.remove("n"))).await.unwrap();
    assert_eq!(other.edit(count_up).await, Ok(1));
}

#[tokio::test]
async fn a_history_keeps_its_latest_events_once_each() {
    let (file, name) = (tempfile::NamedTempFile::new().unwrap(), "shop".parse().unwrap());
    let event = |unix_millis| Event { at: Timestamp { unix_millis }, ..Event::now(&name, None, EventKind::LinkUp, "") };
    let (store, events): (_, Vec<_>) = (open(file.path()).await.unwrap(), (0..1200).map(event).collect());
    for _ in 0..2 {
        store.add_events(events.clone()).await.unwrap();
    }
    assert_eq!(store.events(&name, Page { limit: Some(2000), before: None }).await.unwrap(), events[200..]);
}
