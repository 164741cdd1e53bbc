//! Decides which hosts a guest may reach, by socket or by HTTP, and where it may listen.

use std::collections::{HashMap, VecDeque};
use std::future::ready;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;

use http::uri::Scheme;
use parking_lot::Mutex;
use penstock_core::Endpoint;
use wasmtime::component::Resource;
use wasmtime_wasi::WasiCtxBuilder;
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::{
    Host as _, HostResolveAddressStream as _, ResolveAddressStream,
};
use wasmtime_wasi::p2::bindings::sockets::network::{self, ErrorCode, IpAddress};
use wasmtime_wasi::sockets::{SocketAddrUse, WasiSocketsCtxView};
use wasmtime_wasi_http::p2::bindings::http::types::ErrorCode as HttpErrorCode;
use wasmtime_wasi_http::{self as wasi_http, RequestOptions, WasiBody, WasiHttpHooks};

use super::advice::Advice;
use super::answer::{Answer, answer};
use super::https::{Done, Https};
use crate::limits::{MAX_BUFFER_BYTES, cut};

/// The longest name that DNS can carry.
const MAX_NAME_BYTES: usize = 253;

/// A guest connects soon after it looks a name up, so only the latest answers are kept.
const MAX_ANSWERS: usize = 256;

/// One instance's view of the network.
pub struct Network {
    pub https: Https,
    policy: Arc<Policy>,
    /// The name behind each lookup, by its handle. A handle that is used again replaces its entry.
    lookups: HashMap<u32, String>,
    placeholders: u16,
}

struct Policy {
    granted: Vec<Endpoint>,
    listen: Vec<SocketAddr>,
    /// The addresses that the guest was given, and for which names.
    answers: Mutex<VecDeque<(IpAddr, String)>>,
    advice: Arc<Advice>,
}

impl Network {
    pub fn new(granted: Vec<Endpoint>, listen: Vec<SocketAddr>, advice: Arc<Advice>) -> Self {
        Self {
            https: Https::default(),
            policy: Arc::new(Policy {
                granted,
                listen,
                answers: Mutex::default(),
                advice,
            }),
            lookups: HashMap::new(),
            placeholders: 0,
        }
    }

    pub fn guard(&self, wasi: &mut WasiCtxBuilder) {
        let policy = self.policy.clone();
        wasi.allow_tcp(true)
            .allow_udp(false)
            .allow_ip_name_lookup(true)
            .socket_addr_check(move |address, purpose| {
                Box::pin(ready(policy.allows_socket(address, purpose)))
            });
    }

    pub fn resolve_addresses(
        &mut self,
        mut wasi: WasiSocketsCtxView<'_>,
        (network, name): (Resource<network::Network>, String),
    ) -> Answer<Resource<ResolveAddressStream>, ErrorCode> {
        if name.len() > MAX_NAME_BYTES {
            return Ok((Err(ErrorCode::InvalidArgument),));
        }
        let started = wasi.resolve_addresses(network, self.query_for(&name));
        if let Ok(stream) = &started {
            self.lookups.insert(stream.rep(), name);
        }
        answer(started)
    }

    pub fn resolve_next_address(
        &mut self,
        mut wasi: WasiSocketsCtxView<'_>,
        (stream,): (Resource<ResolveAddressStream>,),
    ) -> Answer<Option<IpAddress>, ErrorCode> {
        let name = self.lookups.get(&stream.rep());
        let next = wasi.resolve_next_address(stream);
        if let (Ok(Some(address)), Some(name)) = (&next, name) {
            let address = match *address {
                IpAddress::Ipv4(octets) => IpAddr::from(<[u8; 4]>::from(octets)),
                IpAddress::Ipv6(segments) => IpAddr::from(<[u16; 8]>::from(segments)),
            };
            self.policy.remember(address, name);
        }
        answer(next)
    }

    /// What to resolve in place of `name`. A query alone can carry data out, so a name that is not
    /// granted never reaches the resolver. It gets an address that leads nowhere, rather than an
    /// error, because only the connection that follows shows which port the user should grant.
    fn query_for(&mut self, name: &str) -> String {
        let mut granted = self.policy.granted.iter();
        if name.parse::<IpAddr>().is_ok() || granted.any(|to| same_host(&to.host, name)) {
            return name.to_owned();
        }
        self.placeholders = self.placeholders.wrapping_add(1);
        let [high, low] = self.placeholders.to_be_bytes();
        // From the block that is reserved for future use.
        Ipv4Addr::new(240, 0, high, low).to_string()
    }
}

impl Policy {
    /// A guest may connect to a granted address, or to one that it was given for a granted name.
    /// Listening has a grant of its own, as it lets anyone who can reach the address talk to the guest.
    fn allows_socket(&self, address: SocketAddr, purpose: SocketAddrUse) -> bool {
        match purpose {
            SocketAddrUse::TcpConnect => {
                let answers = self.answers.lock();
                let names = answers.iter().filter(|(ip, _)| *ip == address.ip());
                let mut hosts: Vec<_> = names.map(|(_, name)| name.clone()).collect();
                hosts.push(address.ip().to_string());
                self.allows(&hosts, address.port())
            }
            // Every connection begins with this.
            SocketAddrUse::TcpBind if address.ip().is_unspecified() && address.port() == 0 => true,
            SocketAddrUse::TcpBind | SocketAddrUse::TcpListen => {
                let is_granted = self.listen.contains(&address);
                if !is_granted {
                    self.advice.refuse_listening(address);
                }
                is_granted
            }
            // Only a socket that was allowed to listen gets this far.
            SocketAddrUse::TcpAccept => true,
            _ => false,
        }
    }

    /// The request goes to its authority as written, so that must be a host and port and no more:
    /// anything else in it would be sent to the resolver.
    fn allows_request(&self, uri: &http::Uri) -> bool {
        let Some(authority) = uri.authority() else {
            return false;
        };
        let (host, port) = (authority.host(), authority.port_u16());
        let plain = port.map_or(host.to_owned(), |port| format!("{host}:{port}"));
        let is_secure = uri.scheme() == Some(&Scheme::HTTPS);
        let usual = if is_secure { 443 } else { 80 };
        let bare = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        let address = bare.filter(|ip| ip.parse::<IpAddr>().is_ok());
        let host = address.unwrap_or(host);
        authority.as_str() == plain && self.allows(&[host.to_owned()], port.unwrap_or(usual))
    }

    /// `hosts` are the ways to say one destination, the best first.
    fn allows(&self, hosts: &[String], port: u16) -> bool {
        let is_it = |to: &Endpoint| hosts.iter().any(|host| same_host(&to.host, host));
        let allowed = self.granted.iter().any(|to| to.port == port && is_it(to));
        if !allowed {
            let host = cut(hosts[0].clone(), MAX_NAME_BYTES);
            self.advice.refuse_connection(Endpoint { host, port });
        }
        allowed
    }

    fn remember(&self, address: IpAddr, name: &str) {
        let mut answers = self.answers.lock();
        answers.retain(|answer| (answer.0, answer.1.as_str()) != (address, name));
        answers.push_front((address, name.to_owned()));
        answers.truncate(MAX_ANSWERS);
    }
}

fn same_host(a: &str, b: &str) -> bool {
    match (a.parse::<IpAddr>(), b.parse::<IpAddr>()) {
        (Ok(a), Ok(b)) => a == b,
        _ => a.eq_ignore_ascii_case(b),
    }
}

impl WasiHttpHooks for Network {
    fn send_request(
        &mut self,
        mut request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Done,
    ) -> Box<dyn Future<Output = wasi_http::Result<(http::Response<WasiBody>, Done)>> + Send> {
        self.policy.advice.set_request_failure(None);
        let exchange = self
            .https
            .exchange(&mut request, self.policy.advice.clone());
        if self.policy.allows_request(request.uri()) {
            Box::new(exchange.send(request, options.unwrap_or_default()))
        } else {
            let denied = exchange.failed(wasi_http::Error::HttpRequestDenied);
            Box::new(ready(Err(denied)))
        }
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        MAX_BUFFER_BYTES
    }

    // By default these log the reason, with no limit.

    fn p2_error_from_connect(&mut self, _: &std::io::Error) -> HttpErrorCode {
        HttpErrorCode::ConnectionRefused
    }

    fn p2_error_from_tls(&mut self, _: &std::io::Error) -> HttpErrorCode {
        HttpErrorCode::TlsProtocolError
    }

    fn p2_error_from_hyper(&mut self, _: &hyper::Error) -> HttpErrorCode {
        HttpErrorCode::HttpProtocolError
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Setup;
    use crate::imports::Log;
    use penstock_core::Limits;

    fn network(granted: &[(&str, u16)]) -> Network {
        let granted = granted.iter().map(|&(host, port)| Endpoint {
            host: host.into(),
            port,
        });
        let setup = Setup::grantless(Limits::default());
        let advice = Advice::new(&setup, false, Log::new(None, "test"), None);
        Network::new(granted.collect(), Vec::new(), Arc::new(advice))
    }

    #[test]
    fn a_request_must_name_a_granted_host_and_port_and_nothing_else() {
        let network = network(&[("db.example", 443), ("::1", 8080)]);
        for (uri, allowed) in [
            ("https://db.example/", true),
            ("http://DB.Example:443/", true),
            ("http://[0::1]:8080/", true),
            ("http://db.example/", false),
            ("https://db.example:444/", false),
            ("https://secret.db.example/", false),
            ("https://secret@db.example/", false),
            ("https://db.example:443@other.example/", false),
            ("https://db.example:secret/", false),
        ] {
            let decided = uri
                .parse()
                .is_ok_and(|uri| network.policy.allows_request(&uri));
            assert_eq!(decided, allowed, "{uri}");
        }
    }

    #[test]
    fn only_granted_names_are_looked_up() {
        let mut network = network(&[("db.example", 5432)]);
        assert_eq!(network.query_for("db.example"), "db.example");
        assert_eq!(network.query_for("secret.db.example"), "240.0.0.1");
    }

    #[test]
    fn an_address_is_reachable_only_as_the_answer_for_a_granted_name() {
        let policy = network(&[("db.example", 5432)]).policy;
        let allows =
            |to: &str| policy.allows_socket(to.parse().unwrap(), SocketAddrUse::TcpConnect);
        assert!(!allows("192.0.2.1:5432"));
        policy.remember([192, 0, 2, 1].into(), "db.example");
        policy.remember([192, 0, 2, 2].into(), "other.example");
        assert!(allows("192.0.2.1:5432"));
        assert!(!allows("192.0.2.1:22") && !allows("192.0.2.2:5432"));
    }
}
