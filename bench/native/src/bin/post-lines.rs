//! Posts each line of a file, from many callers who each await their answer, and prints the seconds taken.

use std::error::Error;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, token, callers, path] = &arguments[..] else {
        return Err("usage: post-lines ADDRESS TOKEN CALLERS FILE".into());
    };
    let text = std::fs::read_to_string(path)?;
    let head = format!(
        "POST /events HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\
         Content-Type: application/json\r\nContent-Length"
    );
    let request = |line: &str| format!("{head}: {}\r\n\r\n{line}", line.len());
    let (requests, next) = (
        Vec::from_iter(text.lines().map(request)),
        AtomicUsize::new(0),
    );
    let call = || {
        let mut stream = BufReader::new(TcpStream::connect(address)?);
        while let Some(request) = requests.get(next.fetch_add(1, Relaxed)) {
            stream.get_mut().write_all(request.as_bytes())?;
            expect_200(&mut stream)?;
        }
        io::Result::Ok(())
    };
    let (callers, started) = (callers.parse()?, Instant::now());
    std::thread::scope(|scope| {
        let callers = Vec::from_iter((0..callers).map(|_| scope.spawn(call)));
        (callers.into_iter()).try_for_each(|caller| caller.join().expect("a panic aborts"))
    })?;
    println!("{}", started.elapsed().as_secs_f64());
    Ok(())
}

/// It has no body.
fn expect_200(stream: &mut impl BufRead) -> io::Result<()> {
    let mut head = String::with_capacity(128);
    while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head)? > 0 {}
    match head.starts_with("HTTP/1.1 200 ") {
        true => Ok(()),
        false => Err(io::Error::other(format!("the answer is {head:?}"))),
    }
}
