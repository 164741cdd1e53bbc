//! Stands between the sink and the store, to fail chosen requests.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Mutex;

use super::Bucket;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The store never gets the request, and the connection is closed.
    Lost,
    /// The store acts on it, and the connection is closed in place of the answer.
    Unanswered,
    /// The store never gets it, and the answer is an error with this status.
    Refused(u16),
}

/// The bucket at another address. `choose` sees each request's first line, and `then` is called once
/// a fault has happened, before the sink can learn of it.
pub fn through(
    bucket: &Bucket,
    choose: impl FnMut(&str) -> Option<Fault> + Send + 'static,
    then: impl Fn() + Send + Sync + 'static,
) -> Bucket {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let (store, choose) = (bucket.address.clone(), Mutex::new(choose));
    std::thread::spawn(move || {
        std::thread::scope(|scope| {
            for sink in listener.incoming().flatten() {
                let choose = |line: &str| choose.lock().unwrap()(line);
                let (store, then) = (&store, &then);
                scope.spawn(move || pass(sink, store, choose, then));
            }
        });
    });
    let name = bucket.name.clone();
    Bucket { address, name }
}

/// One request for each connection.
fn pass(
    mut sink: TcpStream,
    store: &str,
    choose: impl Fn(&str) -> Option<Fault>,
    then: impl Fn(),
) -> io::Result<()> {
    let mut reader = BufReader::new(&sink);
    let lines = reader.by_ref().lines();
    let head = lines.take_while(|line| line.as_ref().is_ok_and(|line| !line.is_empty()));
    let head = head.collect::<io::Result<Vec<_>>>()?;
    let length = head
        .iter()
        .find_map(|it| it.strip_prefix("Content-Length: "));
    let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let fault = head.first().map_or(Some(Fault::Lost), |line| choose(line));

    let mut answer = Vec::new();
    if let None | Some(Fault::Unanswered) = fault {
        let mut store = TcpStream::connect(store)?;
        let head = head.join("\r\n") + "\r\nConnection: close\r\n\r\n";
        store.write_all(&[head.as_bytes(), &body].concat())?;
        store.read_to_end(&mut answer)?;
    }
    fault.inspect(|_| then());
    match fault {
        None => sink.write_all(&answer),
        Some(Fault::Refused(status)) => {
            write!(
                sink,
                "HTTP/1.1 {status} X\r\n\r\n<Error><Code>InternalError</Code></Error>"
            )
        }
        Some(_) => Ok(()),
    }
}
