//! Builds the application with Vite, for `pages.rs` to embed.

use std::env;
use std::path::Path;
use std::process::{Command, exit};

fn main() {
    for input in ["src", "public", "index.html", "package-lock.json", "vite.config.ts"] {
        println!("cargo::rerun-if-changed={input}");
    }
    let modified = |path: &str| Path::new(path).metadata().and_then(|it| it.modified()).ok();
    if modified("node_modules/.package-lock.json") < modified("package-lock.json") {
        npm(&["ci", "--ignore-scripts", "--include=dev", "--no-audit", "--no-fund"]);
    }
    let dist = format!("{}/dist", env::var("OUT_DIR").expect("cargo sets it for build scripts"));
    npm(&["run", "build", "--", "--emptyOutDir", "--outDir", &dist]);
}

fn npm(arguments: &[&str]) {
    let problem = match Command::new("npm").args(arguments).status() {
        Ok(status) if status.success() => return,
        Ok(_) => format!("`npm {}` has failed (`cargo build -vv` shows why)", arguments[0]),
        Err(_) => "npm is missing".to_owned(),
    };
    println!(
        "cargo::error={problem}. The web UI needs Node.js 20.19 or later (https://nodejs.org); --no-default-features leaves it out"
    );
    exit(0);
}
