use std::fs::File;
use std::sync::Arc;

use wasmtime::component::Resource;
use wasmtime_wasi::filesystem::{Descriptor, WasiFilesystemCtxView};
use wasmtime_wasi::p2::bindings::filesystem::types::ErrorCode;

use super::{Private, Writers};
use crate::imports::advice::Advice;
pub use crate::imports::answer::answer;

pub type Handle = Resource<Descriptor>;

pub type Answer<T> = crate::imports::answer::Answer<T, ErrorCode>;

/// What a call about files needs of an instance.
pub struct Files<'a> {
    pub wasi: WasiFilesystemCtxView<'a>,
    pub writers: &'a Writers,
    pub private: &'a Arc<Private>,
    pub advice: &'a Advice,
}

impl Files<'_> {
    /// The open file or folder behind a handle.
    pub fn get(&self, handle: &Handle) -> wasmtime::Result<Arc<File>> {
        Ok(match self.wasi.table.get(handle)? {
            Descriptor::Dir(folder) => folder.dir.clone(),
            Descriptor::File(file) => file.file.clone(),
        })
    }
}

/// WASI's functions take a handle by value, even one that is only borrowed.
pub fn again(handle: &Handle) -> Handle {
    Resource::new_borrow(handle.rep())
}
