//! The greeting, TLS and authentication.

use std::sync::Once;

use mysql_common::auth::plugins::{AuthProc, ChallengeResponsePlugin, Context};
use mysql_common::collations::CollationId;
use mysql_common::constants::CapabilityFlags as Flags;
use mysql_common::crypto::{der, rsa};
use mysql_common::io::ParseBuf;
use mysql_common::packets::{
    AuthPlugin, AuthSwitchRequest, HandshakePacket, HandshakeResponse, SslRequest,
};
use mysql_common::proto::MySerialize;
use penstock_sdk::connection::Server;
use penstock_sdk::{Error, Result, code};

use super::connection::{Client, END, OK};

const MORE_DATA: u8 = 0x01;

/// The server remembers the password from a recent login, and needs only proof of it.
const IS_CACHED: u8 = 0x03;

const PIN_ADVICE: &str = "From its data folder, copy `server-cert.pem` and set `ca_file` to it, or \
    `public_key.pem` and set `server_public_key_file`. To trust whoever answers, set \
    `allow_public_key_retrieval = true`";

const WANTED: Flags = Flags::CLIENT_LONG_PASSWORD
    .union(Flags::CLIENT_PROTOCOL_41)
    .union(Flags::CLIENT_TRANSACTIONS)
    .union(Flags::CLIENT_SECURE_CONNECTION)
    .union(Flags::CLIENT_PLUGIN_AUTH)
    .union(Flags::CLIENT_PLUGIN_AUTH_LENENC_CLIENT_DATA);

const MAX_PACKET: u32 = 1 << 30;

/// Any version from this one on makes `mysql_common` ask for utf8mb4.
const SERVER_VERSION: (u16, u16, u16) = (5, 5, 3);

pub struct Account {
    pub server: Server,
    pub user: String,
    pub password: String,
    pub server_key: ServerKey,
}

/// The RSA key that encrypts the password where there is no TLS.
pub enum ServerKey {
    Pinned(String),
    /// From whoever answers.
    Retrieved,
    Unknown,
}

impl ServerKey {
    pub fn pinned(pem: String) -> Option<Self> {
        // `mysql_common` panics on a key that is cut short.
        let (bytes, _) = der::pem_to_der(&pem).ok()?;
        let [0x30, 0x82, high, low, rest @ ..] = &bytes[..] else {
            return None;
        };
        let is_whole = usize::from(u16::from_be_bytes([*high, *low])) == rest.len();
        (is_whole && rsa::PublicKey::from_pem(&pem).is_ok()).then_some(Self::Pinned(pem))
    }
}

#[derive(Clone, Copy)]
struct Secrets<'a> {
    account: &'a Account,
    nonce: &'a [u8],
}

impl Client {
    /// A packet over `limit` is cut short.
    pub fn connect(account: &Account, limit: usize) -> Result<Self> {
        let mut client = Self::new(account.server.clone(), limit)?;
        client.log_in(account).map(|()| client)
    }

    fn log_in(&mut self, account: &Account) -> Result<()> {
        let greeting = self.receive()?;
        let greeting: HandshakePacket<'_> =
            (ParseBuf(&greeting).parse(())).map_err(|error| self.nonsense(error))?;
        let mut flags = WANTED & greeting.capabilities();
        if self.server().uses_tls() {
            if !greeting.capabilities().contains(Flags::CLIENT_SSL) {
                return Err(self.server().offers_no_tls());
            }
            flags |= Flags::CLIENT_SSL;
            let collation = CollationId::UTF8MB4_GENERAL_CI as u8;
            self.send_serialized(&SslRequest::new(flags, MAX_PACKET, collation))?;
            self.channel.start_tls()?;
        }

        // If the account has another method, the server asks for that one next.
        let plugin = match greeting.auth_plugin() {
            Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
            _ => AuthPlugin::MysqlNativePassword,
        };
        let mut method = self.method(&plugin)?;
        let mut nonce = greeting.nonce();
        let answer = self.answer(&mut method, account, &nonce, &nonce)?;
        self.send_serialized(&HandshakeResponse::new(
            answer,
            SERVER_VERSION,
            Some(account.user.as_bytes()),
            None::<&[u8]>,
            Some(plugin),
            flags,
            None,
            MAX_PACKET,
        ))?;
        loop {
            let packet = self.receive()?;
            if packet == [MORE_DATA, IS_CACHED] {
                warn_of_the_next_login(account);
            }
            let challenge = match &packet[..] {
                [OK, ..] => return Ok(()),
                [MORE_DATA, challenge @ ..] => challenge,
                [END, ..] => {
                    let switch: AuthSwitchRequest<'_> =
                        (ParseBuf(&packet).parse(())).map_err(|error| self.nonsense(error))?;
                    method = self.method(&switch.auth_plugin())?;
                    nonce = switch.plugin_data().to_vec();
                    &nonce
                }
                _ => return Err(self.unsupported("more than one factor")),
            };
            if let Some(answer) = self.answer(&mut method, account, &nonce, challenge)? {
                self.send(&answer)?;
            }
        }
    }

    /// Methods that would give the password away, such as `mysql_clear_password`, are refused.
    fn method(&self, plugin: &AuthPlugin<'_>) -> Result<AuthProc> {
        use AuthPlugin::{CachingSha2Password, MysqlNativePassword, Sha256Password};
        let safe = [CachingSha2Password, MysqlNativePassword, Sha256Password];
        let method = (AuthProc::init(plugin).ok()).filter(|_| safe.contains(plugin));
        method.ok_or_else(|| self.unsupported(&String::from_utf8_lossy(plugin.as_bytes())))
    }

    fn answer(
        &self,
        method: &mut AuthProc,
        account: &Account,
        nonce: &[u8],
        challenge: &[u8],
    ) -> Result<Option<Vec<u8>>> {
        let response = method.run(Secrets { account, nonce }, challenge);
        let response = response.map_err(|error| {
            let message = format!("cannot authenticate with {}: {error}", self.server());
            Error::fatal(code::UNAUTHORIZED, message)
        })?;
        // These ask for the server's key, in `sha256_password` and `caching_sha2_password`.
        if let (Some([1 | 2]), ServerKey::Unknown) = (response.data(), &account.server_key) {
            let message = format!(
                "{} wants the password, and without TLS nothing shows that it is the right server. \
                 {PIN_ADVICE}",
                self.server()
            );
            return Err(Error::fatal(code::UNAUTHORIZED, message));
        }
        Ok(response.data().map(<[u8]>::to_vec))
    }

    fn send_serialized(&mut self, packet: &impl MySerialize) -> Result<()> {
        let mut payload = Vec::new();
        packet.serialize(&mut payload);
        self.send(&payload)
    }

    fn unsupported(&self, method: &str) -> Error {
        let message = format!(
            "{} wants this user to authenticate with {method}; use an account with \
             caching_sha2_password or mysql_native_password",
            self.server()
        );
        Error::fatal(code::UNAUTHORIZED, message)
    }
}

fn warn_of_the_next_login(account: &Account) {
    static ONCE: Once = Once::new();
    let server = &account.server;
    if !server.uses_tls() && matches!(account.server_key, ServerKey::Unknown) {
        ONCE.call_once(|| {
            eprintln!("warning: this login will fail once {server} has restarted. {PIN_ADVICE}");
        });
    }
}

impl Context for Secrets<'_> {
    fn pass(&self) -> &[u8] {
        self.account.password.as_bytes()
    }

    fn is_ipc_transport(&self) -> bool {
        false
    }

    fn is_tls_transport(&self) -> bool {
        self.account.server.uses_tls()
    }

    fn scramble(&self) -> &[u8] {
        self.nonce
    }

    fn server_key_pem(&self) -> Option<&[u8]> {
        match &self.account.server_key {
            ServerKey::Pinned(pem) => Some(pem.as_bytes()),
            ServerKey::Retrieved | ServerKey::Unknown => None,
        }
    }
}
