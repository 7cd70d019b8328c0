//! The settings file. The variable `Section__Key` overrides `Key` under `[Section]`.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, bail};
use sqlflow_relay::net::DEFAULT_PORT;
use toml::{Table, Value};

const DAY_SECONDS: u64 = 24 * 3600;

/// Section, key, allowed values and default.
const KEYS: [(&str, &str, RangeInclusive<u64>, u64); 4] = [
    ("Relay", "ListenPort", 1..=65_535, DEFAULT_PORT as u64),
    ("Certificates", "LifetimeSeconds", 10..=3650 * DAY_SECONDS, 30 * DAY_SECONDS),
    ("Standby", "TakeoverSeconds", 5..=DAY_SECONDS, 30),
    ("Brokers", "LeaseSeconds", 3..=30 * DAY_SECONDS, DAY_SECONDS),
];

pub struct Settings {
    /// Proposed for an apply agent that does not listen yet.
    pub relay_port: u16,
    pub certificate_lifetime: Duration,
    /// How long a capture agent is silent before its standby takes over.
    pub takeover_after: Duration,
    /// How long a broker serves without the control plane.
    pub lease_time: Duration,
}

impl Settings {
    pub fn read(path: Option<&Path>) -> anyhow::Result<Settings> {
        let file = path.map(|path| read_file(path).with_context(|| format!("cannot use {}", path.display())));
        let file = file.transpose()?.unwrap_or_default();
        let [port, lifetime, takeover, lease] = KEYS.map(|(section, key, allowed, default)| {
            let variable = format!("{section}__{key}");
            let (origin, text) = match (env::var_os(&variable), file.get(section).and_then(|keys| keys.get(key))) {
                (Some(text), _) => (variable, text.to_string_lossy().into_owned()),
                (None, Some(Value::String(text))) => (format!("[{section}] {key}"), text.clone()),
                (None, Some(value)) => (format!("[{section}] {key}"), value.to_string()),
                (None, None) => return Ok(default),
            };
            let number = text.trim().parse().ok().filter(|number| allowed.contains(number));
            number.with_context(|| {
                format!("{origin} is {text:?}; give a whole number from {} to {}", allowed.start(), allowed.end())
            })
        });
        Ok(Settings {
            relay_port: port? as u16,
            certificate_lifetime: Duration::from_secs(lifetime?),
            takeover_after: Duration::from_secs(takeover?),
            lease_time: Duration::from_secs(lease?),
        })
    }
}

fn read_file(path: &Path) -> anyhow::Result<Table> {
    let file: Table = fs::read_to_string(path)?.parse()?;
    let known = KEYS.map(|(section, key, ..)| format!("[{section}] {key}"));
    for (section, keys) in &file {
        let names = keys.as_table().map(|keys| keys.keys().map(|key| format!("[{section}] {key}")).collect());
        if let Some(unknown) = names.unwrap_or(vec![section.clone()]).iter().find(|name| !known.contains(name)) {
            bail!("{unknown} is not a setting; there are {}", known.join(", "));
        }
    }
    Ok(file)
}
