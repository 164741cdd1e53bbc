//! The `webhook-source` plugin: receives records by HTTP, and answers 200 once they are committed.

mod content;
mod guard;
mod settings;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use penstock_sdk::http::{Call, Limits, Reply, Server, Ticket};
use penstock_sdk::{
    Context, Error, Progress, PushSource, Queue, Record, Result, Resume, Size, SourceBase, Topic,
};

use guard::Guard;
use settings::Settings;

const TOPIC: &str = "webhook";

/// The longest turn. Stops, swaps and acknowledgements come only between turns.
const TURN: Duration = Duration::from_millis(100);

/// How often to look for new requests while a commit is awaited: less often as it drags on.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

/// A few copies of a body this long fit the default memory limit.
const MAX_REQUEST_BYTES: Size = Size(32 << 20);

/// Each line of a request gets all its headers. This bounds those copies.
const MAX_HEADER_COPY_BYTES: usize = 16 << 20;

struct Webhook {
    settings: Settings,
    guard: Guard,
    server: Server,
    /// The time of opening in nanoseconds, and then a count, so that no id comes twice across restarts.
    last_id: u128,
    /// The oldest first.
    uncommitted: VecDeque<Uncommitted>,
}

struct Uncommitted {
    last_id: u128,
    since: Instant,
    /// `None` once it has been told to wait no longer.
    caller: Option<Ticket>,
}

impl SourceBase for Webhook {
    type Settings = Settings;

    fn open(mut settings: Settings, context: &Context, _: Resume) -> Result<Self> {
        let address = check(&settings)?;
        let guard = Guard::new(&settings, address)?;
        if let Some(name) = &mut settings.key_header {
            name.make_ascii_lowercase();
            if guard.is_credential(name) {
                let why = "that header holds a credential, which no record may have";
                return Err(Error::invalid_setting("key_header", why));
            }
        }
        let limits = Limits {
            body_bytes: settings.max_request_bytes.as_usize(),
            timeout: settings.timeout.0,
        };
        Ok(Self {
            server: Server::open(address, limits, context)?,
            settings,
            guard,
            last_id: unix_time().as_nanos() << 64,
            uncommitted: VecDeque::new(),
        })
    }

    fn owns(&self, topic: &str) -> bool {
        topic == TOPIC
    }

    fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
        number(id).is_some()
    }

    fn topics(&mut self) -> Result<Vec<Topic>> {
        Ok(vec![Topic::new(TOPIC)])
    }

    fn acknowledge_cumulative(&mut self, _: &str, id: &[u8]) -> Result<()> {
        let (committed, reply) = (number(id), Reply::new(200, ""));
        while let Some(request) =
            (self.uncommitted).pop_front_if(|it| Some(it.last_id) <= committed)
        {
            if let Some(caller) = request.caller {
                self.server.reply(caller, &reply);
            }
        }
        Ok(())
    }

    fn display_id(id: &[u8]) -> String {
        number(id).map_or("an unknown id".into(), |id| {
            format!("record {} of run {}", id as u64, (id >> 64) / 1_000_000)
        })
    }
}

impl PushSource for Webhook {
    fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
        self.release_overdue();
        // A turn begins with no room only once the queue has been full for most of a second.
        let is_held_up = !queue.has_room();
        let is_busy = is_held_up || self.lag() >= self.settings.max_lag.0;
        let started = Instant::now();
        while is_busy || queue.has_room() {
            let Some(left) = TURN.checked_sub(started.elapsed()) else {
                break;
            };
            // Waiting would delay an acknowledgement. Held up, the next turn is a long way off.
            let may_wait = is_held_up || self.uncommitted.is_empty();
            let wait = if may_wait { left } else { Duration::ZERO };
            let admit = |call: &Call| admit(call, &self.settings, &self.guard);
            let Some((caller, call)) = self.server.receive(wait, admit) else {
                break;
            };
            if let Err(reply) = self.take(caller, &call, is_busy, queue) {
                self.server.reply(caller, &reply);
            }
        }
        // Always idle, since that has the host commit at once.
        Ok(Progress::Idle(match self.uncommitted.is_empty() {
            true => Duration::ZERO,
            false => (self.lag() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        }))
    }
}

impl Webhook {
    /// Queues the records of a call, or gives the answer that it gets at once.
    fn take(
        &mut self,
        caller: Ticket,
        call: &Call,
        is_busy: bool,
        queue: &mut Queue,
    ) -> Result<(), Reply> {
        let now = unix_time();
        self.guard.verify(call, now)?;
        if is_busy {
            return Err(Reply::later(
                429,
                "the pipeline is behind; send this again later",
            ));
        }
        let headers = content::headers(call, &self.guard);
        let values = match self.settings.raw {
            true => vec![call.body[..].into()],
            false => content::values(call),
        };
        let sizes = headers
            .iter()
            .map(|(name, value)| name.len() + value.map_or(0, <[u8]>::len));
        if sizes.sum::<usize>().saturating_mul(values.len()) > MAX_HEADER_COPY_BYTES {
            return Err(Reply::new(
                413,
                "the body has too many lines; send fewer at a time",
            ));
        }
        if values.is_empty() {
            return Err(Reply::new(200, "the body has no lines"));
        }
        let key = self
            .settings
            .key_header
            .as_ref()
            .and_then(|it| call.header(it));
        // A caller sends all of it again, so none may be committed without the rest.
        let is_transaction = values.len() > 1;
        if is_transaction {
            queue.begin_transaction();
        }
        for value in &values {
            self.last_id += 1;
            let id = self.last_id.to_be_bytes();
            let record = Record::new(TOPIC, &id, value).with_key(key.map(str::as_bytes));
            let time = now.as_millis().try_into().ok();
            queue.consume(record.with_headers(&headers).with_timestamp(time));
        }
        if is_transaction {
            queue.end_transaction();
        }
        self.uncommitted.push_back(Uncommitted {
            last_id: self.last_id,
            since: Instant::now(),
            caller: Some(caller),
        });
        Ok(())
    }

    fn lag(&self) -> Duration {
        (self.uncommitted.front()).map_or(Duration::ZERO, |oldest| oldest.since.elapsed())
    }

    fn release_overdue(&mut self) {
        let Settings {
            max_lag,
            commit_timeout,
            ..
        } = self.settings;
        // Those who wait must leave places in which others can be told 429.
        let patience = match self.server.is_crowded() {
            true => commit_timeout.min(max_lag),
            false => commit_timeout,
        };
        let overdue =
            (self.uncommitted.iter_mut()).take_while(|it| it.since.elapsed() >= patience.0);
        for caller in overdue.filter_map(|it| it.caller.take()) {
            let reply = Reply::later(503, "the record is not committed yet; send it again");
            self.server.reply(caller, &reply);
        }
    }
}

fn admit(call: &Call, settings: &Settings, guard: &Guard) -> Result<(), Reply> {
    guard.admit(call)?;
    let is_plain = |coding: &str| coding.eq_ignore_ascii_case("identity");
    if settings
        .path
        .as_ref()
        .is_some_and(|path| *path != call.path)
    {
        Err(Reply::new(404, "nothing is served at this path"))
    } else if !matches!(&*call.method, "POST" | "PUT") {
        Err(Reply::new(405, "send a POST or a PUT").with_header("Allow", "POST, PUT"))
    } else if !call.header("content-encoding").is_none_or(is_plain) {
        Err(Reply::new(415, "send the body without compression"))
    } else if let Some(name) = (settings.key_header.as_ref()).filter(|it| call.header(it).is_none())
    {
        Err(Reply::new(400, &format!("the header {name} is missing")))
    } else {
        Ok(())
    }
}

/// Gives the address.
fn check(settings: &Settings) -> Result<SocketAddr> {
    let refuse = |setting, why: &str| Err(Error::invalid_setting(setting, why));
    let times = [
        ("timeout", settings.timeout),
        ("max_lag", settings.max_lag),
        ("commit_timeout", settings.commit_timeout),
    ];
    if let Some((setting, _)) = times.into_iter().find(|(_, time)| time.0.is_zero()) {
        return refuse(setting, "it must be more than zero");
    }
    if !(Size(1)..=MAX_REQUEST_BYTES).contains(&settings.max_request_bytes) {
        return refuse(
            "max_request_bytes",
            &format!("it must be from 1 to {MAX_REQUEST_BYTES}"),
        );
    }
    if (settings.path.as_ref()).is_some_and(|it| !it.starts_with('/') || it.contains(['?', ' '])) {
        return refuse("path", "it must start with `/`, and have no query or space");
    }
    match settings.address.parse::<SocketAddr>() {
        Ok(address) if address.port() != 0 => Ok(address),
        _ => refuse(
            "address",
            "give an IP address and a port, such as \"127.0.0.1:8080\" or \"[::1]:8080\"",
        ),
    }
}

fn number(id: &[u8]) -> Option<u128> {
    id.try_into().ok().map(u128::from_be_bytes)
}

fn unix_time() -> Duration {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap_or_default()
}

penstock_sdk::export_push_source!(Webhook);
