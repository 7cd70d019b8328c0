use sqlflow_control::status::Fault;

use super::*;

/// Targets outlive upgrades, so this must stay readable.
const FORMAT_1: [(&str, &str); 11] = [
    ("target", r#""cloud""#),
    ("term", "12"),
    ("format", "1"),
    ("writer", r#""w""#),
    ("lineage", r#""l""#),
    ("stage", r#""loading""#),
    ("applied", r#"{"position":{"source":"s","order":{"major":0,"minor":5},"resume":[1]},"changes":0}"#),
    ("catalog", r#"{"dialect":"d","native":"n","tables":[],"notes":["no views"]}"#),
    (
        "table/7",
        r#"{"id":7,"version":1,"schema":"s","name":"t","key":[0],"parent":null,"partitioned":false,"estimated_rows":9,
            "columns":[{"name":"a","logical_type":"Int32","native_type":"int","nullable":false},
                       {"name":"b","logical_type":{"Decimal":{"precision":5,"scale":2}},"native_type":"n","nullable":true}],
            "indexes":[{"name":"i","columns":["b"],"unique":false}],
            "foreign_keys":[{"name":"f","columns":["a"],"references":7,"referenced_columns":["a"]}],
            "native":"n","stamp":"s"}"#,
    ),
    ("chunk/7/0", r#"{"pass":3,"at":{"major":0,"minor":8},"of":2,"rows":4}"#),
    ("chunk/7/1", r#"{"pass":3,"at":{"major":0,"minor":8},"of":2,"rows":5}"#),
];

fn read(entries: impl IntoIterator<Item = (&'static str, &'static str)>) -> Result<Checkpoint, Fault> {
    Checkpoint::read(entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
}

fn with(key: &'static str, value: Option<&'static str>) -> Result<Checkpoint, Fault> {
    read(FORMAT_1.into_iter().filter(|(other, _)| *other != key).chain(value.map(|value| (key, value))))
}

#[test]
fn format_1_is_read() {
    let checkpoint = read(FORMAT_1).unwrap();
    assert_eq!((checkpoint.stage, checkpoint.applied.position.order.key()), (Stage::Loading, 5));
    assert_eq!((checkpoint.is_all_copied(), checkpoint.loaded_at(7), checkpoint.rows_loaded()), (true, 8, 9));
    assert_eq!(checkpoint.catalog().tables[0].columns[1].name, "b");
    assert!(with("cutover", Some("true")).unwrap().is_cut_over);
    assert_eq!(with("stage", Some(r#""indexed""#)).unwrap().stage, Stage::Indexed);
    assert_eq!(with("stage", Some(r#"{"whole":{"rows_loaded":2}}"#)).unwrap().rows_loaded(), 2);
}

#[test]
fn a_table_with_a_chunk_missing_is_not_copied() {
    assert!(!with("chunk/7/1", None).unwrap().is_copied(7));
}

#[test]
fn a_newer_or_damaged_checkpoint_is_never_taken_for_a_new_target() {
    assert_eq!(with("format", Some("2")).unwrap_err().code, "checkpoint-too-new");
    for (key, value) in
        [("stage", None), ("applied", None), ("lineage", None), ("table/7", Some("{")), ("x", Some("1"))]
    {
        assert_eq!(with(key, value).unwrap_err().code, "checkpoint-damaged", "{key}");
    }
}
