//! The little of RESP that the sink speaks, and what the server's errors mean.

use std::io::{self, BufRead, ErrorKind, Read, Write};

use penstock_sdk::connection::{Server, Url};
use penstock_sdk::net::Stream;
use penstock_sdk::{Error, Result, code};

/// No reply that the sink asks for comes near it.
const MAX_LINE_BYTES: u64 = 16 << 20;

/// A command, or a part of one, as it is sent.
#[derive(Default)]
pub struct Arguments {
    pub count: usize,
    pub bytes: Vec<u8>,
}

impl Arguments {
    pub fn of(arguments: &[&str]) -> Self {
        let mut all = Self::default();
        arguments.iter().for_each(|it| all.push(it));
        all
    }

    pub fn push(&mut self, argument: impl AsRef<[u8]>) {
        let argument = argument.as_ref();
        let _ = write!(self.bytes, "${}\r\n", argument.len());
        self.bytes.extend_from_slice(argument);
        self.bytes.extend_from_slice(b"\r\n");
        self.count += 1;
    }

    pub fn extend(&mut self, other: &Self) {
        self.count += other.count;
        self.bytes.extend_from_slice(&other.bytes);
    }
}

pub struct Client {
    server: Server,
    /// It is never made anew, since only `recover` can tell what a new connection has reached.
    stream: Result<Stream>,
}

impl Client {
    pub fn connect(server: Server, url: &Url) -> Result<Self> {
        let mut stream = server.connect()?;
        server.start_tls(&mut stream)?;
        let stream = Ok(stream);
        let mut client = Self { server, stream };
        if url.user.is_some() || url.password.is_some() {
            let mut login = Arguments::of(&["AUTH"]);
            url.user.iter().for_each(|user| login.push(user));
            let password = url.password.as_deref().unwrap_or_default();
            login.push(password);
            client.call(&login).map_err(|mut error| {
                // A server that does not know the command repeats its arguments.
                if !password.is_empty() && error.message.contains("unknown command") {
                    error.message = format!("{} does not take AUTH", client.server);
                }
                error
            })?;
        }
        if let Some(database) = url.database()? {
            client.call(&Arguments::of(&["SELECT", &database]))?;
        }
        Ok(client)
    }

    /// Gives a reply that is a status, a number or one line of text. A null is empty.
    pub fn call(&mut self, command: &Arguments) -> Result<String> {
        let stream = self.stream.as_mut().map_err(|error| error.clone())?;
        match exchange(stream, command) {
            Ok(reply) => reply.map_err(|refusal| self.refusal(&refusal)),
            Err(error) => {
                let error = match error.kind() {
                    ErrorKind::InvalidData if !self.server.uses_tls() => Error::invalid_setting(
                        "url",
                        format!("{} does not answer as Redis does in the clear", self.server),
                    ),
                    _ => self.server.error(error),
                };
                self.stream = Err(error.clone());
                Err(error)
            }
        }
    }

    pub fn require_connection(&self) -> Result<()> {
        self.stream.as_ref().map(drop).map_err(Error::clone)
    }

    fn refusal(&self, text: &str) -> Error {
        let message = format!(
            "{} answered {}",
            self.server,
            text.replace(char::is_control, " ")
        );
        let kind = text.split(' ').next().unwrap_or_default();
        let error = match kind {
            "NOAUTH" | "WRONGPASS" | "DENIED" => Error::fatal(code::UNAUTHORIZED, message)
                .with_advice("check the user in `url`, and `password`"),
            "NOPERM" => Error::fatal(code::UNAUTHORIZED, message).with_advice(
                "the user needs the sink's commands, its keys, and the keys under `commit_prefix`",
            ),
            "MOVED" | "ASK" | "CROSSSLOT" | "CLUSTERDOWN" => {
                Error::invalid_config(message).with_advice("Redis Cluster is not supported")
            }
            "BUSY" | "LOADING" | "MASTERDOWN" | "MISCONF" | "NOREPLICAS" | "OOM" | "READONLY" => {
                Error::transient(code::UNAVAILABLE, message)
            }
            _ if text.contains("max number of clients") => {
                Error::transient(code::UNAVAILABLE, message)
            }
            _ => Error::fatal("request-refused", message),
        };
        error.with_detail("redis.error", kind)
    }
}

/// The inner error is the server's.
fn exchange(stream: &mut Stream, command: &Arguments) -> io::Result<Result<String, String>> {
    let head = format!("*{}\r\n", command.count);
    stream.write_all(&[head.as_bytes(), &command.bytes].concat())?;
    stream.flush()?;
    let reply = line(stream)?;
    match reply.split_at_checked(1) {
        Some(("-", refusal)) => Ok(Err(refusal.into())),
        Some(("+" | ":", text)) => Ok(Ok(text.into())),
        Some(("$", "-1")) => Ok(Ok(String::new())),
        Some(("$", _)) => line(stream).map(Ok),
        _ => Err(ErrorKind::InvalidData.into()),
    }
}

fn line(stream: &mut Stream) -> io::Result<String> {
    let mut line = Vec::new();
    stream.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    let text = line.strip_suffix(b"\r\n").ok_or(ErrorKind::UnexpectedEof)?;
    Ok(String::from_utf8_lossy(text).into())
}
