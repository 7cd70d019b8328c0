//! The processes of a fleet, and how each is started.

use std::path::Path;
use std::sync::Arc;

use crate::Host;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Member {
    Control,
    Capture,
    Apply,
    /// Any other agent.
    Agent(&'static str),
    /// Its options must have `--listen` and `--allow`.
    Broker(&'static str),
    /// Another control plane, on the same store.
    SecondControl,
}

impl Member {
    /// Names the agent and its state folder.
    pub fn name(self) -> &'static str {
        match self {
            Member::Control => "control",
            Member::Capture => "capture",
            Member::Apply => "apply",
            Member::Agent(name) | Member::Broker(name) => name,
            Member::SecondControl => "second-control",
        }
    }
}

/// How a member is started, each time.
#[derive(Clone, Default)]
pub struct Launch {
    pub options: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
    /// Left out, it stays on this machine's loopback.
    pub host: Option<Arc<Host>>,
    /// For an agent, in place of the first control plane's.
    pub control_address: Option<String>,
}

impl Launch {
    pub fn with(options: &[&str]) -> Launch {
        Launch { options: options.iter().map(|option| option.to_string()).collect(), ..Launch::default() }
    }

    pub fn allowing<'a>(folders: impl IntoIterator<Item = &'a Path>) -> Launch {
        let options = folders.into_iter().map(|folder| format!("--allow={}", folder.display())).collect();
        Launch { options, ..Launch::default() }
    }

    pub fn setting(name: &'static str, value: impl ToString) -> Launch {
        Launch { variables: vec![(name, value.to_string())], ..Launch::default() }
    }

    pub fn on(host: &Arc<Host>) -> Launch {
        Launch { host: Some(host.clone()), ..Launch::default() }
    }
}
