//! An HTTP server that a test gives its answers.

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_rustls::rustls::ServerConfig;

use super::{Peer, listen, peer};

#[derive(Clone, Debug)]
pub struct Request {
    pub head: String,
    pub body: String,
}

pub struct Api {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Request {
    /// Reads a response just as well.
    pub fn read(peer: &mut impl BufRead) -> io::Result<Self> {
        let (mut head, body) = (String::new(), String::new());
        while !head.ends_with("\r\n\r\n") {
            if peer.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut request = Self { head, body };
        let length = request
            .header("Content-Length")
            .map_or(0, |it| it.parse().unwrap());
        peer.take(length).read_to_string(&mut request.body)?;
        Ok(request)
    }

    pub fn target(&self) -> &str {
        self.head.split(' ').nth(1).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        (self.head.lines()).find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn number(&self, parameter: &str) -> Option<usize> {
        let mut pairs = self.target().split(['?', '&']);
        pairs.find_map(|pair| {
            pair.strip_prefix(parameter)?
                .strip_prefix('=')?
                .parse()
                .ok()
        })
    }
}

impl Api {
    /// `answer` gives a status with any headers behind it, and a body.
    pub fn new(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&Request) -> (String, String) + Send + Sync + 'static,
    ) -> Self {
        let requests = Arc::<Mutex<Vec<Request>>>::default();
        let log = requests.clone();
        let exchange = move |peer: &mut Peer| {
            let request = Request::read(peer)?;
            log.lock().push(request.clone());
            let (head, body) = answer(&request);
            let response = format!(
                "HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            peer.get_mut().write_all(response.as_bytes())
        };
        let port = listen(move |socket| {
            let mut peer = peer(socket, tls.as_ref());
            while exchange(&mut peer).is_ok() {}
        });
        Self { port, requests }
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().clone()
    }
}

pub fn ok(body: impl ToString) -> (String, String) {
    ("200 OK".into(), body.to_string())
}
