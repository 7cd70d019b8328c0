//! Opening a session: TLS, authentication, and the settings that keep values exact.

use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256};
use postgres_protocol::message::backend::{AuthenticationSaslBody, Message};
use postgres_protocol::message::frontend;
use sqlflow_sdk::{Fault, Result, Socket};

use super::connection::Connection;
use super::errors::{malformed, server_fault};
use super::settings::{self, Parameters, Settings, Transport};

const OLDEST_VERSION: u32 = 14;

/// A database's or a role's own settings must not change how values are written or read, or cut long work short.
const PINNED_SETTINGS: &str = "
    SET search_path = ''; SET datestyle = 'ISO, YMD'; SET intervalstyle = postgres; SET timezone = 'UTC';
    SET bytea_output = hex; SET extra_float_digits = 3; SET lc_monetary = 'C'; SET xmloption = content;
    SET standard_conforming_strings = on; SET array_nulls = on; SET quote_all_identifiers = off;
    SET row_security = off; SET default_transaction_isolation = 'read committed';
    SET statement_timeout = 0; SET lock_timeout = 0; SET idle_in_transaction_session_timeout = 0;
    SET idle_session_timeout = 0; SET client_min_messages = error; SET jit = off;
    SELECT set_config('synchronous_commit', 'local', false) WHERE current_setting('synchronous_commit') = 'off';
    SELECT set_config('transaction_timeout', '0', false) WHERE current_setting('transaction_timeout', true) <> '0'";

impl Connection {
    pub fn open(settings: &Settings) -> Result<Self> {
        Self::open_with(settings, None)
    }

    /// A walsender session, which takes replication commands and simple queries only.
    pub fn open_replication(settings: &Settings) -> Result<Self> {
        Self::open_with(settings, Some(("replication", "database")))
    }

    fn open_with(settings: &Settings, extra: Option<(&str, &str)>) -> Result<Self> {
        let attempt = |transport| Handshake::run(settings, transport, extra);
        let mut connection = match (attempt(settings.transports[0]), settings.transports.get(1)) {
            (Err(first), Some(other)) if matches!(&*first.code, "tls-failed" | "authentication-failed") => {
                let server_only_takes_other = first.code == "tls-failed" || first.message.contains("pg_hba.conf");
                if !server_only_takes_other {
                    return Err(first);
                }
                attempt(*other).map_err(|second| if second.code == "tls-failed" { first } else { second })?
            }
            (result, _) => result?,
        };
        connection.pin_settings()?;
        Ok(connection)
    }

    fn pin_settings(&mut self) -> Result<()> {
        let facts = self.run(
            "SELECT pg_catalog.current_setting('server_version_num'), pg_catalog.scale(0::pg_catalog.money::numeric)",
        )?;
        let [version, money_digits] = &facts[..] else { return Err(malformed("no server version")) };
        self.major_version = version.parse::<u32>().map_err(malformed)? / 10_000;
        self.money_digits = money_digits.parse().map_err(malformed)?;
        if self.major_version < OLDEST_VERSION {
            let message =
                format!("the server is PostgreSQL {}; {OLDEST_VERSION} or later is needed", self.major_version);
            return Err(Fault::needs_operator("server-too-old", message));
        }
        self.run(PINNED_SETTINGS).map(drop)
    }
}

struct Handshake<'a> {
    settings: &'a Settings,
    connection: Connection,
    channel_binding: Option<Vec<u8>>,
}

impl<'a> Handshake<'a> {
    fn run(settings: &'a Settings, transport: Transport, extra: Option<(&str, &str)>) -> Result<Connection> {
        let connection = Connection::over(Socket::connect(&settings.host, settings.port)?);
        let mut handshake = Self { settings, connection, channel_binding: None };
        if transport != Transport::Plain {
            handshake.start_tls(transport).map_err(|fault| with_way_to_opt_out(fault, settings))?;
        }
        let Parameters { application_name, options, .. } = &settings.parameters;
        let parameters = [
            ("user", &*settings.user),
            ("database", &settings.database),
            ("client_encoding", "UTF8"),
            ("application_name", application_name.as_deref().unwrap_or("sqlflow")),
        ];
        let options = options.as_deref().map(|options| ("options", options));
        let parameters = parameters.into_iter().chain(options).chain(extra);
        handshake.connection.send(|out| frontend::startup_message(parameters, out))?;
        handshake.authenticate()?;
        while !matches!(handshake.next()?, Message::ReadyForQuery(_)) {}
        Ok(handshake.connection)
    }

    fn start_tls(&mut self, transport: Transport) -> Result<()> {
        self.connection.send(|out| {
            frontend::ssl_request(out);
            Ok(())
        })?;
        // Exactly one byte: anything after it would be plain text passed off as part of the encrypted stream.
        match self.connection.socket.receive(Some(self.settings.handshake_timeout))?.as_deref() {
            Some(b"S") => self.channel_binding = self.connection.socket.start_tls(&self.settings.tls)?,
            Some(b"N") if transport == Transport::TlsIfOffered => {}
            Some(b"N") => {
                return Err(Fault::needs_operator("tls-failed", "the server does not offer TLS")
                    .advise("Turn on the server's `ssl`, or go without encryption by sslmode=disable."));
            }
            _ => return Err(self.not_postgres()),
        }
        Ok(())
    }

    fn next(&mut self) -> Result<Message> {
        match self.connection.receive_within(Some(self.settings.handshake_timeout)) {
            Ok(Some(Message::ErrorResponse(body))) => Err(server_fault(&body)),
            Ok(Some(message)) => Ok(message),
            Err(fault) if fault.code != "protocol-error" => Err(fault),
            _ => Err(self.not_postgres()),
        }
    }

    fn not_postgres(&self) -> Fault {
        let Settings { host, port, .. } = self.settings;
        Fault::transient("connect-failed", format!("{host}:{port} did not answer as a PostgreSQL server"))
            .advise("Check the host and the port in the URL.")
    }

    fn authenticate(&mut self) -> Result<()> {
        let request = self.next()?;
        if let Message::AuthenticationSasl(offer) = &request {
            return self.scram(offer);
        }
        self.allow_unbound()?;
        let reply = match request {
            Message::AuthenticationOk => return Ok(()),
            Message::AuthenticationCleartextPassword => self.password()?.to_owned(),
            Message::AuthenticationMd5Password(body) => {
                md5_hash(self.settings.user.as_bytes(), self.password()?.as_bytes(), body.salt())
            }
            _ => return Err(refused("the server asks for a method other than a password or a certificate")),
        };
        self.connection.send(|out| frontend::password_message(reply.as_bytes(), out))
    }

    fn scram(&mut self, offer: &AuthenticationSaslBody) -> Result<()> {
        let offers_binding = offer.mechanisms().any(|name| Ok(name == SCRAM_SHA_256_PLUS)).map_err(malformed)?;
        let wanted = self.settings.parameters.channel_binding != Some(settings::ChannelBinding::Disable);
        let (mechanism, binding) = match self.channel_binding.take().filter(|_| wanted) {
            Some(hash) if offers_binding => (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash)),
            Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
            None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
        };
        if mechanism == SCRAM_SHA_256 {
            self.allow_unbound()?;
        }
        let mut scram = ScramSha256::new(self.password()?.as_bytes(), binding);
        self.connection.send(|out| frontend::sasl_initial_response(mechanism, scram.message(), out))?;
        let Message::AuthenticationSaslContinue(challenge) = self.next()? else { return Err(malformed("SCRAM")) };
        scram.update(challenge.data()).map_err(malformed)?;
        self.connection.send(|out| frontend::sasl_response(scram.message(), out))?;
        let Message::AuthenticationSaslFinal(proof) = self.next()? else { return Err(malformed("SCRAM")) };
        scram.finish(proof.data()).map_err(|_| refused("the server could not prove that it knows the password"))
    }

    fn allow_unbound(&self) -> Result<()> {
        match self.settings.parameters.channel_binding {
            Some(settings::ChannelBinding::Require) => {
                Err(refused("channel_binding=require needs TLS and SCRAM, and the server used less"))
            }
            _ => Ok(()),
        }
    }

    fn password(&self) -> Result<&'a str> {
        self.settings.endpoint.password.as_deref().ok_or_else(|| {
            refused("the server asks for a password, and none was given")
                .advise("Put it in the URL, or name a file with `password_secret`.")
        })
    }
}

fn refused(why: &str) -> Fault {
    Fault::denied("authentication-failed", why)
}

fn with_way_to_opt_out(fault: Fault, settings: &Settings) -> Fault {
    if fault.code != "tls-failed" {
        return fault;
    }
    let default = match settings.parameters.sslmode {
        None => "With no sslmode in the URL, a host that is not loopback gets verify-full. ",
        Some(_) => "",
    };
    let cure = fault.advice.clone().unwrap_or_else(|| {
        "Name the server's certificate authority with sslrootcert=FILE. To opt out, use sslmode=verify-ca (any host \
         name), sslmode=require without sslrootcert (any certificate) or sslmode=disable (no TLS)."
            .into()
    });
    fault.advise(format!("{default}{cure}"))
}
