//! The parameters that a connector's URLs may have.

use std::time::Duration;

use serde_json::json;

use crate::{Endpoint, Fault, Result};

pub struct UrlParameters {
    /// A whole URL, for advice.
    pub example: &'static str,
    /// Each with its allowed values; none listed means any.
    pub known: &'static [(&'static str, &'static [&'static str])],
}

impl UrlParameters {
    /// For [`Descriptor::settings_schema`](crate::Descriptor::settings_schema).
    pub fn schema(&self) -> String {
        let properties = self.known.iter().map(|(name, allowed)| {
            (name.to_string(), if allowed.is_empty() { json!({"type": "string"}) } else { json!({"enum": allowed}) })
        });
        json!({"type": "object", "additionalProperties": false, "properties": serde_json::Map::from_iter(properties)})
            .to_string()
    }

    pub fn check(&self, endpoint: &Endpoint) -> Result<()> {
        endpoint.parameters.iter().try_for_each(|(name, value)| match self.known.iter().find(|it| it.0 == name) {
            None => {
                let names: Vec<_> = self.known.iter().map(|(name, _)| *name).collect();
                let fault = self.bad_url(&format!("`{name}` is not a known parameter"));
                Err(fault.advise(match &names[..] {
                    [] => "It takes none. Write a `?` in a path as %3F.".to_owned(),
                    _ => format!("The parameters are {}.", names.join(", ")),
                }))
            }
            Some((_, allowed)) if !allowed.is_empty() && !allowed.contains(&value.as_str()) => {
                let fault = self.bad_url(&format!("`{value}` is not a value of {name}"));
                Err(fault.advise(format!("Use {}.", allowed.join(", "))))
            }
            Some(_) => Ok(()),
        })
    }

    /// A timeout, for which 0 means the default.
    pub fn seconds(&self, endpoint: &Endpoint, name: &str, default: u64) -> Result<Duration> {
        match endpoint.parameter(name).map(str::parse) {
            None | Some(Ok(0)) => Ok(Duration::from_secs(default)),
            Some(Ok(seconds)) => Ok(Duration::from_secs(seconds)),
            Some(Err(_)) => Err(self.bad_url(&format!("{name} must be a whole number of seconds"))),
        }
    }

    pub fn bad_url(&self, why: &str) -> Fault {
        Fault::needs_operator("bad-url", format!("the URL cannot be used: {why}"))
            .advise(format!("Write it as {}.", self.example))
    }
}
