//! Each running pipeline's Unix socket. A connection carries one operation and its answer, as JSON.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use penstock_core::{Error, code};
use penstock_store::{Journal, Lock, Store};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::runtime::{Answer, Board, Operation, Status};

/// The shortest limit on a socket's path among the systems we run on.
const MAX_SOCKET_PATH: usize = 103;

/// `status` waits for nothing but the database, so a process that takes this long is suspended.
const STATUS_TIME: Duration = Duration::from_secs(30);

/// An operation that the supervisor has to carry out.
pub(crate) struct Request {
    pub operation: Operation,
    pub reply: oneshot::Sender<Result<Answer, Error>>,
}

/// Stops listening and removes its file when it is dropped.
pub(crate) struct ControlSocket {
    path: PathBuf,
    _task: AbortOnDropHandle<()>,
}

/// An error's code and message.
type Reply = Result<Answer, (String, String)>;

impl ControlSocket {
    /// The caller holds the pipeline's lock, so any socket that is there is a dead process's.
    pub fn bind(store: Store, board: Board) -> Result<(Self, mpsc::Receiver<Request>), Error> {
        let path = socket_path(store.folder(), board.monitor.pipeline());
        let listener = bind_privately(&path).map_err(|error| {
            Error::transient(
                code::STATE_UNAVAILABLE,
                format!("cannot listen on {}: {error}", path.display()),
            )
        })?;
        let (requests, inbox) = mpsc::channel(1);
        let task = tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((stream, _)) => drop(tokio::spawn(converse(
                        stream,
                        store.clone(),
                        board.clone(),
                        requests.clone(),
                    ))),
                    Err(_) => tokio::time::sleep(super::http::ACCEPT_PAUSE).await,
                }
            }
        });
        Ok((
            Self {
                path,
                _task: AbortOnDropHandle::new(task),
            },
            inbox,
        ))
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

/// Has the process that runs a pipeline carry out an operation. `None` if there is no such process.
pub(crate) async fn ask(
    state: &Path,
    pipeline: &str,
    operation: &Operation,
) -> Result<Option<Answer>, Error> {
    let path = socket_path(state, pipeline);
    let exchange = async {
        let (_folder, short) = shortened(&path)?;
        let mut stream = UnixStream::connect(short).await?;
        stream.write_all(&serde_json::to_vec(operation)?).await?;
        stream.shutdown().await?;
        let mut reply = Vec::new();
        stream.read_to_end(&mut reply).await?;
        Ok::<Reply, io::Error>(serde_json::from_slice(&reply)?)
    };
    let is_status = matches!(operation, Operation::Status);
    let limit = if is_status {
        STATUS_TIME
    } else {
        Duration::MAX
    };
    let outcome = tokio::time::timeout(limit, exchange).await;
    match outcome.unwrap_or_else(|late| Err(late.into())) {
        Ok(reply) => reply
            .map(Some)
            .map_err(|(code, message)| Error::fatal(code, message)),
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused
            ) =>
        {
            Ok(None)
        }
        // It ended just then, and the database says how. Other operations may be half done.
        Err(error)
            if is_status
                && matches!(
                    error.kind(),
                    io::ErrorKind::UnexpectedEof
                        | io::ErrorKind::ConnectionReset
                        | io::ErrorKind::BrokenPipe
                        | io::ErrorKind::NotConnected
                ) =>
        {
            Ok(None)
        }
        Err(error) => Err(Error::transient(
            code::UNAVAILABLE,
            format!(
                "the pipeline's process gave no answer on {}: {error}",
                path.display()
            ),
        )),
    }
}

async fn converse(
    mut stream: UnixStream,
    store: Store,
    board: Board,
    requests: mpsc::Sender<Request>,
) -> io::Result<()> {
    let mut request = Vec::new();
    stream.read_to_end(&mut request).await?;
    let answer = match serde_json::from_slice(&request) {
        // Answered here, so that it works however stuck the pipeline is.
        Ok(Operation::Status) => {
            let status = Status::new(
                &store,
                board.monitor.pipeline(),
                Some(std::process::id()),
                board.report(),
            )
            .await;
            status.map(|status| Answer::Status(Box::new(status)))
        }
        Ok(operation) => {
            let (reply, answer) = oneshot::channel();
            let _ = requests.send(Request { operation, reply }).await;
            answer.await.unwrap_or_else(|_| {
                Err(Error::transient(
                    code::CLOSED,
                    "the pipeline ended first; try again",
                ))
            })
        }
        Err(error) => Err(Error::fatal(
            code::UNSUPPORTED,
            format!("the running process is another version of Penstock: {error}"),
        )),
    };
    let reply: Reply = answer.map_err(|error| {
        (
            error.code,
            penstock_core::text::hide_secrets(&error.message).into_owned(),
        )
    });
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
            let short = Path::new("/proc/self/fd")
                .join(folder.as_raw_fd().to_string())
                .join(name);
            Ok((Some(folder), short))
        }
        _ => Ok((None, path.to_owned())),
    }
}
