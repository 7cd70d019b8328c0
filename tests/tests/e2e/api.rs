//! The HTTP API as curl sees it.

use std::fs;
use std::process::Command;

use serde_json::Value;
use sqlflow_tests::{Fleet, Member, Process};

pub struct Api<'a> {
    fleet: &'a Fleet,
    pub control: Member,
    pub token: String,
}

impl Api<'_> {
    pub fn as_admin(fleet: &Fleet) -> Api<'_> {
        let context: toml::Table = fs::read_to_string(fleet.context()).unwrap().parse().unwrap();
        Api::with_token(fleet, context["token"].as_str().unwrap())
    }

    pub fn with_token<'a>(fleet: &'a Fleet, token: &str) -> Api<'a> {
        Api { fleet, control: Member::Control, token: token.to_owned() }
    }

    /// `request` is a method and a path. Gives the status and the body.
    pub fn text(&self, request: &str, body: &str) -> (u16, String) {
        self.text_with(&[], request, body)
    }

    pub fn text_with(&self, headers: &[&str], request: &str, body: &str) -> (u16, String) {
        let (method, path) = request.split_once(' ').unwrap();
        let mut curl = curl(&format!("{}{path}", self.fleet.address(self.control)));
        curl.args(headers.iter().flat_map(|header| ["--header", header]));
        curl.args(["--request", method, "--oauth2-bearer", &self.token, "--data-binary", "@-", "--cacert"]);
        fetch(curl.arg(self.fleet.state_dir(Member::Control).join("ca.pem")), body)
    }

    pub fn call(&self, request: &str, body: Value) -> (u16, Value) {
        let (status, text) = self.text(request, &body.to_string());
        (status, serde_json::from_str(&text).unwrap_or_else(|error| panic!("{request}: {error}: {text}")))
    }

    #[track_caller]
    pub fn ok(&self, request: &str, body: Value) -> Value {
        let (status, reply) = self.call(request, body);
        assert_eq!(status, 200, "{request}: {reply:#}");
        reply
    }
}

/// Status 0 means that nothing answered.
pub fn get(url: &str) -> (u16, String) {
    fetch(&mut curl(url), "")
}

fn curl(url: &str) -> Command {
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--noproxy", "*", "--write-out", "\n%{http_code}", url]);
    curl
}

fn fetch(curl: &mut Command, body: &str) -> (u16, String) {
    let output = Process::spawn_with_text(curl, body).finish().stdout;
    let (text, status) = output.rsplit_once('\n').unwrap();
    (status.parse().unwrap(), text.to_owned())
}
