//! The stream's own logic. TLS and WASI's sockets are tested end to end, with a host.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use penstock_sdk::net::{Stream, Tls};

const BRIEF: Duration = Duration::from_millis(20);

fn pair() -> (Stream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let stream = Stream::connect("127.0.0.1", port, Duration::MAX).unwrap();
    (stream, listener.accept().unwrap().0)
}

#[test]
fn a_read_that_times_out_loses_nothing() {
    let (mut stream, mut server) = pair();
    stream.set_read_timeout(BRIEF);
    assert_eq!(
        stream.read(&mut [0]).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    assert!(!stream.wait_readable(Duration::ZERO).unwrap());

    server.write_all(b"ab").unwrap();
    assert!(stream.wait_readable(Duration::MAX).unwrap());
    stream.read_exact(&mut [0]).unwrap();
    assert!(stream.wait_readable(Duration::ZERO).unwrap());
    drop(server);
    stream.set_read_timeout(Duration::MAX);
    assert_eq!(std::io::read_to_string(stream).unwrap(), "b");
}

#[test]
fn a_long_write_ends_at_a_timeout_or_an_answer() {
    let (mut stream, mut server) = pair();
    let long = vec![0; 64 << 20];
    stream.set_write_timeout(BRIEF);
    assert_eq!(
        stream.write_all(&long).unwrap_err().kind(),
        ErrorKind::TimedOut
    );

    stream.set_write_timeout(Duration::MAX);
    server.write_all(b"no").unwrap();
    assert!(stream.write_until_readable(&long).unwrap() < long.len());
}

#[test]
fn nothing_passes_in_the_clear_after_tls_fails() {
    let (mut stream, mut server) = pair();
    server.write_all(b"early").unwrap();
    stream.wait_readable(Duration::MAX).unwrap();
    stream.start_tls(&Tls::new("localhost")).unwrap_err();
    assert!(!stream.is_tls());
    stream.read(&mut [0]).unwrap_err();
    stream.write(b"password").unwrap_err();
    drop(stream);
    assert_eq!(std::io::read_to_string(server).unwrap(), "");
}

#[test]
fn a_total_timeout_ends_a_trickle() {
    let (mut stream, mut server) = pair();
    stream.set_total_read_timeout(BRIEF);
    std::thread::spawn(move || {
        while server.write_all(b"a").is_ok() {
            std::thread::sleep(BRIEF / 4);
        }
    });
    let error = stream.read_to_end(&mut Vec::new()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut);

    stream.set_read_timeout(Duration::MAX);
    stream.read_exact(&mut [0; 2]).unwrap();
}
