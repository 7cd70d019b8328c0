//! Which files a pipeline may name.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use cap_std::fs::Dir;
use sqlflow_control::spec::objection_to_path;
use sqlflow_control::status::Fault;

use crate::sandbox::compiled_code_folder;

pub enum FileAccess {
    /// For a command, whose user wrote the pipeline.
    Anywhere,
    /// For an agent or a broker, which gets its pipelines from elsewhere.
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
        let is_allowed = |file: &PathBuf| is_in(file, secrets) || allowing_folder(file, state_dir, allowed).is_some();
        real_path(&secrets.join(path)).filter(is_allowed).ok_or_else(|| {
            path_denied(format!("{path} is not in a folder that this agent allows"))
                .with_advice("Put it in the agent's secrets folder, or start the agent with --allow DIR.")
        })
    }

    /// The whole path of a database or a folder that a connector gets to use, and so is never a secret.
    pub fn data_path(&self, path: &str) -> Result<PathBuf, Fault> {
        let bad_url = |why: &str| {
            Fault::needs_operator("bad-url", format!("the URL cannot be used: {why}"))
                .with_advice("Write the whole path after the colon, as in sqlite:/data/shop.db or parquet:/data/lake.")
        };
        objection_to_path(path).map_or(Ok(()), |why| Err(bad_url(why)))?;
        let code = compiled_code_folder().and_then(|folder| real_path(&folder));
        let real = std::path::absolute(path).ok().and_then(|path| real_path(&path));
        if code.zip(real).is_some_and(|(code, real)| code.starts_with(&real) || real.starts_with(&code)) {
            return Err(path_denied(format!("{path} overlaps the cache of compiled connectors"))
                .with_advice("Give the data a folder of its own."));
        }
        match self {
            FileAccess::Anywhere => std::path::absolute(path).map_err(|error| bad_url(&error.to_string())),
            _ if Path::new(path).is_relative() => Err(bad_url("an agent takes no relative path")),
            FileAccess::Within { state_dir, allowed, .. } => {
                // A connector could walk down from a folder that is above the state.
                let is_above_state = |real: &Path| is_in(&real_path(state_dir).unwrap_or_default(), real);
                let is_allowed =
                    |real: &PathBuf| allowing_folder(real, state_dir, allowed).is_some() && !is_above_state(real);
                real_path(Path::new(path)).filter(is_allowed).ok_or_else(|| {
                    path_denied(format!("{path} is not in a folder that this agent allows"))
                        .with_advice("Start the agent with --allow DIR, and keep its state folder apart from the data.")
                })
            }
        }
    }

    /// The same for a log folder or a file in one, which a connector gets to read, and so is never a secret.
    pub fn log_path(&self, path: &Path) -> Result<PathBuf, Fault> {
        self.locate_log(path).map(|(folder, rest)| folder.join(rest))
    }

    /// The system keeps the way to it inside the allowed folder, even if a link is planted just now.
    pub fn open_log(&self, path: &Path) -> Result<io::Result<File>, Fault> {
        let (folder, rest) = self.locate_log(path)?;
        let open = || {
            let folder = Dir::open_ambient_dir(folder, cap_std::ambient_authority())?;
            let file = sqlflow_platform::open_without_waiting(&folder, &rest)?.into_std();
            if file.metadata()?.is_file() {
                Ok(file)
            } else {
                Err(io::Error::new(io::ErrorKind::InvalidInput, "it is no file"))
            }
        };
        Ok(open())
    }

    /// A folder that may be read, and the rest of the real path.
    fn locate_log(&self, path: &Path) -> Result<(PathBuf, PathBuf), Fault> {
        let located = real_path(path).filter(|_| path.is_absolute()).and_then(|real| {
            let folder = match self {
                FileAccess::Anywhere => real.parent().unwrap_or(&real),
                FileAccess::Within { state_dir, allowed, .. } => allowing_folder(&real, state_dir, allowed)?,
            };
            Some((folder.to_owned(), real.strip_prefix(folder).ok()?.to_owned()))
        });
        located.ok_or_else(|| {
            path_denied(format!("{} is not in an allowed folder, or is a link that leads out of it", path.display()))
                .with_advice(
                    "Start the broker, or else the capture agent, with --allow for each of the source's log folders.",
                )
        })
    }
}

/// Allowing a folder above the state folder must not give away the keys in there.
fn allowing_folder<'a>(file: &Path, state_dir: &Path, allowed: &'a [PathBuf]) -> Option<&'a Path> {
    allowed.iter().map(PathBuf::as_path).find(|dir| file.starts_with(dir)).filter(|_| !is_in(file, state_dir))
}

fn is_in(file: &Path, dir: &Path) -> bool {
    real_path(dir).is_some_and(|dir| file.starts_with(dir))
}

pub fn path_denied(message: String) -> Fault {
    Fault::denied("path-denied", message)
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
    fn no_connector_gets_near_the_compiled_code() {
        let code = compiled_code_folder().unwrap();
        for path in [code.join("modules"), code.with_file_name(""), "/".into()] {
            assert_eq!(FileAccess::Anywhere.data_path(path.to_str().unwrap()).unwrap_err().code, "path-denied");
        }
    }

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
        assert_eq!(access.data_path(&absolute("data/lake")), Ok(root.join("data/lake")));
        for path in outside.into_iter().chain(["data", "data/state/secrets"]).map(absolute) {
            assert_eq!(access.data_path(&path).unwrap_err().code, "path-denied", "{path}");
        }
    }
}
