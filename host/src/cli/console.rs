//! How a command talks to the person who runs it: messages, signals and the exit status.

use std::io::{self, Write};

use penstock_core::text::printable;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// How a command that ran to its end went. It has said why.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    Done = 0,
    Failed = 1,
    BadUsage = 2,
}

impl Exit {
    pub fn failed_if(failed: bool) -> Self {
        if failed { Self::Failed } else { Self::Done }
    }
}

/// Tells the person something, in one line that is made safe for a terminal.
pub(super) fn say(line: impl AsRef<str>) {
    say_lines(printable(line.as_ref()));
}

/// Likewise, for text that is safe already.
pub(super) fn say_lines(text: String) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Cancelled by the first SIGINT or SIGTERM. The second ends the process, which loses nothing.
pub(super) fn stop_signal() -> io::Result<CancellationToken> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stop = CancellationToken::new();
    let token = stop.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if token.is_cancelled() {
                std::process::exit(Exit::Failed as i32);
            }
            tracing::info!("stopping after a commit; a second signal stops at once");
            token.cancel();
        }
    });
    Ok(stop)
}
