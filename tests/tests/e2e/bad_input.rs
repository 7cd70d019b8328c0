//! A mistake gets one message that names it, shows no password, and leaves nothing on the source.

use sqlflow_tests::{Pipeline, Port};

use crate::ITEMS;
use crate::prepare::footprint;

const WRONG_PASSWORD: &str = "not-the-password";

/// `mistake` edits the text of a correct pipeline file.
fn refused(mistake: impl Fn(&Pipeline, String) -> String, words: &[&str]) {
    let pipeline = Pipeline::new(&format!("{ITEMS} CREATE TABLE keyless (v int)"));
    let before = footprint(&pipeline.source);
    let toml = mistake(&pipeline, pipeline.file.to_toml());
    for command in ["check", "run"] {
        let output = pipeline.sqlflow_with_file(&[command], &toml).finish();
        output.assert_error(words);
        for password in [&pipeline.source.password, &pipeline.target.password, WRONG_PASSWORD] {
            assert!(!output.text().contains(password), "{output}");
        }
    }
    assert_eq!(footprint(&pipeline.source), before);
}

fn replacing(correct: &'static str, wrong: &'static str) -> impl Fn(&Pipeline, String) -> String {
    move |_, toml| toml.replacen(correct, wrong, 1)
}

fn closed_port_in_place_of(port: fn(&Pipeline) -> u16) -> impl Fn(&Pipeline, String) -> String {
    let closed = Port::reserve();
    move |pipeline, toml| toml.replace(&format!(":{}/", port(pipeline)), &format!(":{closed}/"))
}

cases! { refused;
    an_unknown_scheme_is_named: (replacing("postgres://", "postgress://"), &["postgress"]),
    a_malformed_url_is_refused_without_being_repeated: (replacing("@127.0.0.1:", "@127.0.0.1:port"), &["port"]),
    an_unknown_sslmode_is_named: (
        |p, toml| toml.replace(&p.source.url(), &format!("{}?sslmode=maybe", p.source.url())),
        &["[bad-url]", "sslmode", "verify-full"]),
    a_source_that_is_not_listening_is_named: (
        closed_port_in_place_of(|p| p.source.server.port()), &["[connect-failed]", "127.0.0.1"]),
    a_target_that_is_not_listening_is_named: (
        closed_port_in_place_of(|p| p.target.server.port()), &["[connect-failed]", "127.0.0.1"]),
    a_wrong_source_password_is_named: (
        |p, toml| toml.replace(&p.source.password, WRONG_PASSWORD), &["[authentication-failed]", "password"]),
    a_wrong_target_password_is_named: (
        |p, toml| toml.replace(&p.target.password, WRONG_PASSWORD), &["[authentication-failed]", "password"]),
    a_missing_source_database_is_named: (
        |p, toml| toml.replace(&p.source.name, "nowhere"), &["[no-such-database]", "nowhere"]),
    a_missing_target_database_is_named: (
        |p, toml| toml.replace(&p.target.name, "nowhere"), &["[no-such-database]", "nowhere"]),
    a_misspelt_table_is_named: (
        replacing("[source]", "[source]\ntables = ['public.keyless', 'public.itme']"), &["[no-such-table]", "itme"]),
    a_misspelt_key_is_shown_with_its_line: (
        replacing("[source]", "[source]\ntabels = ['public.item']"), &["tabels", "tables", "line 4"]),
    a_misspelt_key_beside_a_password_does_not_show_it: (replacing("url =", "ulr ="), &["ulr", "url"]),
    broken_toml_beside_a_password_does_not_show_it: (replacing("url = \"", "url = "), &["line 4"]),
}

fn logs_in(stored_password: &str, in_url: &str) {
    let mut pipeline = Pipeline::new(ITEMS);
    let source = &pipeline.source;
    source.admin().sql(&format!("ALTER ROLE {} PASSWORD {stored_password}", source.role));
    pipeline.file.source_url = source.url().replace(&source.password, in_url);
    source.admin().sql(&format!("\\connect {}", pipeline.file.source_url));
    pipeline.sync();
}

cases! { logs_in;
    a_password_with_url_punctuation_logs_in: ("'p@ss:/?#% +'", "p%40ss%3A%2F%3F%23%25%20+"),
    a_password_that_scram_normalises_logs_in_as_with_psql: (r"U&'a\00ADb'", "a%C2%ADb"),
}

#[test]
fn a_password_is_read_from_a_secret_however_an_editor_saved_it() {
    let pipeline = Pipeline::new(ITEMS);
    let password = &pipeline.source.password;
    let with_secret = pipeline.file.to_toml().replace("[source]", "[source]\npassword_secret = 'db'");
    let check = |toml: &str| pipeline.sqlflow_with_file(&["check"], toml).finish();
    check(&with_secret).assert_fault("bad-secret", &["Remove one"]);

    let toml = with_secret.replace(&format!(":{password}@"), "@");
    check(&toml).assert_fault("bad-secret", &["secrets/db"]);
    for text in [password.clone(), format!("{password}\n"), format!("\u{feff}{password}\r\n")] {
        pipeline.write_secret("db", &text);
        check(&toml).assert_success();
    }
}

#[test]
fn cutover_never_starts_a_load() {
    let pipeline = Pipeline::new(ITEMS);
    pipeline.command("cutover").assert_fault("not-loaded", &["sqlflow run"]);
    assert_eq!(pipeline.source.slots(), [""; 0]);
}

#[test]
fn a_url_in_the_wrong_place_is_not_repeated() {
    let pipeline = Pipeline::new("");
    let url = pipeline.source.url();
    let (flag, in_path) = (format!("--form={url}"), format!("{url}&password={}", pipeline.source.password));
    let mistakes: [&[&str]; 6] = [
        &[&url],
        &["check", &url],
        &["check", &url, &url],
        &["run", &flag],
        &["pipeline", "status", &url],
        &["check", "--from", &in_path, "--to", &url],
    ];
    for arguments in mistakes {
        let output = pipeline.sqlflow(arguments).finish();
        assert!(!output.status.success() && !output.text().contains(&pipeline.source.password), "{output}");
    }
}
