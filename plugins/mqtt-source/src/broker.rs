//! The connection: logging in, signs of life, and what a refusal means.

use std::time::{Duration, Instant};

use penstock_sdk::connection::{Channel, Server};
use penstock_sdk::{Error, Result, code};

use crate::packets::{self, Login, Packet, Reader};
use crate::settings::Settings;

/// How long a stop waits for the broker to hang up.
const GOODBYE_TIME: Duration = Duration::from_secs(2);

pub struct Broker {
    channel: Channel,
    reader: Reader,
    /// Read, and not yet handed on.
    early: Vec<Packet>,
    ping_interval: Duration,
    pinged_at: Instant,
    /// The channel's own count of silence begins anew with each ping.
    heard_at: Instant,
    pub has_session: bool,
    pub is_like_mosquitto: bool,
}

impl Broker {
    pub fn connect(server: Server, settings: &Settings, login: &Login<'_>) -> Result<Self> {
        let mut broker = Self {
            channel: Channel::connect(server)?,
            reader: Reader::new(settings.version, settings.max_record_bytes.as_usize()),
            early: Vec::new(),
            ping_interval: settings.keep_alive.0 / 3,
            pinged_at: Instant::now(),
            heard_at: Instant::now(),
            has_session: false,
            is_like_mosquitto: false,
        };
        broker.channel.start_tls()?;
        broker.send(&packets::connect(settings.version, login))?;
        let timeout = broker.channel.server().timeout();
        let mut answers = Vec::new();
        while answers.is_empty() {
            answers = broker.receive(timeout)?;
            broker.channel.require_sign_of_life(timeout)?;
        }
        let Packet::Connected {
            has_session,
            reason,
            properties,
        } = answers.remove(0)
        else {
            return Err(broker.refusal("the connection", 0x82));
        };
        if reason != 0 {
            return Err(broker.refusal("the connection", reason));
        }
        for (id, value) in &properties {
            if let (packets::SERVER_KEEP_ALIVE, &[high, low]) = (*id, &value[..]) {
                let seconds = u16::from_be_bytes([high, low]).max(1);
                broker.ping_interval = Duration::from_secs(seconds.into()) / 3;
            }
        }
        // It begins with this limit, and unlike others it does not list what it is able to do.
        let ids = Vec::from_iter(properties.iter().map(|it| it.0));
        broker.is_like_mosquitto = ids.first() == Some(&packets::TOPIC_ALIAS_MAXIMUM)
            && ids.contains(&packets::RECEIVE_MAXIMUM)
            && !ids.iter().any(|id| (0x28..=0x2a).contains(id));
        (broker.has_session, broker.early) = (has_session, answers);
        Ok(broker)
    }

    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        self.channel.send(bytes)
    }

    /// Gives the packets that one read completes. Fails if the broker has stopped answering pings.
    pub fn receive(&mut self, wait: Duration) -> Result<Vec<Packet>> {
        let mut packets = std::mem::take(&mut self.early);
        let is_early = !packets.is_empty();
        let take = |bytes: &[u8]| self.reader.take(bytes, &mut packets).map(|()| bytes.len());
        if is_early || self.channel.receive(wait, take)? {
            self.heard_at = Instant::now();
        }
        let server = self.channel.server();
        if self.heard_at.elapsed() > self.ping_interval + server.timeout() {
            let why = std::io::Error::new(std::io::ErrorKind::TimedOut, "it answers no ping");
            return Err(server.error(why));
        }
        Ok(packets)
    }

    pub fn is_within_a_packet(&self) -> bool {
        self.reader.is_within_a_packet()
    }

    /// While nothing is read, the broker's answers wait unheard behind its messages.
    pub fn keep_alive(&mut self, is_reading: bool) -> Result<()> {
        if !is_reading {
            self.heard_at = Instant::now();
        }
        if self.pinged_at.elapsed() < self.ping_interval {
            return Ok(());
        }
        self.pinged_at = Instant::now();
        self.send(&packets::PING)
    }

    /// `reason` is a code of MQTT 5, or of a CONNACK in 3.1.1.
    pub fn refusal(&self, what: &str, reason: u8) -> Error {
        let server = self.channel.server();
        let says = |why| format!("{server} refused {what} with reason {reason:#04x}: {why}");
        let error = match reason {
            0x01 | 0x84 => Error::invalid_config(says("it lacks this `version` of MQTT")),
            0x02 | 0x85 => Error::invalid_config(says("it does not take the `client_id`")),
            0x04 | 0x05 | 0x86 | 0x87 | 0x8a | 0x8c => Error::fatal(
                code::UNAUTHORIZED,
                says("not authorized; check the user in `url`, `password`, and the user's rights"),
            ),
            0x81 | 0x82 => {
                Error::invalid_config(says("a protocol error; check `url` and `version`"))
            }
            0x8e => Error::fatal(
                code::IN_USE,
                says("another client has the same `client_id`"),
            ),
            0x8f | 0x9e | 0xa2 => Error::invalid_config(says("it does not take such a filter")),
            _ => Error::transient(code::UNAVAILABLE, says("it cannot serve now")),
        };
        error.with_detail("mqtt.reason", reason)
    }

    /// To hang up on unread messages would reset the connection, and the last acknowledgements with it.
    pub fn close(mut self) {
        let (started, mut outcome) = (Instant::now(), self.send(&packets::DISCONNECT));
        while outcome.is_ok() && started.elapsed() < GOODBYE_TIME {
            outcome = (self.channel.receive(GOODBYE_TIME, |bytes| Ok(bytes.len()))).map(drop);
        }
    }
}
