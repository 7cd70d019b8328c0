use std::path::Path;

use proptest::prelude::*;

use super::*;

const FILE: &str = r#"name = "shop"
runs_on = "near-source"

[source]
url = "postgres://app:hunter2@db1/shop"
capture = "log"
tables = ["public.*"]

[[target]]
url = "postgres://app:hunter2@db2/shop"
apply_on = "near-target"
"#;

fn parse(text: &str) -> Result<PipelineSpec, SpecError> {
    file::parse(Path::new("shop.toml"), text)
}

fn error_with(original: &str, replacement: &str) -> String {
    let message = parse(&FILE.replacen(original, replacement, 1)).unwrap_err().to_string();
    assert!(!message.contains("hunter2"), "{message}");
    message
}

fn url(text: &str) -> DatabaseUrl {
    text.parse().unwrap()
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(parse(&windows(FILE)).unwrap(), parse(FILE).unwrap());
    for misspelt in [FILE.replace("name", "nmae"), FILE.replace("tables", "tabels")] {
        assert_eq!(parse(&windows(&misspelt)).unwrap_err().to_string(), parse(&misspelt).unwrap_err().to_string());
    }
}

#[test]
fn a_misspelt_key_shows_its_line_and_the_valid_keys() {
    assert_eq!(
        error_with("tables", "tabels"),
        "shop.toml, line 7: unknown key `tabels`, expected one of `url`, `capture`, `tables`, `exclude_tables`, \
         `drop_columns`, `mask`, `allow_columns`, `mask_secret`, `rename_schemas`, `rename_tables`, `rename_columns`, \
         `password_secret`, `load_rate`, `brokers`, `log_folder`, `log_backup_folders`\n  \
         7 | tabels = [\"public.*\"]"
    );
    assert!(error_with("url", "ulr").ends_with("5 | ulr = ***"));
}

#[test]
fn each_mistake_is_named_with_its_line() {
    for (original, replacement, expected) in [
        ("\"log\"", "\"wal\"", "line 6: wrong value, expected one of `log`, `log-files`, `trigger`, `none`"),
        ("[\"public.*\"]", "[]", "line 7: `tables` or a pattern in it is empty"),
        ("[\"public.*\"]", "\"public.*\"", "line 7: wrong value, expected a list in square brackets"),
        ("capture = \"log\"", "brokers = [\"a\"]", "`brokers` needs capture = \"log-files\""),
        ("capture = \"log\"", "log_folder = \"/logs\"", "`log_folder` needs capture = \"log-files\""),
        ("capture = \"log\"", "brokers = [\"a\", \"b\", \"c\", \"d\"]", "line 6: `brokers` has the preferred one and"),
        ("capture = \"log\"", "brokers = [\"a\", \"a\"]", "line 6: `brokers` names a twice"),
        ("capture = \"log\"", "log_folder = \"logs\"", "line 6: give a log folder's whole path"),
        ("capture = \"log\"", "log_backup_folders = [\"/a/../b\"]", "line 6: give a log folder's whole path"),
        ("capture = \"log\"", "password_secret = \"../hunter2\"", "line 6: a secret is given as the plain name"),
        ("capture = \"log\"", "password = \"hunter2\"", "line 6: unknown key `password`"),
        ("\"shop\"", "\"../shop\"", "line 1: a name is"),
        ("[[target]]", "[target]", "line 9: write [[target]]"),
        ("[[target]]", "[[target]]\nurl = \"sqlite:a\"\n[[target]]", "two targets are named target"),
        (
            "[[target]]",
            "[[target]]\nname = \"a\"\nurl = \"sqlite:a\"\n[[target]]\nname = \"b\"\nurl = \"sqlite:a\"\n[[target]]",
            "a and b are the same database",
        ),
        ("hunter2@db1", "12/hunter2@db1", "line 5: the URL has an `@` in an unexpected place"),
    ] {
        let message = error_with(original, replacement);
        assert!(message.contains(expected), "{message}");
    }
    let without_target = FILE.split("[[target]]").next().unwrap();
    assert!(parse(without_target).unwrap_err().to_string().contains("has no target"));
}

#[test]
fn an_oversized_file_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, format!("{FILE}#{}", "x".repeat(1 << 20))).unwrap();
    assert!(matches!(PipelineSpec::read(file.path()), Err(SpecError::TooLarge { .. })));
}

#[test]
fn json_holds_a_list_of_named_targets_and_reads_back() {
    let spec = parse(&FILE.replace("tables = [\"public.*\"]", "")).unwrap();
    let json = serde_json::to_value(&spec).unwrap();
    assert_eq!(json["targets"][0]["name"], "target");
    assert_eq!(serde_json::from_value::<PipelineSpec>(json).unwrap(), spec);
    assert!(!format!("{spec:?}").contains("hunter2"));
}

#[test]
fn a_derived_name_follows_the_databases_and_not_the_logins() {
    let name = |source| PipelineSpec::between(url(source), url("postgres://db2/shop")).name;
    assert_eq!(name("postgres://a:old@db1/shop"), name("postgresql://b:new@db1/shop?sslmode=require"));
    assert_ne!(name("postgres://db1/shop"), name("postgres://db1/crm"));
    assert_ne!(name("postgres://db1/shop"), name("postgres://db1:5433/shop"));
    assert_ne!(name("postgres://db1?dbname=a"), name("postgres://db1?dbname=b"));
}

#[test]
fn any_path_reads_back_from_its_url() {
    let path = "/data/100% sure?/é #1&b=c@d.db";
    assert_eq!(DatabaseUrl::of_path("sqlite", path.as_ref()).unwrap().path(), path);
}

#[test]
fn urls_read_as_libpq_reads_them() {
    for (text, user, password, host, port, path) in [
        ("postgres://db", None, None, Some("db"), None, ""),
        ("postgresql://app:p%2Fw+d@db:6432/my%20shop", Some("app"), Some("p/w+d"), Some("db"), Some(6432), "/my shop"),
        ("postgres://app:a#b?c@d:e@db/shop", Some("app"), Some("a#b?c@d:e"), Some("db"), None, "/shop"),
        ("postgres://me@srv:pw@srv.example/shop", Some("me@srv"), Some("pw"), Some("srv.example"), None, "/shop"),
        ("postgres://app@[::1]:5433/shop", Some("app"), None, Some("::1"), Some(5433), "/shop"),
        ("postgres://db:5432/shop?password=a@b/c", None, Some("a@b/c"), Some("db"), Some(5432), "/shop"),
        ("postgres:///shop", None, None, None, None, "/shop"),
        ("sqlite:data/shop.db", None, None, None, None, "data/shop.db"),
    ] {
        let url = url(text);
        assert_eq!(
            (url.user(), url.password(), url.host(), url.port(), url.path()),
            (user, password, host, port, path)
        );
    }
    let url = url("postgres://db?sslrootcert=/etc/ca.pem&password=x&options=-c%20a=b+c");
    assert_eq!(url.parameters(), [("sslrootcert".into(), "/etc/ca.pem".into()), ("options".into(), "-c a=b+c".into())]);
}

#[test]
fn a_malformed_url_is_refused_for_its_own_reason() {
    for (text, error) in [
        ("host=db password=x", UrlError::NotAUrl),
        ("app:secret@db/shop", UrlError::NotAUrl),
        ("postgres:/app:secret@db/shop", UrlError::NotAUrl),
        ("postgres://app:123/456@db/shop", UrlError::StrayAt),
        ("postgres://app:a@b/c?d=e@db/shop", UrlError::StrayAt),
        ("postgres://db:5432?password=a@b", UrlError::StrayAt),
        ("postgres://app:100%@db/shop", UrlError::BadEscape),
        ("postgres://app:a%00@db/shop", UrlError::BadEscape),
        ("postgres://a:5432,b:5432/shop", UrlError::SeveralHosts),
        ("postgres://[::1/shop", UrlError::BadHost),
        ("postgres://app:secret/shop", UrlError::BadPort),
        ("postgres://db/shop?sslmode", UrlError::BadParameter),
    ] {
        assert_eq!(text.parse::<DatabaseUrl>(), Err(error), "{text}");
    }
}

/// Runs of `Z` and `8`, which no message holds, between the characters that break URLs and TOML.
const PASSWORD: &str = r#"(ZZ|88)?([/@:?#%&=,"'\\ \[\]{}](ZZ|88)?){0,5}ZZ"#;

fn shows_password(text: &str) -> bool {
    text.contains("ZZ") || text.contains("88")
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_url_gives_its_password_only_as_the_password(password in PASSWORD) {
        let shown = match format!("postgres://app:{password}@db/shop").parse::<DatabaseUrl>() {
            Ok(url) => format!("{url} {url:?} {:?}", url.parameters()),
            Err(error) => error.to_string(),
        };
        prop_assert!(!shows_password(&shown), "{shown}");
    }

    #[test]
    fn no_error_in_a_file_shows_a_password(
        password in PASSWORD,
        key in "(url = |ulr = |url |tables = |capture = |source = |password = |)",
        quotes in ["(\"|'|\"\"\"|)", "(\"|'|\"\"\"|)"],
        in_url: bool,
        section in "(\\[source\\]|)",
    ) {
        let value = if in_url || key != "password = " { format!("postgres://app:{password}@db/shop") } else { password };
        let text = format!("name = \"shop\"\n{section}\n{key}{}{value}{}\n", quotes[0], quotes[1]);
        let message = parse(&text).unwrap_err().to_string();
        prop_assert!(!shows_password(&message), "{message}");
    }
}
