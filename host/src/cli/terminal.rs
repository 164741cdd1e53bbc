//! How a command talks to the person who runs it: messages, signals and the exit status.

use std::io::{self, IsTerminal, Write};

use anyhow::ensure;
use penstock_core::text::printable;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config::ConfigError;

/// How a command that ran to its end went. It has said why.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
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

/// Asks whether to do `what`, and fails unless the answer is yes.
pub(super) fn confirm(what: &str) -> anyhow::Result<()> {
    let unattended = ConfigError::new(format!("{what}; add --yes to go on"));
    ensure!(io::stdin().is_terminal(), unattended);
    write!(io::stderr(), "{}. Go on? [y/N] ", printable(what))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let agrees = matches!(&*answer.trim().to_lowercase(), "y" | "yes");
    ensure!(agrees, "nothing was done");
    Ok(())
}

/// Lines that are safe for a terminal, with their cells in columns. A row's last cell may overflow.
pub(super) fn columns(rows: &[Vec<String>]) -> Vec<String> {
    let rows = Vec::from_iter(
        rows.iter()
            .map(|row| Vec::from_iter(row.iter().map(|it| printable(it)))),
    );
    let mut widths = Vec::new();
    for row in &rows {
        widths.resize(widths.len().max(row.len()), 0);
        for (width, cell) in widths.iter_mut().zip(&row[..row.len() - 1]) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &Vec<String>| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}  "));
        String::from_iter(cells).trim_end().to_owned()
    };
    rows.iter().map(line).collect()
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
