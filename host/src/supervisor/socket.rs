//! Each running pipeline's Unix socket. A connection carries one operation and its answer, as JSON.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind::*};
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use penstock_core::text::hide_secrets;
use penstock_core::{Error, code};
use penstock_store::{Journal, Lock, Store};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, LiveStatus, Operation, Status};

/// The shortest limit on a socket's path among the systems we run on.
const MAX_SOCKET_PATH: usize = 103;

/// `status` waits for nothing but the database, so a process that takes this long is suspended.
const STATUS_TIME: Duration = Duration::from_secs(30);

/// Accepting fails when descriptors run out, and trying again at once would spin.
pub(crate) const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// An operation that the supervisor has to carry out.
pub(super) struct Request {
    pub operation: Operation,
    reply: oneshot::Sender<Result<Answer, Error>>,
}

impl Request {
    /// Says whether the answer gives the pipeline something new to do.
    pub fn respond(self, answer: Result<Answer, Error>) -> bool {
        use Answer::{Command, Reset, Seek, Skip};
        let has_moved = matches!(answer, Ok(Seek(_) | Skip(_) | Reset | Command(_)));
        let _ = self.reply.send(answer);
        has_moved
    }
}

/// Stops listening and removes its file when it is dropped.
pub(super) struct ControlSocket {
    path: PathBuf,
    pub requests: mpsc::Receiver<Request>,
    _task: AbortOnDropHandle<()>,
}

/// An error's code and message.
type Reply = Result<Answer, (String, String)>;

impl ControlSocket {
    /// The caller holds the pipeline's lock, so any socket that is there is a dead process's.
    pub fn bind(store: Store, status: LiveStatus) -> Result<Self, Error> {
        let path = socket_path(store.folder(), status.stats.pipeline());
        let listener = bind_privately(&path).map_err(|error| {
            let why = format!("cannot listen on {}: {error}", path.display());
            Error::transient(code::STATE_UNAVAILABLE, why)
        })?;
        let (sender, requests) = mpsc::channel(1);
        let task = tokio::spawn(async move {
            loop {
                let Ok((stream, _)) = listener.accept().await else {
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                };
                let (store, status, sender) = (store.clone(), status.clone(), sender.clone());
                tokio::spawn(serve_connection(stream, store, status, sender));
            }
        });
        Ok(Self {
            path,
            requests,
            _task: AbortOnDropHandle::new(task),
        })
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Whether a process listens for the pipeline, be it stuck or not.
pub(super) async fn is_held(state: &Path, pipeline: &str) -> bool {
    connect(&socket_path(state, pipeline)).await.is_ok()
}

async fn connect(path: &Path) -> io::Result<UnixStream> {
    let (_folder, short) = shortened(path)?;
    UnixStream::connect(short).await
}

/// Has the process that runs a pipeline carry out an operation. `None` if there is no such process.
pub(super) async fn ask(
    state: &Path,
    pipeline: &str,
    operation: &Operation,
) -> Result<Option<Answer>, Error> {
    let path = socket_path(state, pipeline);
    let exchange = async {
        let mut stream = connect(&path).await?;
        stream.write_all(&serde_json::to_vec(operation)?).await?;
        stream.shutdown().await?;
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply).await?;
        Ok::<Reply, io::Error>(serde_json::from_slice(&reply)?)
    };
    let is_status = matches!(operation, Operation::Status);
    let outcome = match is_status {
        true => (timeout(STATUS_TIME, exchange).await).unwrap_or_else(|late| Err(late.into())),
        false => exchange.await,
    };
    match outcome {
        Ok(Ok(answer)) => Ok(Some(answer)),
        Ok(Err((code, message))) => Err(Error::fatal(code, message)),
        Err(error) => match error.kind() {
            NotFound | ConnectionRefused => Ok(None),
            // It ended just then, and the database says how. Other operations may be half done.
            UnexpectedEof | ConnectionReset | BrokenPipe | NotConnected if is_status => Ok(None),
            _ => {
                let path = path.display();
                let why = format!("the pipeline's process gave no answer on {path}: {error}");
                Err(Error::transient(code::UNAVAILABLE, why))
            }
        },
    }
}

async fn serve_connection(
    mut stream: UnixStream,
    store: Store,
    live: LiveStatus,
    requests: mpsc::Sender<Request>,
) -> io::Result<()> {
    let mut request = Vec::new();
    stream.read_to_end(&mut request).await?;
    let answer = match serde_json::from_slice(&request) {
        // Answered here, so that it works however stuck the pipeline is.
        Ok(Operation::Status) => {
            let pipeline = live.stats.pipeline();
            store.ledger(pipeline).await.map(|ledger| {
                let mut status = Status::new(pipeline, ledger.unwrap_or_default(), live.report());
                status.pid = Some(std::process::id());
                Answer::Status(Box::new(status))
            })
        }
        Ok(operation) => {
            let (reply, answer) = oneshot::channel();
            let _ = requests.send(Request { operation, reply }).await;
            let ended = Error::transient(code::CLOSED, "the pipeline ended first; try again");
            answer.await.unwrap_or(Err(ended))
        }
        Err(error) => {
            let why = format!("the running process is another version of Penstock: {error}");
            Err(Error::fatal(code::UNSUPPORTED, why))
        }
    };
    let reply: Reply = answer.map_err(|error| (error.code, hide_secrets(&error.message).into()));
    stream.write_all(&serde_json::to_vec(&reply)?).await
}

fn socket_path(state: &Path, pipeline: &str) -> PathBuf {
    Lock::path(state, &Journal::describe(pipeline), "sock")
}

/// Binds in a private folder and then moves the socket, so that it is never open to others.
fn bind_privately(path: &Path) -> io::Result<UnixListener> {
    let private = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in(path.parent().unwrap_or(path))?;
    let draft = private.path().join("s");
    let (_folder, short) = shortened(&draft)?;
    let listener = UnixListener::bind(short)?;
    fs::set_permissions(&draft, Permissions::from_mode(0o600))?;
    fs::rename(draft, path)?;
    Ok(listener)
}

/// A path too long for a socket is reached through an open descriptor of its folder.
fn shortened(path: &Path) -> io::Result<(Option<File>, PathBuf)> {
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) if path.as_os_str().len() > MAX_SOCKET_PATH => {
            let folder = File::open(folder)?;
            let short = Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name);
            Ok((Some(folder), short))
        }
        _ => Ok((None, path.to_owned())),
    }
}
