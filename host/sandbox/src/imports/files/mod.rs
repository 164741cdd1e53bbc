//! The functions that replace some of WASI's for files.
//!
//! WASI hands each call, and each 64 KiB, to another thread and back, which costs more than the I/O.
//! These streams, `stat` and syncs do so only when they might wait. Others keep the host's own files
//! closed, and tell a reader what WASI does not: where a link leads, and that a file is in use.

mod device;
pub mod in_use;
pub mod paths;
mod private;
mod reader;
pub mod status;
pub mod streams;
mod view;
mod watch;
mod write_behind;
mod writer;

pub use private::Private;
pub use view::{Files, Handle};
pub use watch::Watcher;
pub use writer::Writers;
