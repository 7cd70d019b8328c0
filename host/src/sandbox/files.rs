//! Which files a pipeline's URLs may name.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use sqlflow_control::status::{Fault, FaultClass};

pub enum FileAccess {
    /// For a command, whose user wrote the pipeline.
    Anywhere,
    /// For an agent, which gets its pipelines from elsewhere.
    Within { state_dir: PathBuf, secrets: PathBuf, allowed: Vec<PathBuf> },
}

impl FileAccess {
    pub fn within(state_dir: &Path, secrets_folder: &str, allowed: &[PathBuf]) -> anyhow::Result<FileAccess> {
        let real = |dir: &PathBuf| fs::canonicalize(dir).with_context(|| format!("--allow {}", dir.display()));
        let (state_dir, allowed) =
            (std::path::absolute(state_dir)?, allowed.iter().map(real).collect::<Result<_, _>>()?);
        Ok(FileAccess::Within { secrets: state_dir.join(secrets_folder), state_dir, allowed })
    }

    /// The path to use, with its links followed. On an agent a relative one starts in the secrets folder.
    pub fn resolve(&self, path: &str) -> Result<PathBuf, Fault> {
        let FileAccess::Within { state_dir, secrets, allowed } = self else { return Ok(path.into()) };
        let is_in = |file: &Path, dir: &Path| real_path(dir).is_some_and(|dir| file.starts_with(dir));
        // Allowing a folder above the state folder must not give away the agent's keys.
        let is_allowed = |file: &PathBuf| {
            is_in(file, secrets) || (allowed.iter().any(|dir| file.starts_with(dir)) && !is_in(file, state_dir))
        };
        real_path(&secrets.join(path)).filter(is_allowed).ok_or_else(|| Fault {
            class: FaultClass::Denied,
            ..Fault::transient("path-denied", format!("{path} is not in a folder that this agent allows"))
                .with_advice("Put it in the agent's secrets folder, or start the agent with --allow DIR.")
        })
    }
}

/// Also of a file that does not exist yet, but not of a link to one.
fn real_path(path: &Path) -> Option<PathBuf> {
    match fs::canonicalize(path) {
        Ok(real) => Some(real),
        Err(_) if path.is_symlink() => None,
        Err(_) => Some(real_path(path.parent()?)?.join(path.file_name()?)),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn nothing_leads_out_of_the_allowed_folders_or_into_the_state() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path().canonicalize().unwrap();
        for dir in ["data/state/secrets", "database"] {
            fs::create_dir_all(root.join(dir)).unwrap();
        }
        symlink(root.join("database"), root.join("data/out")).unwrap();
        symlink(root.join("database/new"), root.join("data/dangling")).unwrap();
        let access = FileAccess::within(&root.join("data/state"), "secrets", &[root.join("data")]).unwrap();
        let absolute = |path: &str| root.join(path).to_str().unwrap().to_owned();

        assert_eq!(access.resolve("ca.pem"), Ok(root.join("data/state/secrets/ca.pem")));
        assert_eq!(access.resolve(&absolute("data/new/shop.db")), Ok(root.join("data/new/shop.db")));
        let outside =
            ["database/a", "data/../database/a", "data/new/../../a", "data/out/a", "data/dangling", "data/state/a"];
        for path in outside.map(absolute).iter().map(String::as_str).chain(["../relay.key"]) {
            assert_eq!(access.resolve(path).unwrap_err().code, "path-denied", "{path}");
        }
    }
}
