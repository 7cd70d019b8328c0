//! The file that tells commands where the control plane is and how to log in, such as `admin.toml`.

use std::fs;
use std::path::Path;

use anyhow::{Context as _, anyhow};
use serde::{Deserialize, Serialize};

use crate::client::Client;
use crate::state_file;
use crate::tls::CaPin;
use crate::token::Token;

const VERSION: u32 = 1;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Context {
    version: u32,
    /// Several, of control planes that share a store, are separated by commas.
    pub address: String,
    pub token: Token,
    /// The control plane's certificate authority, in PEM.
    pub ca: String,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Context {
    pub fn new(address: String, token: Token, ca: String) -> Context {
        Context { version: VERSION, address, token, ca }
    }

    pub fn read(path: &Path) -> anyhow::Result<Context> {
        let text = fs::read_to_string(path).with_context(|| format!("cannot read the context {}", path.display()))?;
        // The parser's own message could show the token's line.
        let not_a_context =
            |_| anyhow!("{} is not a context; use the admin.toml in the control plane's state folder", path.display());
        // The version first, since a newer format may have other keys.
        let Versioned { version } = toml::from_str(&text).map_err(not_a_context)?;
        state_file::check_version(path, version, VERSION)?;
        toml::from_str(&text).map_err(not_a_context)
    }

    pub fn write(&self, path: &Path) -> anyhow::Result<()> {
        state_file::replace(path, toml::to_string(self)?.as_bytes())
    }

    pub fn client(&self) -> anyhow::Result<Client> {
        let ca = CaPin::of_pem(&self.ca).context("the context's `ca` is not a certificate")?;
        Client::new(&self.address, ca, Some(self.token.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newer_context_is_refused_as_newer_whatever_its_keys() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "version = 2\naddresses = []").unwrap();
        assert!(Context::read(file.path()).unwrap_err().to_string().contains("newer SQLFlow"));
    }
}
