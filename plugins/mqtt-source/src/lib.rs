//! The `mqtt-source` plugin: subscribes at QoS 1, in a session that outlives the connection.
//!
//! The broker keeps each message until it is acknowledged, which is after its commit. So the source has
//! no position, and a kill loses nothing.

mod broker;
mod history;
mod packets;
mod settings;

use std::collections::VecDeque;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use penstock_sdk::{
    Command, Context, Error, Progress, Purpose, PushSource, Queue, Record, Result, Resume, Size,
    SourceBase, Topic, code,
};

use broker::Broker;
use history::History;
use packets::{Login, Message, Packet};
use settings::Settings;

/// A session is acknowledged in one order, and MQTT's own topics may be millions.
const TOPIC: &str = "mqtt";

/// In the state: the filters that the session has, a line each.
const FILTERS: &str = "filters";

/// In the state: see [`Id`].
const LAP: &str = "lap";

/// The longest turn, and so the longest wait on the socket.
const TURN: Duration = Duration::from_millis(50);

/// How soon to look again while a commit is awaited, which a wait on the socket would hold up.
const POLL: Duration = Duration::from_millis(10);

/// How much of a payload that is too large is kept, to know it by.
const SAMPLE_BYTES: usize = 1024;

/// A message that is delivered again keeps its packet id, and so the id by which `skip` knows it.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Id {
    /// How often the packet ids have begun again.
    lap: u64,
    packet: u16,
    /// Counts the messages at QoS 0 since that packet, which have no ids.
    unnumbered: u64,
}

impl Id {
    fn bytes(self) -> Vec<u8> {
        let (lap, unnumbered) = (self.lap.to_be_bytes(), self.unnumbered.to_be_bytes());
        [&lap[..], &self.packet.to_be_bytes(), &unnumbered].concat()
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let (lap, rest) = bytes.split_first_chunk()?;
        let (packet, unnumbered) = rest.split_first_chunk()?;
        Some(Self {
            lap: u64::from_be_bytes(*lap),
            packet: u16::from_be_bytes(*packet),
            unnumbered: u64::from_be_bytes(unnumbered.try_into().ok()?),
        })
    }
}

struct MqttSource {
    settings: Settings,
    /// None if nothing will be read.
    broker: Option<Broker>,
    history: History,
    last: Id,
    unacknowledged: VecDeque<Id>,
}

impl SourceBase for MqttSource {
    type Settings = Settings;

    const COMMANDS: &'static [Command] = &[Command {
        name: "accept-loss",
        usage: "",
        summary: "Goes on without the messages that the broker has lost",
        destructive: false,
    }];

    fn open(mut settings: Settings, context: &Context, _: Resume) -> Result<Self> {
        let (url, state) = (settings.check()?, context.state());
        let server = settings.connection.server(&url.host, url.port, context)?;
        let lap = state.get(LAP).and_then(|it| it.try_into().ok());
        let mut source = Self {
            settings,
            broker: None,
            history: History::new(&state, false, false),
            last: Id {
                lap: lap.map_or(0, u64::from_be_bytes),
                ..Id::default()
            },
            unacknowledged: VecDeque::new(),
        };
        if context.purpose() == Purpose::Inspect {
            return Ok(source);
        }

        // A check or a trial must not take the session or the messages of a pipeline that is running.
        let is_persistent = !matches!(context.purpose(), Purpose::Check | Purpose::Trial);
        let settings = &source.settings;
        let own_id = format!("penstock-{}", context.instance);
        let client_id = settings.client_id.clone().unwrap_or(own_id);
        let login = Login {
            client_id: &(client_id + if is_persistent { "" } else { "-try" }),
            user: url.user.as_deref(),
            password: url.password.as_deref(),
            keep_alive: settings.keep_alive.0.as_secs() as u16,
            is_persistent,
        };
        let mut broker = Broker::connect(server, settings, &login)?;
        let filters = settings.topics.iter().map(|filter| match is_persistent {
            true => filter,
            false => unshared(filter),
        });
        let filters = Vec::from_iter(filters);
        let saved = state.get(FILTERS).filter(|_| is_persistent);
        let had = String::from_utf8_lossy(saved.as_deref().unwrap_or_default());
        let stale = Vec::from_iter(had.lines().filter(|it| !filters.contains(it)));
        if !stale.is_empty() {
            broker.send(&packets::unsubscribe(settings.version, &stale))?;
        }
        broker.send(&packets::subscribe(
            settings.version,
            &filters,
            settings.retained,
        ))?;
        if context.is_check() {
            await_subscription(&mut broker, &filters)?;
        }
        let detects_drops = settings.detect_drops.unwrap_or(broker.is_like_mosquitto);
        source.history = History::new(
            &state,
            saved.is_some() && !broker.has_session,
            detects_drops,
        );
        source.broker = Some(broker);
        Ok(source)
    }

    fn owns(&self, topic: &str) -> bool {
        topic == TOPIC
    }

    fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
        Id::parse(id).is_some()
    }

    fn topics(&mut self) -> Result<Vec<Topic>> {
        Ok(vec![Topic::new(TOPIC)])
    }

    fn acknowledge_cumulative(&mut self, _: &str, id: &[u8]) -> Result<()> {
        let settled = (self.unacknowledged).partition_point(|it| Some(*it) <= Id::parse(id));
        let ids = self.unacknowledged.drain(..settled);
        let bytes = Vec::from_iter(ids.flat_map(|id| packets::acknowledge(id.packet)));
        (self.broker.as_mut()).map_or(Ok(()), |broker| broker.send(&bytes))
    }

    fn run_command(&mut self, _: &str, _: &[String], queue: &mut Queue) -> Result<String> {
        self.history.accept(queue);
        Ok("the pipeline will go on with what the broker has".into())
    }

    fn display_id(id: &[u8]) -> String {
        match Id::parse(id) {
            Some(Id {
                packet,
                unnumbered: 0,
                ..
            }) => format!("packet {packet}"),
            Some(id) => format!("message {} after packet {}", id.unnumbered, id.packet),
            None => "no message".into(),
        }
    }

    fn close(self) {
        self.broker.into_iter().for_each(Broker::close);
    }
}

impl PushSource for MqttSource {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        let Some(mut broker) = self.broker.take() else {
            return Ok(Progress::Idle(TURN));
        };
        let progress = self.read(&mut broker, queue);
        self.broker = Some(broker);
        progress
    }
}

impl MqttSource {
    fn read(&mut self, broker: &mut Broker, queue: &mut Queue) -> Result<Progress> {
        self.history.report_session(queue);
        broker.keep_alive(queue.has_room())?;
        let started = Instant::now();
        let mut wait = if self.unacknowledged.is_empty() {
            TURN
        } else {
            Duration::ZERO
        };
        while queue.has_room() {
            let packets = broker.receive(std::mem::take(&mut wait))?;
            if packets.is_empty() && !broker.is_within_a_packet() {
                let is_awaiting = !self.unacknowledged.is_empty();
                return Ok(Progress::Idle(if is_awaiting {
                    POLL
                } else {
                    Duration::ZERO
                }));
            }
            if packets.is_empty() {
                wait = POLL;
            }
            let (mut messages, mut outcome) = (Vec::new(), Ok(()));
            for packet in packets {
                match packet {
                    Packet::Message(message) => messages.push(message),
                    Packet::Subscribed(reasons) => {
                        outcome = check_subscription(broker, &self.settings.topics, &reasons);
                        queue.set_state(FILTERS, Some(self.settings.topics.join("\n").as_bytes()));
                    }
                    Packet::Disconnected(reason) => {
                        outcome = Err(broker.refusal("to go on", reason))
                    }
                    Packet::Connected { .. } | Packet::Other => {}
                }
            }
            let now = SystemTime::now().duration_since(UNIX_EPOCH).ok();
            for (index, message) in messages.iter().enumerate() {
                self.history.follow(message, &messages[index + 1..], queue);
                self.add(message, now.map(|it| it.as_millis() as i64), queue);
            }
            outcome?;
            if started.elapsed() >= TURN {
                break;
            }
        }
        Ok(Progress::More)
    }

    fn add(&mut self, message: &Message, timestamp: Option<i64>, queue: &mut Queue) {
        self.last.unnumbered += 1;
        if let Some(packet) = message.packet_id {
            if packet <= self.last.packet {
                self.last.lap += 1;
                queue.set_state(LAP, Some(&self.last.lap.to_be_bytes()));
            }
            (self.last.packet, self.last.unnumbered) = (packet, 0);
            self.unacknowledged.push_back(self.last);
        }
        let id = self.last.bytes();
        let theirs = message.user_properties.iter();
        let theirs = theirs.filter(|(name, _)| !name.starts_with("mqtt."));
        let mut headers = Vec::from_iter(theirs.map(|(name, value)| (&name[..], Some(&value[..]))));
        headers.push(("mqtt.topic", Some(message.topic.as_bytes())));
        if message.is_retained {
            headers.push(("mqtt.retained", Some(b"true")));
        }
        let record = Record::new(TOPIC, &id, &message.payload);
        let record = record.with_headers(&headers).with_timestamp(timestamp);
        let limit = self.settings.max_record_bytes;
        if message.length <= limit.as_usize() && message.length == message.payload.len() {
            return queue.consume(record);
        }
        let size = Size(message.length as u64);
        let why = format!("the message has {size}, and `max_record_bytes` is {limit}");
        let error = Error::bad_record(code::RECORD_TOO_LARGE, why);
        let sample = &message.payload[..message.payload.len().min(SAMPLE_BYTES)];
        let error = error.with_detail("truncated", sample.len() < message.length);
        queue.notify_error(error, Some(record.with_value(Some(sample))));
    }
}

/// Without the `$share/GROUP/` of a shared subscription.
fn unshared(filter: &str) -> &str {
    let shared = filter
        .strip_prefix("$share/")
        .and_then(|it| it.split_once('/'));
    shared.map_or(filter, |(_, filter)| filter)
}

fn await_subscription(broker: &mut Broker, filters: &[&str]) -> Result<()> {
    loop {
        for packet in broker.receive(TURN)? {
            match packet {
                Packet::Subscribed(reasons) => {
                    return check_subscription(broker, filters, &reasons);
                }
                Packet::Disconnected(reason) => return Err(broker.refusal("to go on", reason)),
                _ => {}
            }
        }
    }
}

fn check_subscription(broker: &Broker, filters: &[impl AsRef<str>], reasons: &[u8]) -> Result<()> {
    let Some((filter, &reason)) = filters.iter().zip(reasons).find(|it| *it.1 != 1) else {
        return Ok(());
    };
    let what = format!("the subscription to {:?}", filter.as_ref());
    Err(match reason {
        0 => Error::invalid_config(format!(
            "the broker grants {what} only at QoS 0, at which a stop would lose messages"
        )),
        // It is all that MQTT 3.1.1 can say.
        0x80 => broker.refusal(&what, 0x87),
        _ => broker.refusal(&what, reason),
    })
}

penstock_sdk::export_push_source!(MqttSource);
