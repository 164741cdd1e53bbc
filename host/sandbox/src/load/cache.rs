//! Compiled code, kept on disk by content.

use std::fs::{self, DirBuilder, File};
use std::hash::{Hash as _, Hasher};
use std::io::{self, BufReader, Read, Write as _};
use std::os::unix::fs::{DirBuilderExt as _, MetadataExt as _};
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::SystemTime;

use flate2::CrcWriter;
use sha2::{Digest as _, Sha256};
use wasmtime::component::Component;
use wasmtime::{Engine, Result};

/// Holds a dozen Python or JavaScript plugins, or hundreds in Rust.
const MAX_CACHE_BYTES: u64 = 512 << 20;

/// Also on files that are still being written, so that those left by a crash get pruned.
const SUFFIX: &str = ".compiled";

/// Part of each entry's name, so that versions which share a cache leave each other's alone.
const LAYOUT: &str = "code, crc32";

/// Large enough that calls cost little, and small enough to stay in the processor's cache.
const READ_BYTES: usize = 128 << 10;

/// Each entry is code, and then a checksum of that and its name.
pub struct Cache {
    folder: PathBuf,
    warning: Once,
}

impl Cache {
    pub fn new(folder: PathBuf) -> Self {
        let warning = Once::new();
        Self { folder, warning }
    }

    /// Blocks for as long as compiling takes. `hash` is that of `wasm`.
    pub(crate) fn compile(&self, engine: &Engine, wasm: &[u8], hash: &str) -> Result<Component> {
        let mut key = Key(Sha256::new_with_prefix(hash).chain_update(LAYOUT));
        engine.precompile_compatibility_hash().hash(&mut key);
        let name = hex::encode(key.0.finalize()) + SUFFIX;

        let usable = self.prepare().inspect_err(|why| self.warn(why)).is_ok();
        if usable && let Some(component) = self.read(engine, &name) {
            return Ok(component);
        }
        // In a shared pool, a small plugin would wait until a large one was done.
        let pool = rayon::ThreadPoolBuilder::new().thread_name(|_| "compile".into());
        let compile = || Component::from_binary(engine, wasm);
        let component = pool.build()?.install(compile)?;
        if usable && let Err(why) = self.write(&name, &component.serialize()?) {
            self.warn(&why);
        }
        Ok(component)
    }

    /// Entries run as native code, so nobody else may be able to put one here.
    fn prepare(&self) -> io::Result<()> {
        let mut builder = DirBuilder::new();
        builder.recursive(true).mode(0o700).create(&self.folder)?;
        if !is_private(&fs::metadata(&self.folder)?) {
            return Err(io::Error::other("another user owns it or can write to it"));
        }
        Ok(())
    }

    #[allow(unsafe_code)]
    fn read(&self, engine: &Engine, name: &str) -> Option<Component> {
        let path = self.folder.join(name);
        let file = File::open(&path).ok()?;
        let len = file.metadata().ok().filter(is_private)?.len();
        if !is_intact(name, &file, len).unwrap_or(false) {
            tracing::warn!("rebuilding the damaged cache entry {}", path.display());
            return None;
        }
        // Marks it as used, for pruning.
        let _ = file.set_modified(SystemTime::now());
        // SAFETY: the file must be the output of `serialize`, and stay so. Only this user can have
        // written it, no guest may be granted its folder, the checksum shows that it is what was
        // saved under this name, and an entry is only ever replaced whole, by a rename.
        unsafe {
            // Mapped, code that never runs costs no memory. A `noexec` mount allows only a copy.
            Component::deserialize_file(engine, &path)
                .or_else(|_| Component::deserialize(engine, fs::read(&path)?))
                .ok()
        }
    }

    /// Not synced: an entry that a power cut tears fails its checksum.
    fn write(&self, name: &str, code: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::with_suffix_in(SUFFIX, &self.folder)?;
        file.write_all(code)?;
        file.write_all(&checksum(name, code)?)?;
        file.persist(self.folder.join(name))?;
        prune(&self.folder, MAX_CACHE_BYTES)
    }

    fn warn(&self, why: &io::Error) {
        let folder = self.folder.display();
        self.warning.call_once(|| {
            tracing::warn!("cannot use the cache {folder}, so each start compiles anew: {why}");
        });
    }
}

fn is_private(found: &fs::Metadata) -> bool {
    found.uid() == rustix::process::geteuid().as_raw() && found.mode() & 0o022 == 0
}

fn is_intact(name: &str, mut entry: &File, len: u64) -> io::Result<bool> {
    let mut saved = [0; 4];
    let found = checksum(name, entry.take(len.saturating_sub(saved.len() as u64)))?;
    entry.read_exact(&mut saved)?;
    Ok(found == saved)
}

/// It guards against damage, as the folder's mode does against others. Every start waits for it.
fn checksum(name: &str, code: impl Read) -> io::Result<[u8; 4]> {
    let mut all = BufReader::with_capacity(READ_BYTES, name.as_bytes().chain(code));
    let mut summed = CrcWriter::new(io::sink());
    io::copy(&mut all, &mut summed)?;
    Ok(summed.crc().sum().to_le_bytes())
}

/// Removes the entries that were used longest ago, until the rest fit.
fn prune(folder: &Path, limit: u64) -> io::Result<()> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(folder)?.flatten() {
        if entry.file_name().to_string_lossy().ends_with(SUFFIX)
            && let Ok(found) = entry.metadata()
        {
            entries.push((found.modified()?, found.len(), entry.path()));
        }
    }
    entries.sort();
    let mut kept = 0;
    for (_, size, path) in entries.iter().rev() {
        kept += size;
        if kept > limit {
            // Another process may have got there first.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

/// Feeds the engine's settings, which wasmtime offers only as a `Hash`, into a digest.
struct Key(Sha256);

impl Hasher for Key {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        unreachable!("the whole digest is used instead")
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn pruning_removes_the_oldest_entries_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let names = ["notes.txt", "c.compiled", "a.compiled", "b.compiled"];
        for (age, name) in (1..).zip(names) {
            let file = File::create(folder.path().join(name)).unwrap();
            file.set_len(10).unwrap();
            let time = SystemTime::UNIX_EPOCH + Duration::from_secs(age);
            file.set_modified(time).unwrap();
        }
        prune(folder.path(), 25).unwrap();
        let left = names.map(|name| folder.path().join(name).exists());
        assert_eq!(left, [true, false, true, true]);
    }
}
