//! Who may use the console: whoever has its token, and no page of another site.

use std::net::{IpAddr, SocketAddr};

use http::uri::Authority;
use http::{HeaderMap, HeaderName, StatusCode, header};
use sha2::{Digest, Sha256};

use super::api::Refusal;

pub(crate) struct Access {
    address: SocketAddr,
    pub token: String,
}

impl Access {
    pub fn new(address: SocketAddr) -> anyhow::Result<Self> {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret)
            .map_err(|why| anyhow::anyhow!("cannot make a token: {why}"))?;
        let token = hex::encode(secret);
        Ok(Self { address, token })
    }

    /// The token is in the fragment, which a browser sends to nobody.
    pub fn link(&self) -> String {
        format!("http://{}/#token={}", self.address, self.token)
    }

    pub(super) fn check_origin(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let host = text(headers, header::HOST);
        // Anyone can point a name of their own at this address. A tunnel may change the port.
        if !host
            .parse()
            .is_ok_and(|it: Authority| self.is_own(it.host()))
        {
            let why = "the console answers only at its own address, or as localhost";
            return Err(Refusal::new(StatusCode::FORBIDDEN, why));
        }
        let origin = text(headers, header::ORIGIN).strip_prefix("http://");
        if headers.contains_key(header::ORIGIN) && origin != Some(host) {
            let why = "the console takes no requests from other sites";
            return Err(Refusal::new(StatusCode::FORBIDDEN, why));
        }
        Ok(())
    }

    pub(super) fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let given = text(headers, header::AUTHORIZATION).strip_prefix("Bearer ");
        // The time that it takes to compare hashes tells nothing of the token.
        if given.map(Sha256::digest) != Some(Sha256::digest(&self.token)) {
            let why = "send the token from the console's link, as `Authorization: Bearer TOKEN`";
            return Err(Refusal::new(StatusCode::UNAUTHORIZED, why));
        }
        Ok(())
    }

    fn is_own(&self, host: &str) -> bool {
        let ours = self.address.ip();
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => ip.is_loopback() || ip == ours || ours.is_unspecified(),
            Err(_) => host.eq_ignore_ascii_case("localhost"),
        }
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> &str {
    let value = headers.get(name).and_then(|it| it.to_str().ok());
    value.unwrap_or_default()
}
