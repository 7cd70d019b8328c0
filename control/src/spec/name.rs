//! Names of pipelines, targets and agents.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const MAX_NAME_BYTES: usize = 63;

#[derive(Debug, thiserror::Error)]
#[error("a name is 1 to {MAX_NAME_BYTES} letters, digits, `-`, `_` or `.`, and starts with a letter or digit")]
pub struct NameError;

/// A name that passes is safe as a file name and as a segment of a URL's path.
pub fn check_name(name: &str) -> Result<(), NameError> {
    let valid = name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if valid { Ok(()) } else { Err(NameError) }
}

/// Users' names may also be mail addresses.
pub fn check_user_name(name: &str) -> Result<(), NameError> {
    check_name(&name.replace(['@', '+'], "-"))
}

/// What was given as a name may be a URL with its password, typed in the wrong place.
pub fn shown_name(name: &str) -> &str {
    check_user_name(name).map_or("***", |()| name)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(try_from = "String")]
pub struct PipelineName(pub(super) String);

impl PipelineName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for PipelineName {
    type Error = NameError;

    fn try_from(name: String) -> Result<Self, NameError> {
        check_name(&name).map(|()| PipelineName(name))
    }
}

impl FromStr for PipelineName {
    type Err = NameError;

    fn from_str(name: &str) -> Result<Self, NameError> {
        name.to_owned().try_into()
    }
}

impl fmt::Display for PipelineName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
