//! How much a guest may use and hand over, and the errors for more.

use bytesize::ByteSize;
use penstock_core::text::hide_secrets;
use penstock_core::{Error, Limits, code};
use wasmtime::{ResourceLimiter, Result};

/// Files, sockets, streams and the like. Each can hold a descriptor and a buffer in the host.
pub const MAX_HANDLES: usize = 1024;

/// The most that the host allocates for one handle or request: HTTP fields, a piece of a body,
/// random bytes. It matches the buffers that WASI uses for files and sockets.
pub const MAX_BUFFER_BYTES: usize = 64 << 10;

/// The most that one read or write of a file moves. Past this, larger steps gain nothing.
pub const STEP_BYTES: usize = 1 << 20;

/// Codes and versions are words that become labels and columns.
pub const MAX_WORD_BYTES: usize = 64;

/// Messages, reasons and details are logged, and saved with each dead letter.
pub const MAX_TEXT_BYTES: usize = 4096;

/// A component is a few core modules; one with Python's native extensions, a few dozen.
const MAX_CORE_INSTANCES: usize = 256;

/// Each memory reserves gigabytes of address space, however small it is.
const MAX_MEMORIES: usize = 8;

/// Keeps every offset in a column within 32 bits, also when batches are joined.
const MAX_TRANSFER_BYTES: u64 = 1 << 30;

/// Shortens text to at most `limit` bytes, and shows that it did.
pub fn cut(text: String, limit: usize) -> String {
    if text.len() <= limit {
        return text;
    }
    // A secret that was cut in two would no longer be recognised.
    let text = hide_secrets(&text[..text.floor_char_boundary(limit + MAX_TEXT_BYTES)]);
    let end = text.floor_char_boundary(limit - '…'.len_utf8());
    format!("{}…", &text[..end])
}

pub fn within(what: &str, size: usize, limit: usize) -> Result<(), Error> {
    if size > limit {
        let message = format!("{what} has {size} bytes; the limit is {limit}");
        return Err(Error::misbehaved(message));
    }
    Ok(())
}

/// How much a guest may hand to the host at once. To pass its memory limit, it would have to
/// send the same bytes many times over.
pub fn transfer_limit(limits: &Limits) -> usize {
    limits.memory.min(MAX_TRANSFER_BYTES) as usize
}

pub fn size(bytes: u64) -> impl std::fmt::Display {
    ByteSize(bytes).display().iec()
}

pub fn out_of_memory(limits: &Limits) -> Error {
    let limit = size(limits.memory);
    let message = format!("the plugin needs more than {limit} of memory; raise `limits.memory`");
    Error::fatal(code::PLUGIN_OUT_OF_MEMORY, message)
}

pub fn out_of_cpu(limits: &Limits, call: &str) -> Error {
    let limit = humantime::format_duration(limits.cpu);
    let message = format!("`{call}` used more than {limit} of processor time; raise `limits.cpu`");
    Error::fatal(code::PLUGIN_OUT_OF_CPU, message)
}

pub fn timed_out(limits: &Limits, call: &str) -> Error {
    let limit = humantime::format_duration(limits.call);
    let message = format!("`{call}` did not return within {limit}; raise `limits.call`");
    Error::transient(code::PLUGIN_TIMED_OUT, message)
}

/// One budget for all of an instance's memories and tables.
pub struct Memory {
    left: u64,
    /// The guest was denied memory. It may cope; if it traps instead, this is why.
    pub refused: bool,
}

impl Memory {
    pub fn new(limit: u64) -> Self {
        Self {
            left: limit,
            refused: false,
        }
    }

    fn take(&mut self, bytes: usize) -> bool {
        let left = self.left.checked_sub(bytes as u64);
        self.left = left.unwrap_or(self.left);
        self.refused |= left.is_none();
        left.is_some()
    }
}

impl ResourceLimiter for Memory {
    fn memory_growing(&mut self, held: usize, wanted: usize, most: Option<usize>) -> Result<bool> {
        Ok(self.take(wanted - held) && most.is_none_or(|most| wanted <= most))
    }

    fn table_growing(&mut self, held: usize, wanted: usize, most: Option<usize>) -> Result<bool> {
        let bytes = (wanted - held).saturating_mul(size_of::<usize>());
        Ok(most.is_none_or(|most| wanted <= most) && self.take(bytes))
    }

    fn instances(&self) -> usize {
        MAX_CORE_INSTANCES
    }

    fn tables(&self) -> usize {
        MAX_CORE_INSTANCES
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}
