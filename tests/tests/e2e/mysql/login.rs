//! TLS and the ways of logging in.

use sqlflow_tests::Certificates;
use sqlflow_tests::mysql::Flavor::{self, Mariadb, Mysql};
use sqlflow_tests::mysql::{Pipeline, Server};

use super::{ITEMS, pipeline, sync_after};

fn tls_is_verified_as_the_url_says(flavor: Flavor) {
    let (certificates, strangers) = (Certificates::generate(), Certificates::generate());
    let path = |file| certificates.path(file).display().to_string();
    let options = [("ca", "root.crt"), ("cert", "server.crt"), ("key", "server.key")]
        .map(|(name, file)| format!("--ssl-{name}={}", path(file)));
    let mut pipeline = Pipeline::on(&Server::start(flavor, &options.each_ref().map(String::as_str)), ITEMS);
    let (source, target) = (pipeline.source.clone(), pipeline.target.clone());
    source.sql(&format!("ALTER USER {} REQUIRE SSL; ALTER USER {} REQUIRE X509", source.user, target.user));
    let trusted = format!("ssl-ca={}", path("root.crt"));
    pipeline.file.target_url += &format!("?{trusted}&ssl-cert={}&ssl-key={}", path("client.crt"), path("client.key"));

    for (parameters, code) in [
        ("ssl-mode=DISABLED".to_owned(), "authentication-failed"),
        ("ssl-mode=VERIFY_IDENTITY".to_owned(), "tls-failed"),
        (format!("ssl-mode=VERIFY_IDENTITY&{trusted}"), "tls-failed"),
        (format!("ssl-ca={}", strangers.path("root.crt").display()), "tls-failed"),
    ] {
        pipeline.file.source_url = format!("{}?{parameters}", source.url());
        pipeline.command("check").assert_fault(code, &["ssl-mode"]);
    }
    pipeline.file.source_url =
        format!("{}?ssl-mode=VERIFY_IDENTITY&{trusted}", source.url().replace("127.0.0.1", "localhost"));
    pipeline.sync();
    pipeline.file.source_url = source.url();
    sync_after(&pipeline, "DELETE FROM item WHERE id = 1");
}

#[test]
fn a_server_without_tls_is_refused_when_it_is_required() {
    let mut pipeline = Pipeline::on(&Server::start(Mariadb, &["--skip-ssl"]), ITEMS);
    pipeline.file.source_url += "?ssl-mode=REQUIRED";
    pipeline.command("check").assert_fault("tls-failed", &["does not offer TLS", "ssl-mode=DISABLED"]);
}

#[test]
fn caching_sha2_password_logs_in_with_a_cold_cache_with_and_without_tls() {
    let mut pipeline = pipeline(Mysql, ITEMS);
    let source = pipeline.source.clone();
    source.sql(&format!(
        "ALTER USER {} IDENTIFIED WITH caching_sha2_password BY 'pä/ss with more than twenty bytes'",
        source.user
    ));
    let url = source.url().replace(&source.password, "p%C3%A4%2Fss%20with%20more%20than%20twenty%20bytes");
    for mode in ["DISABLED", "REQUIRED"] {
        pipeline.file.source_url = format!("{url}?ssl-mode={mode}");
        sync_after(&pipeline, "FLUSH PRIVILEGES; UPDATE item SET v = concat(v, '.')");
    }
}

#[test]
fn ed25519_logs_in() {
    let pipeline = Pipeline::on(&Server::start(Mariadb, &["--plugin-load-add=auth_ed25519"]), ITEMS);
    let source = &pipeline.source;
    sync_after(
        &pipeline,
        &format!("ALTER USER {} IDENTIFIED VIA ed25519 USING password('{}')", source.user, source.password),
    );
}

on_each_server!(tls_is_verified_as_the_url_says);
