//! Reads the plugin folder, and nothing outside it.

use std::io::{self, ErrorKind, Read as _};
use std::path::Path;

use bytesize::ByteSize;
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt as _};

/// Several times a plugin that carries a whole interpreter. Compiling takes memory in proportion.
const MAX_FILE_BYTES: u64 = 128 << 20;

const MAGIC: &[u8] = b"\0asm";

/// What follows the magic number in a core module.
const CORE_VERSION: &[u8] = &[1, 0, 0, 0];

/// What is wrong with a plugin's file, in words that follow its name.
#[derive(Debug, thiserror::Error)]
pub(super) enum Problem {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] io::Error),
    #[error("is not a regular file")]
    NotAFile,
    #[error(
        "is a symbolic link that is absolute or leads out of the plugin folder; \
         copy the file there instead"
    )]
    LeavesFolder,
    #[error("is too large; the limit is {}", ByteSize(MAX_FILE_BYTES))]
    TooLarge,
    #[error("is empty; it may still be being copied")]
    Empty,
    #[error("is truncated; it may still be being copied")]
    Truncated,
    #[error("is not WebAssembly")]
    NotWasm,
    #[error("is a core module, not a component; in Rust, build it with `--target wasm32-wasip2`")]
    CoreModule,
}

pub(super) fn names(folder: &Path) -> impl Iterator<Item = String> {
    let entries = open(folder).and_then(|folder| folder.entries());
    (entries.into_iter().flatten().flatten())
        .filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".wasm")?.into()))
        .filter(|name: &String| is_name(name))
}

/// Hidden files are the leavings of editors and of copies under way.
fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.starts_with('.') && !name.contains(['/', '\0'])
}

/// Gives `None` if there is no such file.
pub(super) fn read(folder: &Path, name: &str) -> Result<Option<Vec<u8>>, Problem> {
    if !is_name(name) {
        return Ok(None);
    }
    let mut options = OpenOptions::new();
    // Opening a named pipe would otherwise wait for a writer.
    let no_waiting = rustix::fs::OFlags::NONBLOCK.bits().cast_signed();
    options.read(true).custom_flags(no_waiting);
    let file = match open(folder).and_then(|dir| dir.open_with(format!("{name}.wasm"), &options)) {
        Ok(file) => file,
        Err(why) if why.kind() == ErrorKind::NotFound => return Ok(None),
        // cap-std's own refusal, as opposed to the system's.
        Err(why) if why.kind() == ErrorKind::PermissionDenied && why.raw_os_error().is_none() => {
            return Err(Problem::LeavesFolder);
        }
        Err(why) => return Err(why.into()),
    };
    let found = file.metadata()?;
    if !found.is_file() {
        return Err(Problem::NotAFile);
    }
    if found.len() > MAX_FILE_BYTES {
        return Err(Problem::TooLarge);
    }
    let mut bytes = Vec::with_capacity(found.len() as usize);
    file.take(found.len()).read_to_end(&mut bytes)?;
    Ok(Some(bytes))
}

/// Opened anew each time, since the folder itself may be replaced.
fn open(folder: &Path) -> io::Result<Dir> {
    Dir::open_ambient_dir(Path::new(".").join(folder), cap_std::ambient_authority())
}

/// Tells the common accidents apart, which the compiler would all call malformed.
pub(super) fn check_shape(wasm: &[u8]) -> Result<(), Problem> {
    if wasm.is_empty() {
        return Err(Problem::Empty);
    }
    if !MAGIC.starts_with(&wasm[..wasm.len().min(MAGIC.len())]) {
        return Err(Problem::NotWasm);
    }
    let (header, mut sections) = wasm.split_at_checked(8).ok_or(Problem::Truncated)?;
    if header.ends_with(CORE_VERSION) {
        return Err(Problem::CoreModule);
    }
    while let [_id, rest @ ..] = sections {
        sections = skip_section(rest).ok_or(Problem::Truncated)?;
    }
    Ok(())
}

/// A section is its size, in up to five bytes of seven bits each, and then that many bytes.
fn skip_section(bytes: &[u8]) -> Option<&[u8]> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)?;
    let (size, rest) = bytes.split_at(last + 1);
    let size = size
        .iter()
        .rfold(0, |size, byte| size << 7 | usize::from(byte & 0x7f));
    rest.get(size..)
}
