//! An HTTPS API on loopback, with a private authority, client certificates and OAuth.

use std::io::{self, BufRead as _, BufReader, Read as _, Write as _};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::json;
use tokio_rustls::rustls::{ALL_VERSIONS, ServerConnection, StreamOwned};

use crate::certificates::{Authority, local};

pub const SECRET: &str = "hush";

/// `penstock:hush`, in Base64.
const LOGIN: &str = "Basic cGVuc3RvY2s6aHVzaA==";

const PAGE_SIZE: u64 = 7;

/// A token is revoked after so many requests, and one request in so many is turned away.
const TOKEN_USES: u64 = 40;
const BUSY_EVERY: u64 = 97;

/// Scrambles the numbers of orders into cursors that do not sort.
const MASK: u64 = 0x5a5;

pub struct Api {
    address: SocketAddr,
    pub ca: String,
    /// A client's certificate and its key.
    pub client: String,
    pub orders: Arc<Mutex<Orders>>,
}

/// There are `count` of them, numbered from `first`.
#[derive(Default)]
pub struct Orders {
    pub first: u64,
    pub count: u64,
    pub is_reliable: bool,
    requests: u64,
}

#[derive(Default)]
struct Request {
    target: String,
    authorization: String,
    key: String,
    length: u64,
}

impl Api {
    pub fn start() -> Self {
        let authority = Authority::new("private");
        let config = authority.mutual(ALL_VERSIONS);
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let api = Self {
            address: listener.local_addr().unwrap(),
            ca: authority.pem(),
            client: authority.client(local()).concat(),
            orders: Arc::default(),
        };
        let orders = api.orders.clone();
        thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                let session = ServerConnection::new(config.clone()).unwrap();
                let stream = StreamOwned::new(session, socket.try_clone().unwrap());
                let orders = orders.clone();
                thread::spawn(move || {
                    if serve(stream, &orders).is_err() {
                        // To close with bytes unread would reset the connection, and lose the alert.
                        let _ = io::copy(&mut socket, &mut io::sink());
                    }
                });
            }
        });
        api
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

fn serve(
    stream: StreamOwned<ServerConnection, TcpStream>,
    orders: &Mutex<Orders>,
) -> io::Result<()> {
    stream.sock.set_nodelay(true)?;
    let mut stream = BufReader::new(stream);
    loop {
        let request = read(&mut stream)?;
        if request.target == "/cut" {
            let start = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n";
            return stream.get_mut().write_all(start.as_bytes());
        }
        let (status, body) = answer(&request, &mut orders.lock().unwrap());
        let wait = if status == 429 {
            "Retry-After: 7\r\n"
        } else {
            ""
        };
        let head = format!(
            "HTTP/1.1 {status} -\r\n{wait}Content-Length: {}",
            body.len()
        );
        stream
            .get_mut()
            .write_all(format!("{head}\r\n\r\n{body}").as_bytes())?;
    }
}

fn read(stream: &mut BufReader<impl io::Read>) -> io::Result<Request> {
    let line = |stream: &mut BufReader<_>| {
        let line = stream.lines().next();
        line.unwrap_or(Err(io::ErrorKind::UnexpectedEof.into()))
    };
    let mut request = Request {
        target: line(stream)?.split(' ').nth(1).unwrap().to_owned(),
        ..Request::default()
    };
    while let Some((name, value)) = line(stream)?.split_once(": ") {
        match name.to_lowercase().as_str() {
            "authorization" => request.authorization = value.to_owned(),
            "x-key" => request.key = value.to_owned(),
            "content-length" => request.length = value.parse().unwrap(),
            other => assert!(!other.starts_with("penstock-"), "the host sent {name}"),
        }
    }
    io::copy(&mut stream.take(request.length), &mut io::sink())?;
    Ok(request)
}

fn answer(request: &Request, orders: &mut Orders) -> (u16, String) {
    if let Some(status) = request.target.strip_prefix("/status/") {
        let body = format!("{} bytes with {}", request.length, request.key);
        return (status.parse().unwrap(), body);
    }
    let token = format!("token-{}", orders.requests / TOKEN_USES);
    if request.target == "/token" {
        return match request.authorization == LOGIN {
            true => (
                200,
                json!({ "access_token": token, "expires_in": 3600 }).to_string(),
            ),
            false => (400, json!({ "error": "invalid_client" }).to_string()),
        };
    }
    if request.authorization != format!("Bearer {token}") {
        return (401, String::new());
    }
    orders.requests += 1;
    if !orders.is_reliable && orders.requests.is_multiple_of(BUSY_EVERY) {
        return (503, String::new());
    }
    let start = match request.target.split_once("cursor=") {
        Some((_, cursor)) => u64::from_str_radix(cursor, 16).unwrap() ^ MASK,
        None => 0,
    };
    let end = orders.count.min(start + PAGE_SIZE);
    let page: Vec<_> = (start..end)
        .map(|at| json!({ "id": orders.first + at }))
        .collect();
    let next = (end < orders.count).then(|| format!("{:x}", end ^ MASK));
    (200, json!({ "orders": page, "next": next }).to_string())
}
