//! Guests that connect to servers or are called, all on loopback.

mod api;
mod certificates;
mod http_sink;
mod http_source;
mod oauth;
mod stream;
mod webhook_source;

use std::io::{BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

trait Duplex: Read + Write {}

impl<T: Read + Write> Duplex for T {}

type Peer = BufReader<Box<dyn Duplex>>;

/// Hands each connection to `serve` on a thread of its own, and gives the port.
fn listen(serve: impl Fn(TcpStream) + Send + Sync + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, serve) = (listener.local_addr().unwrap().port(), Arc::new(serve));
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            let serve = serve.clone();
            std::thread::spawn(move || serve(socket));
        }
    });
    port
}

fn secure<S: Read + Write>(socket: S, tls: &Arc<ServerConfig>) -> StreamOwned<ServerConnection, S> {
    StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket)
}

fn peer(socket: TcpStream, tls: Option<&Arc<ServerConfig>>) -> Peer {
    BufReader::new(match tls {
        Some(tls) => Box::new(secure(socket, tls)),
        None => Box::new(socket),
    })
}
