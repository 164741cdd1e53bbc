//! The compiler, and what it makes.

use std::num::NonZeroUsize;
use std::sync::Arc;

use anyhow::Context as _;
use parking_lot::Mutex;
use penstock_core::Kind;
use rustix::process::{Resource as Rlimit, getrlimit, setrlimit};
use wasmtime::component::{InstancePre, Linker};
use wasmtime::{Config, WasmBacktraceDetails};

use super::meter::Ticker;
use crate::imports::{State, linker};

/// Twice wasmtime's default, since interpreters recurse deeply. It must fit in the 2 MiB fiber.
const MAX_STACK_BYTES: usize = 1 << 20;

/// A Rust panic spends about a dozen frames before it reaches the plugin's own.
pub const MAX_FRAMES: NonZeroUsize = NonZeroUsize::new(40).unwrap();

/// A compiled component with its imports linked, from which instances start.
pub struct Code {
    pub engine: Arc<Engine>,
    pub linked: InstancePre<State>,
    pub name: String,
    pub kind: Kind,
    pub transactional: bool,
    pub imports_schemas: bool,
}

/// Shared by every component in the process, as it owns a thread.
pub struct Engine {
    pub(crate) wasmtime: wasmtime::Engine,
    pub(crate) linker: Linker<State>,
    pub(super) ticker: Ticker,
}

impl Engine {
    pub fn shared() -> anyhow::Result<Arc<Self>> {
        static SHARED: Mutex<Option<Arc<Engine>>> = Mutex::new(None);
        let mut shared = SHARED.lock();
        if let Some(engine) = &*shared {
            return Ok(engine.clone());
        }
        let engine = Self::new().context("cannot set up the WebAssembly runtime")?;
        Ok(shared.insert(Arc::new(engine)).clone())
    }

    fn new() -> anyhow::Result<Self> {
        raise_open_file_limit();
        let mut config = Config::new();
        config
            .epoch_interruption(true)
            .max_wasm_stack(MAX_STACK_BYTES)
            .wasm_backtrace_max_frames(Some(MAX_FRAMES))
            .wasm_backtrace_details(WasmBacktraceDetails::Disable);
        let wasmtime = wasmtime::Engine::new(&config)?;
        Ok(Self {
            linker: linker(&wasmtime)?,
            ticker: Ticker::start(wasmtime.clone())?,
            wasmtime,
        })
    }
}

/// The usual soft limit is no more than one guest may hold, so one could starve all the others.
fn raise_open_file_limit() {
    let mut limit = getrlimit(Rlimit::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Rlimit::Nofile, limit) {
        tracing::debug!("cannot raise the limit on open files: {error}");
    }
}
