//! Builds the first-party connectors as components, for the binary to embed.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{Command, exit};
use std::{env, fs};

const CONNECTORS: [&str; 5] = ["postgres", "mysql", "sqlite", "parquet", "jsonl"];
const INPUTS: [&str; 5] = ["../plugins", "../wit", "../Cargo.toml", "../Cargo.lock", "../.cargo"];
const GUEST_TARGET: &str = "wasm32-wasip2";

fn main() {
    INPUTS.iter().for_each(|input| println!("cargo::rerun-if-changed={input}"));
    require_guest_target();
    let out_dir = PathBuf::from(variable("OUT_DIR"));
    // Beside the profiles' folders: the outer build has locked its own, and every profile embeds the same guests.
    let guests = out_dir.ancestors().nth(4).expect("OUT_DIR is TARGET/PROFILE/build/PACKAGE/out").join("guests");
    // Cargo goes by the times of files, and so would spend minutes on each fresh checkout of the same connectors.
    let (kept, digest) = (guests.join("embedded"), digest_of_inputs());
    if !kept.join(&digest).exists() {
        fs::remove_dir_all(&kept).ok();
        build_guests(&guests, &kept);
        fs::write(kept.join(digest), "").expect("a writable build folder");
    }
    for file in CONNECTORS.map(|name| format!("{name}.wasm")) {
        fs::copy(kept.join(&file), out_dir.join(file)).expect("a component that was built");
    }
}

fn build_guests(target_dir: &Path, kept: &Path) {
    let mut cargo = Command::new(variable("CARGO"));
    cargo.args(["build", "--profile", "guest", "--target", GUEST_TARGET]);
    cargo.args(CONNECTORS.map(|name| format!("--package=sqlflow-{name}")));
    cargo.arg("--target-dir").arg(target_dir);
    for host_setting in ["RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(host_setting);
    }
    if !cargo.status().expect("cargo runs").success() {
        exit(1);
    }
    fs::create_dir_all(kept).expect("a writable build folder");
    for name in CONNECTORS {
        let built = target_dir.join(GUEST_TARGET).join(format!("guest/sqlflow_{name}.wasm"));
        fs::copy(built, kept.join(format!("{name}.wasm"))).expect("the component that was just built");
    }
}

/// With the compiler's version and this script.
fn digest_of_inputs() -> String {
    let mut hasher = DefaultHasher::new();
    Command::new(variable("RUSTC")).arg("-vV").output().expect("rustc runs").stdout.hash(&mut hasher);
    let mut unread = BTreeSet::from_iter(INPUTS.into_iter().chain(["build.rs"]).map(PathBuf::from));
    while let Some(path) = unread.pop_first() {
        match fs::read_dir(&path) {
            Ok(entries) => unread.extend(entries.flatten().map(|entry| entry.path())),
            Err(_) => (&path, fs::read(&path).ok()).hash(&mut hasher),
        }
    }
    format!("{:016x}", hasher.finish())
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
