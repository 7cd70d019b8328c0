//! A plugin author's folder: making one, and building it.
//!
//! The SDK and the WIT package are inside this program, and are unpacked into the folder's `.sqlflow`. So a project needs
//! no published crate, and follows the `sqlflow` that builds it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use anyhow::{Context, anyhow, bail, ensure};
use include_dir::{Dir, DirEntry, include_dir};
use serde_json::Value;
use sqlflow_control::plugin::check_plugin_name;

const KIT_FOLDER: &str = ".sqlflow";
const GUEST_TARGET: &str = "wasm32-wasip2";
/// The name that the templates give themselves.
const PLACEHOLDER: &str = "template";

/// Each at its place in the repository, since they refer to each other by relative paths.
static WIT: (&str, Dir<'_>) = ("wit", include_dir!("$CARGO_MANIFEST_DIR/../wit"));
static SDK: (&str, Dir<'_>) = ("plugins/sdk", include_dir!("$CARGO_MANIFEST_DIR/../plugins/sdk"));

macro_rules! from_root {
    ($path:literal) => {
        include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../", $path))
    };
}

const RUST_FILES: &[(&str, &str)] = &[
    ("src/lib.rs", from_root!("plugins/templates/rust/src/lib.rs")),
    ("Cargo.toml", from_root!("plugins/templates/rust/Cargo.standalone.toml")),
    // Cargo keeps of it what the project uses, which are then the versions that the SDK was tested with.
    ("Cargo.lock", from_root!("Cargo.lock")),
    (".cargo/config.toml", from_root!(".cargo/config.toml")),
    ("rustfmt.toml", from_root!("rustfmt.toml")),
    (".gitignore", "/.sqlflow\n/target\n*.wasm\n"),
];
const PYTHON_FILES: &[(&str, &str)] = &[
    ("app.py", from_root!("plugins/templates/python/app.py")),
    ("roles.py", from_root!("plugins/templates/python/roles.py")),
    ("store.py", from_root!("plugins/templates/python/store.py")),
    ("ruff.toml", from_root!("plugins/templates/python/ruff.toml")),
    (".gitignore", "/.sqlflow\n__pycache__\n*.wasm\n"),
];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Language {
    Rust,
    Python,
}

/// The folder's name is the connector's.
pub fn create(folder: &Path, language: Language) -> anyhow::Result<()> {
    let name = folder.file_name().unwrap_or_default().to_string_lossy();
    check_plugin_name(&name).map_err(|why| anyhow!("cannot name a connector `{name}`: {why}"))?;
    let is_used = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
    ensure!(!is_used, "{} already exists, and is not empty", folder.display());
    let files = match language {
        Language::Rust => RUST_FILES,
        Language::Python => PYTHON_FILES,
    };
    for (path, text) in files {
        write(&folder.join(path), text.replace(&format!("\"{PLACEHOLDER}\""), &format!("\"{name}\"")).as_bytes())?;
    }
    unpack_kit(folder, language)
}

/// Gives the path of the component.
pub fn build(folder: &Path) -> anyhow::Result<PathBuf> {
    let language = match ["Cargo.toml", "app.py"].map(|file| folder.join(file).exists()) {
        [true, _] => Language::Rust,
        [_, true] => Language::Python,
        _ => bail!("{} has no Cargo.toml and no app.py; `sqlflow plugin new NAME` makes a project", folder.display()),
    };
    unpack_kit(folder, language)?;
    let whole = folder.canonicalize()?;
    let output = format!("{}.wasm", whole.file_name().unwrap_or_default().display());
    match language {
        Language::Rust => drop(fs::copy(build_rust(folder)?, folder.join(&output))?),
        Language::Python => {
            drop(run(componentize(folder).args(["componentize", "app"]).arg("-o").arg(whole.join(&output)))?)
        }
    }
    Ok(folder.join(output).components().skip_while(|part| *part == std::path::Component::CurDir).collect())
}

fn build_rust(folder: &Path) -> anyhow::Result<PathBuf> {
    let libraries =
        run(Command::new("rustc").current_dir(folder).args(["--print", "target-libdir", "--target", GUEST_TARGET]))?;
    ensure!(Path::new(libraries.trim_end()).exists(), "Rust lacks its target: run `rustup target add {GUEST_TARGET}`");
    let build = ["build", "--release", "--target", GUEST_TARGET, "--message-format=json-render-diagnostics"];
    let messages = run(Command::new("cargo").current_dir(folder).args(build))?;
    let artifacts = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let files = artifacts.filter_map(|it| serde_json::from_value::<Vec<PathBuf>>(it["filenames"].clone()).ok());
    let component = files.flatten().rfind(|file| file.extension().is_some_and(|extension| extension == "wasm"));
    component.context("cargo built no component; Cargo.toml needs crate-type = [\"cdylib\"] under [lib]")
}

fn componentize(folder: &Path) -> Command {
    let mut command = Command::new("componentize-py");
    command.current_dir(folder).args([
        "--quiet",
        "--wit-path",
        &format!("{KIT_FOLDER}/wit/connector"),
        "--world=connector",
    ]);
    command
}

/// Gives its standard output. What it says on standard error is for the author.
fn run(command: &mut Command) -> anyhow::Result<String> {
    let program = command.get_program().display().to_string();
    let cure = if program == "componentize-py" {
        "run `pip install componentize-py`"
    } else {
        "install Rust from https://rustup.rs"
    };
    match command.stderr(Stdio::inherit()).output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => bail!("{program} is not on the PATH; {cure}"),
        Err(error) => Err(error).context(format!("cannot run {program}")),
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(_) => bail!("the build failed; {program} has said why above"),
    }
}

fn unpack_kit(folder: &Path, language: Language) -> anyhow::Result<()> {
    let kit = folder.join(KIT_FOLDER);
    unpack(&kit.join(WIT.0), &WIT.1)?;
    if let Language::Rust = language {
        let mut manifest: toml::Table = from_root!("Cargo.toml").parse()?;
        manifest.remove("profile");
        let workspace = manifest["workspace"].as_table_mut().expect("the root is a workspace");
        workspace.remove("default-members");
        workspace.insert("members".to_owned(), vec![WIT.0, SDK.0].into());
        write(&kit.join("Cargo.toml"), manifest.to_string().as_bytes())?;
        unpack(&kit.join(SDK.0), &SDK.1)?;
    }
    Ok(())
}

/// It also removes what an earlier SQLFlow has left, since every file in a WIT package's folder counts.
fn unpack(root: &Path, dir: &Dir<'_>) -> anyhow::Result<()> {
    for present in fs::read_dir(root.join(dir.path())).into_iter().flatten().flatten() {
        if present.path().is_file() && !dir.contains(dir.path().join(present.file_name())) {
            fs::remove_file(present.path())?;
        }
    }
    dir.entries().iter().try_for_each(|entry| match entry {
        DirEntry::Dir(inner) => unpack(root, inner),
        DirEntry::File(file) => write(&root.join(file.path()), file.contents()),
    })
}

/// A file that is written again, even with the same bytes, makes cargo build it again.
fn write(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    if fs::read(path).is_ok_and(|present| present == bytes) {
        return Ok(());
    }
    let written = fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, bytes));
    written.with_context(|| format!("cannot write {}", path.display()))
}
