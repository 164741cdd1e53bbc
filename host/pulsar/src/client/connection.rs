//! One connection to one broker. It never reconnects: once it fails, all that uses it is told.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use penstock_core::Error;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::errors::{refusal, unavailable, unexpected};
use crate::protocol::frame::{self, Body};
use crate::protocol::proto::{self, BaseCommand, CommandMessage};

/// Brokers allow 5 MiB unless told otherwise. A server of another kind claims more than this.
const MAX_FRAME_BYTES: usize = 256 << 20;

/// A broker answers each ping, so silence for this long and the timeout means that it is gone.
pub const PING: Duration = Duration::from_secs(5);

/// The first with receipts for acknowledgements.
const PROTOCOL_VERSION: i32 = 17;

/// For a broker that does not give its limit.
const DEFAULT_MAX_MESSAGE_BYTES: i32 = 5 << 20;

/// A command of this type, with its one field.
macro_rules! command {
    ($type:ident, $field:ident: $value:expr) => {
        $crate::protocol::proto::BaseCommand {
            r#type: $crate::protocol::proto::CommandType::$type.into(),
            $field: Some($value),
            ..Default::default()
        }
    };
}
pub(crate) use command;

/// It closes when it is dropped.
pub struct Connection {
    shared: Arc<Shared>,
    next_id: AtomicU64,
    pub timeout: Duration,
    pub max_message_bytes: usize,
}

struct Shared {
    peer: String,
    outbox: mpsc::UnboundedSender<Bytes>,
    state: Mutex<State>,
    failed: CancellationToken,
}

#[derive(Default)]
struct State {
    failure: Option<Error>,
    waiting: HashMap<Key, oneshot::Sender<Result<BaseCommand, Error>>>,
    /// Consumers and producers, by their ids.
    users: HashMap<u64, User>,
}

/// What an answer is known by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Key {
    Request(u64),
    Send { producer: u64, sequence: u64 },
}

struct User {
    gone: CancellationToken,
    inbox: Option<Inbox>,
}

/// Where a consumer's messages go. Its permits bound them.
pub struct Inbox {
    pub entries: mpsc::UnboundedSender<(CommandMessage, Body)>,
    /// Whether this consumer of a Failover subscription has the partition, once it has been told.
    pub active: Arc<Mutex<Option<bool>>>,
    pub arrived: Arc<Notify>,
}

/// A consumer's or a producer's part in a connection.
pub struct Handle {
    pub connection: Arc<Connection>,
    pub id: u64,
    gone: CancellationToken,
}

impl Connection {
    /// `peer` names the other end in errors.
    pub async fn open(
        stream: impl AsyncRead + AsyncWrite + Send + 'static,
        peer: String,
        hello: proto::CommandConnect,
        timeout: Duration,
    ) -> Result<Self, Error> {
        let (reader, mut writer) = tokio::io::split(stream);
        let mut reader = BufReader::with_capacity(64 << 10, reader);
        let hello = proto::CommandConnect {
            client_version: concat!("Penstock-v", env!("CARGO_PKG_VERSION")).into(),
            protocol_version: Some(PROTOCOL_VERSION),
            ..hello
        };
        let greeted = async {
            let hello = frame::encode(command!(Connect, connect: hello), None);
            writer.write_all(&hello).await?;
            writer.flush().await?;
            read_frame(&mut reader).await
        };
        let (answer, _) = greeted.await.map_err(|error| {
            unavailable(format!(
                "{peer} did not greet us ({}); check the port, and whether it needs TLS",
                describe(&error)
            ))
        })?;
        if let Some(error) = answer.error {
            return Err(refusal(Some(error.error), &error.message));
        }
        let limit = answer.connected.ok_or_else(unexpected)?.max_message_size;
        let limit = limit.filter(|&limit| limit > 0);

        let (outbox, frames) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            peer,
            outbox,
            state: Mutex::default(),
            failed: CancellationToken::new(),
        });
        tokio::spawn(shared.clone().run(reader, writer, frames, timeout));
        Ok(Self {
            shared,
            next_id: AtomicU64::new(0),
            timeout,
            max_message_bytes: limit.unwrap_or(DEFAULT_MAX_MESSAGE_BYTES) as usize,
        })
    }

    pub fn has_failed(&self) -> bool {
        self.shared.failed.is_cancelled()
    }

    pub fn new_id(&self) -> u64 {
        self.next_id.fetch_add(1, Relaxed)
    }

    pub fn tell(&self, command: BaseCommand) {
        self.shared.tell(command);
    }

    /// `question` is given the id of the request.
    pub async fn ask(
        &self,
        question: impl FnOnce(u64) -> BaseCommand,
    ) -> Result<BaseCommand, Error> {
        let id = self.new_id();
        let frame = frame::encode(question(id), None);
        self.exchange(Key::Request(id), frame).await
    }

    /// Sends at once, so frames leave in the order of the calls.
    pub fn exchange(
        &self,
        key: Key,
        frame: Bytes,
    ) -> impl Future<Output = Result<BaseCommand, Error>> {
        let (reply, answer) = oneshot::channel();
        let mut state = self.shared.state.lock();
        if state.failure.is_none() {
            state.waiting.insert(key, reply);
            let _ = self.shared.outbox.send(frame);
        }
        drop(state);
        async move {
            match tokio::time::timeout(self.timeout, answer).await {
                Ok(Ok(answer)) => return answer,
                Ok(Err(_)) => {}
                // The request may yet take effect, and only closing undoes that.
                Err(_) => self.shared.fail(&silence(self.timeout)),
            }
            Err(self.shared.failure())
        }
    }

    pub fn handle(self: &Arc<Self>, inbox: Option<Inbox>) -> Handle {
        let (id, gone) = (self.new_id(), self.shared.failed.child_token());
        let user = User {
            gone: gone.clone(),
            inbox,
        };
        self.shared.state.lock().users.insert(id, user);
        Handle {
            connection: self.clone(),
            id,
            gone,
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.shared.failed.cancel();
    }
}

impl Handle {
    /// The broker has closed it, or the connection has failed.
    pub fn is_gone(&self) -> bool {
        self.gone.is_cancelled()
    }

    /// Why the connection has failed, if it has.
    pub fn failure(&self) -> Option<Error> {
        self.connection.shared.state.lock().failure.clone()
    }

    /// A broker does not answer for a consumer or producer that it has closed.
    pub async fn unless_gone<T>(
        &self,
        answer: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            answer = answer => answer,
            () = self.gone.cancelled() => Err(self.connection.shared.failure()),
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        let mut state = self.connection.shared.state.lock();
        state.users.remove(&self.id);
        state.waiting.retain(|_, reply| !reply.is_closed());
    }
}

impl Shared {
    async fn run(
        self: Arc<Self>,
        mut reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
        mut frames: mpsc::UnboundedReceiver<Bytes>,
        timeout: Duration,
    ) {
        let reading = async {
            loop {
                match tokio::time::timeout(PING + timeout, read_frame(&mut reader)).await {
                    Ok(Ok((command, body))) => self.receive(command, body),
                    Ok(Err(error)) => return describe(&error),
                    Err(_) => return silence(timeout),
                }
            }
        };
        let writing = async {
            let mut writer = BufWriter::new(writer);
            while let Some(frame) = frames.recv().await {
                writer.write_all(&frame).await?;
                if frames.is_empty() {
                    writer.flush().await?;
                }
            }
            io::Result::Ok(())
        };
        let pinging = async {
            loop {
                tokio::time::sleep(PING).await;
                self.tell(command!(Ping, ping: ()));
            }
        };
        tokio::select! {
            why = reading => self.fail(&why),
            Err(error) = writing => self.fail(&describe(&error)),
            () = pinging => {}
            () = self.failed.cancelled() => {}
        }
    }

    fn receive(&self, command: BaseCommand, body: Option<Body>) {
        let mut state = self.state.lock();
        let inbox = |id| state.users.get(&id).and_then(|user| user.inbox.as_ref());
        if let Some((key, refusal)) = answered(&command) {
            if let Some(reply) = state.waiting.remove(&key) {
                let _ = reply.send(refusal.map_or(Ok(command), Err));
            }
        } else if let Some((message, body)) = command.message.zip(body) {
            if let Some(inbox) = inbox(message.consumer_id) {
                let _ = inbox.entries.send((message, body));
                inbox.arrived.notify_one();
            }
        } else if let Some(change) = command.active_consumer_change {
            if let Some(inbox) = inbox(change.consumer_id) {
                let was_active = inbox.active.lock().replace(change.is_active());
                // Its permits cannot be taken back, and it must hold none at its next takeover.
                if was_active == Some(true) && !change.is_active() {
                    state.users[&change.consumer_id].gone.cancel();
                }
                inbox.arrived.notify_one();
            }
        } else if command.ping.is_some() {
            self.tell(command!(Pong, pong: ()));
        } else {
            let closed = (command.close_consumer.map(|close| close.consumer_id))
                .or(command.close_producer.map(|close| close.producer_id));
            if let Some(user) = closed.and_then(|id| state.users.get(&id)) {
                user.gone.cancel();
            }
        }
    }

    fn tell(&self, command: BaseCommand) {
        let _ = self.outbox.send(frame::encode(command, None));
    }

    fn fail(&self, why: &str) {
        let mut state = self.state.lock();
        let error = unavailable(format!("the connection to {} is lost: {why}", self.peer));
        state.failure.get_or_insert(error);
        state.waiting.clear();
        self.failed.cancel();
    }

    fn failure(&self) -> Error {
        let failure = self.state.lock().failure.clone();
        failure.unwrap_or_else(|| unavailable(format!("{} has let go of the topic", self.peer)))
    }
}

async fn read_frame(
    stream: &mut (impl AsyncRead + Unpin),
) -> io::Result<(BaseCommand, Option<Body>)> {
    let foreign = || io::Error::other("it does not speak Pulsar's protocol");
    let size = stream.read_u32().await? as usize;
    if size > MAX_FRAME_BYTES {
        return Err(foreign());
    }
    let mut frame = vec![0; size];
    stream.read_exact(&mut frame).await?;
    frame::decode(&frame).ok_or_else(foreign)
}

/// What a command answers, and the error in it.
fn answered(command: &BaseCommand) -> Option<(Key, Option<Error>)> {
    let send = |producer, sequence| Key::Send { producer, sequence };
    let (request, refused) = if let Some(it) = &command.send_receipt {
        return Some((send(it.producer_id, it.sequence_id), None));
    } else if let Some(it) = &command.send_error {
        let refused = refusal(Some(it.error), &it.message);
        return Some((send(it.producer_id, it.sequence_id), Some(refused)));
    } else if let Some(it) = &command.error {
        (it.request_id, Some((Some(it.error), it.message.as_str())))
    } else if let Some(it) = &command.ack_response {
        (it.request_id?, it.error.map(|_| (it.error, it.message())))
    } else if let Some(it) = &command.lookup_topic_response {
        let failed = it.response() == proto::LookupType::Failed;
        (it.request_id, failed.then(|| (it.error, it.message())))
    } else if let Some(it) = &command.partition_metadata_response {
        let failed = it.response() == proto::PartitionsOutcome::Failed;
        (it.request_id, failed.then(|| (it.error, it.message())))
    } else if let Some(it) = &command.get_schema_response {
        let refused = it.error_code.map(|_| (it.error_code, it.error_message()));
        (it.request_id, refused)
    } else if let Some(it) = &command.get_or_create_schema_response {
        let refused = it.error_code.map(|_| (it.error_code, it.error_message()));
        (it.request_id, refused)
    } else if let Some(it) = &command.producer_success {
        (it.request_id, None)
    } else if let Some(it) = &command.get_last_message_id_response {
        (it.request_id, None)
    } else {
        (command.success.as_ref()?.request_id, None)
    };
    let refused = refused.map(|(number, text)| refusal(number, text));
    Some((Key::Request(request), refused))
}

pub fn silence(timeout: Duration) -> String {
    format!("no answer came in {}", humantime::format_duration(timeout))
}

fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "the other side closed it".into(),
        _ => error.to_string(),
    }
}
