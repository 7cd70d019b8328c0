//! A service's own options, as `install` takes them and hands them on.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};

use crate::cli::logs::LOG_FORMAT_VARIABLE;
use crate::cli::services::ServiceArguments;

/// Parsed as the service would parse them, so that a mistake shows now. `--state-dir` may be left out.
pub struct Captured<T> {
    parsed: T,
    matches: ArgMatches,
}

#[derive(Default)]
pub struct Options {
    /// Each a long option with its value. Paths are whole, since the service starts in another folder.
    pub given: Vec<(String, String)>,
    /// Those that can be variables are secrets. Any user can read a unit, or list a command line.
    pub variables: BTreeMap<String, String>,
    pub paths: Vec<PathBuf>,
}

impl<T: Args + ServiceArguments> Captured<T> {
    pub fn into_options(self) -> anyhow::Result<Options> {
        let mut options = Options::default();
        for argument in T::augment_args(Command::new("service")).get_arguments() {
            let (id, long) = (argument.get_id().as_str(), argument.get_long().expect("a service takes only options"));
            if self.matches.value_source(id).is_none_or(|source| source == ValueSource::DefaultValue) {
                continue;
            }
            for raw in self.matches.get_raw(id).into_iter().flatten() {
                let is_path = self.matches.try_get_many::<PathBuf>(id).is_ok();
                let whole = if is_path { std::path::absolute(raw)?.into_os_string() } else { raw.to_owned() };
                let value = whole.into_string().ok().with_context(|| format!("--{long} is not UTF-8"))?;
                ensure!(!value.contains(char::is_control), "--{long} has a line break or another control character");
                options.paths.extend(is_path.then(|| PathBuf::from(&value)));
                match argument.get_env() {
                    Some(name) => drop(options.variables.insert(name.to_string_lossy().into_owned(), value)),
                    None => options.given.push((long.to_owned(), value)),
                }
            }
        }
        // It is the program's option, and not the service's.
        if self.matches.value_source("log_format") == Some(ValueSource::CommandLine) {
            let format = self.matches.get_raw("log_format").into_iter().flatten();
            options.variables.extend(format.map(|it| (LOG_FORMAT_VARIABLE.to_owned(), it.display().to_string())));
        }
        self.parsed.check().map(|()| options)
    }
}

impl Options {
    pub fn values<'a>(&'a self, long: &'a str) -> impl Iterator<Item = &'a str> {
        self.given.iter().filter(move |(name, _)| name == long).map(|(_, value)| value.as_str())
    }
}

impl<T: Args> Args for Captured<T> {
    fn augment_args(command: Command) -> Command {
        let optional = |it: clap::Arg| it.required(false).default_value("/var/lib/UNIT");
        T::augment_args(command).mut_arg("state_dir", optional)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<T: FromArgMatches> FromArgMatches for Captured<T> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Captured { parsed: T::from_arg_matches(matches)?, matches: matches.clone() })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|updated| *self = updated)
    }
}
