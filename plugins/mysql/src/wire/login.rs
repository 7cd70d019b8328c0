//! The handshake: TLS, and then authentication.

use bytes::Bytes;
use mysql_common::auth::plugins::{AuthProc, ChallengeResponsePlugin, Context};
use mysql_common::constants::CapabilityFlags as Can;
use mysql_common::packets::AuthPlugin;
use sqlflow_sdk::{Fault, Result, Socket, Verification};

use super::{Cursor, Packets, Settings, malformed, server_fault};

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
const SCRAMBLE_BYTES: usize = 20;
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
    let Greeting { version, offers_tls, scramble, method } = Greeting::parse(&greeting)?;
    match settings.tls.as_ref().filter(|_| offers_tls) {
        Some(options) => {
            login.is_encrypted = true;
            login.packets.reply(&login.preamble())?;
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
    login.authenticate(method, scramble)?;
    Ok((login.packets, version))
}

struct Greeting<'a> {
    version: String,
    offers_tls: bool,
    scramble: Vec<u8>,
    method: &'a [u8],
}

impl<'a> Greeting<'a> {
    fn parse(packet: &'a [u8]) -> Result<Self> {
        let mut fields = Cursor(packet.strip_prefix(&[10]).ok_or_else(|| malformed("it is no MySQL server"))?);
        let version = String::from_utf8_lossy(fields.terminated()).into_owned();
        let [_connection, first_part, _filler] = [fields.take(4)?, fields.take(8)?, fields.take(1)?];
        let offers_tls = fields.number(2)? & u64::from(Can::CLIENT_SSL.bits()) != 0;
        fields.take(16)?;
        let scramble = [first_part, &fields.take(13)?[..12]].concat();
        // Any other is left for the server to ask for, if the account has it.
        let method = Some(fields.terminated()).filter(|method| *method == b"caching_sha2_password");
        Ok(Self { version, offers_tls, scramble, method: method.unwrap_or(b"mysql_native_password") })
    }
}

struct Login<'a> {
    packets: Packets,
    settings: &'a Settings,
    is_encrypted: bool,
}

impl Login<'_> {
    fn preamble(&self) -> Vec<u8> {
        let capabilities = if self.is_encrypted { CAPABILITIES | Can::CLIENT_SSL } else { CAPABILITIES };
        [&capabilities.bits().to_le_bytes()[..], &MAX_PACKET_BYTES.to_le_bytes(), &[UTF8MB4], &[0; 23]].concat()
    }

    fn authenticate(&mut self, method: &[u8], scramble: Vec<u8>) -> Result<()> {
        let Settings { user, database, .. } = self.settings;
        let mut exchange = self.exchange(method, scramble.clone())?;
        let proof = exchange.answer(&scramble)?.unwrap_or_default();
        let fields = [user.as_bytes(), &[0, proof.len() as u8], &proof, database.as_bytes(), &[0], method, &[0]];
        self.packets.reply(&[self.preamble(), fields.concat()].concat())?;
        loop {
            let answer = match &self.read()?[..] {
                [0, ..] => return Ok(()),
                [0xfe, switch @ ..] => {
                    let mut fields = Cursor(switch);
                    let method = fields.terminated();
                    let is_terminated = fields.0.len() == SCRAMBLE_BYTES + 1;
                    let scramble = if is_terminated { &fields.0[..SCRAMBLE_BYTES] } else { fields.0 };
                    exchange = self.exchange(method, scramble.to_vec())?;
                    exchange.answer(scramble)?
                }
                [1, challenge @ ..] | challenge => exchange.answer(challenge)?,
            };
            answer.map_or(Ok(()), |answer| self.packets.reply(&answer))?;
        }
    }

    fn exchange(&self, method: &[u8], scramble: Vec<u8>) -> Result<Exchange> {
        let plugin = AuthPlugin::from_bytes(method);
        let is_verified = self.is_encrypted && self.settings.tls.iter().all(|it| it.verification != Verification::None);
        let exposes_password = match plugin {
            AuthPlugin::MysqlOldPassword => true,
            AuthPlugin::MysqlClearPassword => !is_verified,
            _ => false,
        };
        let procedure = AuthProc::init(&plugin).ok().filter(|_| !exposes_password);
        let procedure = procedure.ok_or_else(|| unsupported(String::from_utf8_lossy(method)))?;
        let password = self.settings.password.clone();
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
