//! The handshake: TLS, and then authentication.

use bytes::Bytes;
use mysql_common::auth::plugins::{AuthProc, ChallengeResponsePlugin, Context};
use mysql_common::constants::CapabilityFlags as Can;
use mysql_common::packets::{AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest};
use sqlflow_sdk::{Fault, Result, Socket, Verification};

use super::{Packets, Settings, decoded, encoded, malformed, server_fault};

/// With `FOUND_ROWS`, an update counts the rows that it matched. `LOCAL_FILES` only ever sends rows from memory.
const CAPABILITIES: Can = Can::CLIENT_LONG_PASSWORD
    .union(Can::CLIENT_FOUND_ROWS)
    .union(Can::CLIENT_CONNECT_WITH_DB)
    .union(Can::CLIENT_LOCAL_FILES)
    .union(Can::CLIENT_PROTOCOL_41)
    .union(Can::CLIENT_TRANSACTIONS)
    .union(Can::CLIENT_SECURE_CONNECTION)
    .union(Can::CLIENT_PLUGIN_AUTH);
const MAX_PACKET_BYTES: u32 = 1 << 30;
const UTF8MB4: u8 = 45;
const PROTOCOL_VERSION: u8 = 10;
/// `mysql_common` asks for utf8mb4 from any server that is this recent.
const OLDEST_SERVER: (u16, u16, u16) = (8, 0, 0);
const TLS_ADVICE: &str = "Give ssl-ca=FILE with the authority of the server's certificate. To do without verification, \
                          add ssl-mode=REQUIRED to the URL, or ssl-mode=DISABLED for no encryption.";

/// Also returns the server's version.
pub fn log_in(settings: &Settings) -> Result<(Packets, String)> {
    let mut login = Login {
        packets: Packets::over(Socket::connect(&settings.host, settings.port)?),
        settings,
        is_encrypted: false,
    };
    let greeting = login.read()?;
    if greeting.first() != Some(&PROTOCOL_VERSION) {
        return Err(malformed("it is no MySQL server"));
    }
    let greeting: HandshakePacket<'_> = decoded(&greeting)?;
    match settings.tls.as_ref().filter(|_| greeting.capabilities().contains(Can::CLIENT_SSL)) {
        Some(options) => {
            login.is_encrypted = true;
            login.packets.reply(&encoded(&SslRequest::new(login.capabilities(), MAX_PACKET_BYTES, UTF8MB4)))?;
            login.packets.socket.start_tls(options).map_err(|fault| match &*fault.code {
                "tls-failed" => fault.advise(TLS_ADVICE),
                _ => fault,
            })?;
        }
        None if settings.allows_plain_text => {}
        None => {
            return Err(Fault::needs_operator("tls-failed", "the server does not offer TLS")
                .advise("Give the server a certificate, or add ssl-mode=DISABLED to the URL to do without."));
        }
    }
    // Any other is left for the server to ask for, if the account has it.
    let plugin = greeting.auth_plugin().filter(|plugin| *plugin == AuthPlugin::CachingSha2Password);
    login.authenticate(plugin.unwrap_or(AuthPlugin::MysqlNativePassword), &greeting.nonce())?;
    Ok((login.packets, greeting.server_version_str().into_owned()))
}

struct Login<'a> {
    packets: Packets,
    settings: &'a Settings,
    is_encrypted: bool,
}

impl Login<'_> {
    fn capabilities(&self) -> Can {
        if self.is_encrypted { CAPABILITIES | Can::CLIENT_SSL } else { CAPABILITIES }
    }

    fn authenticate(&mut self, plugin: AuthPlugin<'_>, scramble: &[u8]) -> Result<()> {
        let mut exchange = self.exchange(&plugin, scramble)?;
        let response = HandshakeResponse::new(
            exchange.answer(scramble)?,
            OLDEST_SERVER,
            Some(self.settings.user.as_bytes()),
            Some(self.settings.database.as_bytes()),
            Some(plugin),
            self.capabilities(),
            None,
            MAX_PACKET_BYTES,
        );
        self.packets.reply(&encoded(&response))?;
        loop {
            let answer = match &self.read()?[..] {
                [0, ..] => return Ok(()),
                [0xfe] => return Err(unsupported("mysql_old_password")),
                packet @ [0xfe, ..] => {
                    let switch: AuthSwitchRequest<'_> = decoded(packet)?;
                    exchange = self.exchange(&switch.auth_plugin(), switch.plugin_data())?;
                    exchange.answer(switch.plugin_data())?
                }
                [1, challenge @ ..] | challenge => exchange.answer(challenge)?,
            };
            answer.map_or(Ok(()), |answer| self.packets.reply(&answer))?;
        }
    }

    fn exchange(&self, plugin: &AuthPlugin<'_>, scramble: &[u8]) -> Result<Exchange> {
        let is_verified = self.is_encrypted && self.settings.tls.iter().all(|it| it.verification != Verification::None);
        let exposes_password = match plugin {
            AuthPlugin::MysqlOldPassword => true,
            AuthPlugin::MysqlClearPassword => !is_verified,
            _ => false,
        };
        let procedure = AuthProc::init(plugin).ok().filter(|_| !exposes_password);
        let procedure = procedure.ok_or_else(|| unsupported(String::from_utf8_lossy(plugin.as_bytes())))?;
        let (password, scramble) = (self.settings.password.clone(), scramble.to_vec());
        Ok(Exchange { procedure, secrets: Secrets { password, scramble, is_encrypted: self.is_encrypted } })
    }

    fn read(&mut self) -> Result<Bytes> {
        loop {
            match self.packets.buffered() {
                Some(packet) if packet.first() == Some(&0xff) => return Err(server_fault(&packet)),
                Some(packet) => return Ok(packet),
                None if self.packets.fill(Some(self.settings.handshake_timeout))? => {}
                None => {
                    return Err(Fault::transient("connect-failed", "the server does not answer as MySQL would")
                        .advise("Check the host and the port in the URL."));
                }
            }
        }
    }
}

struct Exchange {
    procedure: AuthProc,
    secrets: Secrets,
}

impl Exchange {
    fn answer(&mut self, challenge: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.procedure.run(&self.secrets, challenge).map_err(unsupported)?.data().map(<[u8]>::to_vec))
    }
}

struct Secrets {
    password: String,
    scramble: Vec<u8>,
    is_encrypted: bool,
}

impl Context for &Secrets {
    fn pass(&self) -> &[u8] {
        self.password.as_bytes()
    }

    fn is_ipc_transport(&self) -> bool {
        false
    }

    fn is_tls_transport(&self) -> bool {
        self.is_encrypted
    }

    fn scramble(&self) -> &[u8] {
        &self.scramble
    }

    fn server_key_pem(&self) -> Option<&[u8]> {
        None
    }
}

fn unsupported(what: impl std::fmt::Display) -> Fault {
    Fault::denied("authentication-failed", format!("the account's way of logging in cannot be used: {what}")).advise(
        "Use caching_sha2_password, mysql_native_password, sha256_password or ed25519; or mysql_clear_password with \
         a verified certificate.",
    )
}
