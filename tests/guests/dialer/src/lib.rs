//! Each record is a command to a `Stream`, and is replaced by what came of it.

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use penstock_sdk::net::{Stream, Tls, TlsError};
use penstock_sdk::{Context, Output, Record, Result, Transform};

/// Longer than any test waits.
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Settings {
    ca: Option<String>,
}

struct Dialer {
    ca: Option<String>,
    /// Commands are for the last.
    streams: Vec<Stream>,
}

impl Transform for Dialer {
    type Settings = Settings;

    fn open(Settings { ca }: Settings, _: &Context) -> Result<Self> {
        let streams = Vec::new();
        Ok(Self { ca, streams })
    }

    fn apply(&mut self, record: Record<'_>, output: &mut Output<'_>) -> Result<()> {
        let command = String::from_utf8_lossy(record.value().unwrap());
        let words: Vec<_> = command.split(' ').collect();
        let outcome = self
            .obey(&words)
            .unwrap_or_else(|error| match TlsError::of(&error) {
                Some(error) => format!("{:?}", error.kind),
                None => format!("{:?}", error.kind()),
            });
        output.emit(record.with_value(Some(outcome.as_bytes())));
        Ok(())
    }
}

impl Dialer {
    fn obey(&mut self, words: &[&str]) -> io::Result<String> {
        let time = |text: &str| text.parse().map_or(PATIENCE, Duration::from_millis);
        match *words {
            ["connect", host, port] => {
                let stream = Stream::connect(host, port.parse().unwrap(), PATIENCE)?;
                self.streams.push(stream);
            }
            ["close"] => self.streams.clear(),
            ["tls", name] => {
                let tls = self.tls(name);
                self.stream().start_tls(&tls)?;
            }
            ["check", name] => self.tls(name).check()?,
            ["timeout", milliseconds] => {
                self.stream().set_read_timeout(time(milliseconds));
                self.stream().set_write_timeout(time(milliseconds));
            }
            ["wait", milliseconds] => {
                return Ok(self.stream().wait_readable(time(milliseconds))?.to_string());
            }
            ["say", word] => self.stream().write_all(format!("{word}\n").as_bytes())?,
            ["hear"] => {
                let mut line = String::new();
                self.stream().read_line(&mut line)?;
                return Ok(format!("heard {}", line.trim_end()));
            }
            // Reads this many bytes, and only then sends them back.
            ["echo", count] => {
                let mut bytes = vec![0; count.parse().unwrap()];
                self.stream().read_exact(&mut bytes)?;
                self.stream().write_all(&bytes)?;
            }
            ["flood"] => loop {
                self.stream().write_all(&[0; 1 << 16])?;
            },
            _ => panic!("no such command: {words:?}"),
        }
        Ok("ok".to_owned())
    }

    fn stream(&mut self) -> &mut Stream {
        self.streams.last_mut().unwrap()
    }

    fn tls(&self, name: &str) -> Tls {
        match &self.ca {
            Some(ca) => Tls::new(name).with_ca(ca),
            None => Tls::new(name),
        }
    }
}

penstock_sdk::export_transform!(Dialer);
