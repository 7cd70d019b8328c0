//! Builds the first-party connectors as components, for the binary to embed.

use std::path::{Path, PathBuf};
use std::process::{Command, exit};
use std::{env, fs};

const CONNECTORS: [&str; 5] = ["postgres", "mysql", "sqlite", "parquet", "jsonl"];
const GUEST_TARGET: &str = "wasm32-wasip2";

fn main() {
    for input in ["../plugins", "../wit", "../Cargo.toml", "../Cargo.lock", "../.cargo"] {
        println!("cargo::rerun-if-changed={input}");
    }
    require_guest_target();
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    // Beside the profiles' folders: the outer build has locked its own, and every profile embeds the same guests.
    let guests = out_dir.ancestors().nth(4).expect("OUT_DIR is TARGET/PROFILE/build/PACKAGE/out").join("guests");

    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--profile", "guest", "--target", GUEST_TARGET]);
    cargo.args(CONNECTORS.map(|name| format!("--package=sqlflow-{name}")));
    cargo.arg("--target-dir").arg(&guests);
    for host_setting in ["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(host_setting);
    }
    if !cargo.status().expect("cargo runs").success() {
        exit(1);
    }
    for name in CONNECTORS {
        let built = guests.join(GUEST_TARGET).join(format!("guest/sqlflow_{name}.wasm"));
        fs::copy(built, out_dir.join(format!("{name}.wasm"))).expect("the component that was just built");
    }
}

fn require_guest_target() {
    let printed = Command::new(variable("RUSTC")).args(["--print", "target-libdir", "--target", GUEST_TARGET]).output();
    let libraries = String::from_utf8(printed.expect("rustc runs").stdout).expect("a path in UTF-8");
    if !Path::new(libraries.trim_end()).exists() {
        println!("cargo::error=connectors need a Rust target: run `rustup target add {GUEST_TARGET}` or `./dev test`");
        exit(0);
    }
}

fn variable(name: &str) -> String {
    env::var(name).expect("cargo sets it for build scripts")
}
