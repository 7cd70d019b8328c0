//! Database URLs, read as libpq reads them. A web URL parser would cut a password at `#` or `?`.

use std::fmt;
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize, Serializer};

/// These are known to be followed by a path, which may hold an `@`.
const FILE_SCHEMES: [&str; 3] = ["sqlite", "parquet", "jsonl"];

/// No variant holds any of the text, since in a malformed URL any part may be the password.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum UrlError {
    #[error("not a database URL; write it as in postgres://user:password@host:5432/database")]
    NotAUrl,
    #[error(
        "the URL has an `@` in an unexpected place; percent-encode `/` in a password as %2F, \
         and `@` in a path or parameter as %40"
    )]
    StrayAt,
    #[error("the URL has a bad percent escape; percent-encode `%` itself as %25")]
    BadEscape,
    #[error("the URL lists several hosts; give the one to connect to")]
    SeveralHosts,
    #[error("the URL's host is not a name, an IPv4 address or an IPv6 address in brackets")]
    BadHost,
    #[error("the URL's port is not a number from 1 to 65535; write it as in SCHEME://user:password@host:PORT/database")]
    BadPort,
    #[error("a parameter of the URL is not written as name=value; percent-encode `&` in a value as %26")]
    BadParameter,
    #[error("the URL has a parameter in its path; the first parameter follows a `?`, and each later one an `&`")]
    ParameterInPath,
}

/// `Display` and `Debug` leave out the password and the parameters; `Serialize` gives the whole text.
///
/// Take one from a command line as a `String` and parse it afterwards: clap repeats a value that it rejects.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct DatabaseUrl {
    text: String,
    scheme: String,
    user: Option<String>,
    password: Option<String>,
    host: Option<String>,
    port: Option<u16>,
    path: String,
    parameters: Vec<(String, String)>,
}

schema_as_text!(DatabaseUrl, "A database URL. No reply shows its password or its parameters.");

impl DatabaseUrl {
    pub fn of_path(scheme: &str, path: &std::path::Path) -> Result<DatabaseUrl, UrlError> {
        const SPECIAL: &AsciiSet = &CONTROLS.add(b'%').add(b'?');
        format!("{scheme}:{}", utf8_percent_encode(&path.to_string_lossy(), SPECIAL)).parse()
    }

    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// An IPv6 address comes without its brackets.
    pub fn host(&self) -> Option<&str> {
        self.host.as_deref()
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    pub fn password(&self) -> Option<&str> {
        self.password.as_deref()
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    /// For a URL that names a file, the same with its whole path.
    pub fn anchored(self) -> std::io::Result<DatabaseUrl> {
        if self.host.is_some() || objection_to_path(&self.path).is_some() {
            return Ok(self);
        }
        Ok(DatabaseUrl { path: std::path::absolute(&self.path)?.to_string_lossy().into_owned(), ..self })
    }

    /// All but `password`.
    pub fn parameters(&self) -> &[(String, String)] {
        &self.parameters
    }

    /// Which database it names, whoever logs in to it.
    pub fn location(&self) -> String {
        let mut location =
            format!("{}:{}{}", self.host().unwrap_or_default(), self.port.unwrap_or_default(), self.path);
        for (name, value) in &self.parameters {
            if ["host", "port", "dbname"].contains(&name.as_str()) {
                location += &format!("&{name}={value}");
            }
        }
        location
    }

    /// Reads `[user[:password]@][host][:port]` and returns what follows it.
    fn read_authority<'a>(&mut self, text: &'a str) -> Result<&'a str, UrlError> {
        let (before_slash, from_slash) = text.split_at(text.find('/').unwrap_or(text.len()));
        if before_slash.contains(':') && has_stray_at(from_slash) {
            return Err(UrlError::StrayAt);
        }
        let mut rest = text;
        if let Some((credentials, _)) = before_slash.rsplit_once('@') {
            let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
            // As in `host?password=a@b`, where the `@` belongs to a parameter.
            if user.contains('?') || credentials.contains("password=") {
                return Err(UrlError::StrayAt);
            }
            self.user = decode_unless_empty(user)?;
            self.password = decode_unless_empty(password)?;
            rest = &text[credentials.len() + 1..];
        }
        let (address, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        self.read_address(address)?;
        Ok(rest)
    }

    fn read_address(&mut self, address: &str) -> Result<(), UrlError> {
        if address.contains(',') {
            return Err(UrlError::SeveralHosts);
        }
        let (host, port) = match address.strip_prefix('[') {
            Some(bracketed) => match bracketed.split_once(']').ok_or(UrlError::BadHost)? {
                (host, "") => (host, ""),
                (host, after) => (host, after.strip_prefix(':').ok_or(UrlError::BadHost)?),
            },
            None => address.split_once(':').unwrap_or((address, "")),
        };
        if host.contains(char::is_whitespace) {
            return Err(UrlError::BadHost);
        }
        self.host = decode_unless_empty(host)?;
        if !port.is_empty() {
            self.port = Some(port.parse().ok().filter(|&port| port != 0).ok_or(UrlError::BadPort)?);
        }
        Ok(())
    }

    fn read_parameters(&mut self, query: &str) -> Result<(), UrlError> {
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or(UrlError::BadParameter)?;
            match decode(name)? {
                name if name == "password" => self.password = decode_unless_empty(value)?,
                name => self.parameters.push((name, decode(value)?)),
            }
        }
        Ok(())
    }
}

/// Why this is no path of a file or a folder on this machine.
pub fn objection_to_path(path: &str) -> Option<&'static str> {
    match path {
        "" | ":memory:" => Some("it names no file"),
        _ if path.starts_with('~') => Some("only a shell knows what `~` stands for"),
        _ if path.contains("://") => Some("only files on this machine are supported, and no object stores"),
        _ => None,
    }
}

/// Whether an `@` past the authority may be the true end of the credentials, with part of the password before it.
fn has_stray_at(path_and_query: &str) -> bool {
    const MAY_HOLD_AT: [&str; 7] =
        ["user=", "password=", "application_name=", "options=", "sslrootcert=", "sslcert=", "sslkey="];
    let (path, query) = path_and_query.split_once('?').unwrap_or((path_and_query, ""));
    let is_stray = |pair: &str| pair.contains('@') && !MAY_HOLD_AT.iter().any(|name| pair.starts_with(name));
    path.contains('@') || query.split('&').any(is_stray)
}

fn decode(text: &str) -> Result<String, UrlError> {
    // The decoder lets a malformed escape through, where libpq refuses it.
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    match percent_decode_str(text).decode_utf8() {
        Ok(decoded) if text.split('%').skip(1).all(is_escape) && !decoded.contains('\0') => Ok(decoded.into_owned()),
        _ => Err(UrlError::BadEscape),
    }
}

fn decode_unless_empty(text: &str) -> Result<Option<String>, UrlError> {
    (!text.is_empty()).then(|| decode(text)).transpose()
}

impl FromStr for DatabaseUrl {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let (scheme, rest) = text.split_once(':').ok_or(UrlError::NotAUrl)?;
        let is_scheme = scheme.starts_with(|first: char| first.is_ascii_alphabetic())
            && scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        if !is_scheme {
            return Err(UrlError::NotAUrl);
        }
        let mut url = DatabaseUrl { text: text.to_owned(), scheme: scheme.to_ascii_lowercase(), ..Default::default() };
        let rest = match rest.strip_prefix("//") {
            Some(authority) => url.read_authority(authority)?,
            // `user:password@host` would otherwise pass as a scheme and a path.
            None if has_stray_at(rest) && !FILE_SCHEMES.contains(&&*url.scheme) => return Err(UrlError::NotAUrl),
            None => rest,
        };
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        // The server would repeat it as the database's name.
        if path.contains("password=") {
            return Err(UrlError::ParameterInPath);
        }
        url.path = decode(path)?;
        url.read_parameters(query)?;
        Ok(url)
    }
}

impl TryFrom<String> for DatabaseUrl {
    type Error = UrlError;

    fn try_from(text: String) -> Result<Self, UrlError> {
        text.parse()
    }
}

impl Serialize for DatabaseUrl {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl fmt::Display for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:", self.scheme)?;
        if self.text[self.scheme.len()..].starts_with("://") {
            f.write_str("//")?;
        }
        if let Some(user) = &self.user {
            write!(f, "{user}@")?;
        }
        match &self.host {
            Some(host) if host.contains(':') => write!(f, "[{host}]")?,
            Some(host) => f.write_str(host)?,
            None => {}
        }
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        f.write_str(&self.path)
    }
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DatabaseUrl({self})")
    }
}
