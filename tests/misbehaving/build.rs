//! Copies the template without its export, which would clash with this crate's.

use std::{env, fs};

const TEMPLATE: &str = "../../plugins/templates/rust/src/lib.rs";

fn main() {
    println!("cargo::rerun-if-changed={TEMPLATE}");
    let text = fs::read_to_string(TEMPLATE).unwrap();
    let kept = text.split_inclusive('\n').filter(|line| !line.starts_with("//!") && !line.starts_with("export!"));
    fs::write(env::var("OUT_DIR").unwrap() + "/template.rs", kept.collect::<String>()).unwrap();
}
