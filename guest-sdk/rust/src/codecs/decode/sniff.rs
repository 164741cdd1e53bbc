//! Recognises inputs that are not made of lines, so that they are not cut up.

use serde::de::IgnoredAny;

use super::framing::nuls;
use super::input::Extent;

const UNPACK: &str = "unpack it";
const PLAIN_FILE: &str = "read it from a file that is not compressed, with `file-source`";
const EXPORT: &str = "export it as CSV or JSON Lines";

/// Each format's first bytes, what to call it, and what to do with it.
const SIGNATURES: [(&[u8], &str, &str); 22] = [
    (b"\x1f\x8b", "compressed with gzip once more", UNPACK),
    (b"\x1f\x9d", "compressed with compress", UNPACK),
    (
        b"\x28\xb5\x2f\xfd",
        "compressed with zstd once more",
        UNPACK,
    ),
    (b"\xfd7zXZ\0", "compressed with xz", UNPACK),
    (b"\x04\x22\x4d\x18", "compressed with LZ4", UNPACK),
    (b"\xff\x06\0\0sNaPpY", "compressed with Snappy", UNPACK),
    (b"7z\xbc\xaf\x27\x1c", "a 7z archive", UNPACK),
    (b"Rar!\x1a\x07", "a RAR archive", UNPACK),
    (b"PK\x03\x04", "a workbook or a zip archive", PLAIN_FILE),
    (b"PK\x05\x06", "an empty zip archive", "remove it"),
    (
        b"\xd0\xcf\x11\xe0",
        "an .xls workbook, or one with a password",
        "save it as .xlsx or CSV, with no password",
    ),
    (b"PAR1\x15", "a Parquet file", PLAIN_FILE),
    (b"Obj\x01", "an Avro file", PLAIN_FILE),
    (b"ARROW1\0\0", "an Arrow file", EXPORT),
    (b"\xff\xff\xff\xff", "an Arrow stream", EXPORT),
    (b"SEQ\x06", "a Hadoop sequence file", EXPORT),
    (b"SQLite format 3\0", "an SQLite database", EXPORT),
    (b"PGDMP\x01", "a PostgreSQL dump", EXPORT),
    (b"\x89HDF", "an HDF5 file", EXPORT),
    (b"%PDF-", "a PDF document", EXPORT),
    (b"\x89PNG", "an image", "move it away"),
    (b"\xff\xd8\xff", "an image", "move it away"),
];

/// Where a tar archive has its signature.
const TAR_OFFSET: usize = 257;

/// Binary data has shown itself by then.
const SAMPLE: usize = 8 << 10;

/// With fewer control bytes, a short file may be text with a damaged line.
const FEWEST_CONTROLS: usize = 4;

pub enum Json {
    /// It is one value a line, or no JSON at all.
    Lines,
    /// An array, or values that span lines or share one.
    Values,
    /// The next line will tell.
    Undecided,
}

/// What a file with a known signature is, and what to do with it.
pub fn signature(head: &[u8]) -> Option<(&'static str, &'static str)> {
    let tar = head.get(TAR_OFFSET..).unwrap_or_default();
    let is_tar = tar.starts_with(b"ustar\0") || tar.starts_with(b"ustar  \0");
    let is_bzip2 = head.starts_with(b"BZh") && matches!(head.get(4..8), Some(b"1AY&" | b"\x17rE8"));
    match head {
        _ if is_bzip2 => Some(("compressed with bzip2 once more", UNPACK)),
        [b'P', b'A', b'R', b'1', ..] if head.ends_with(b"\0PAR1") => {
            Some(("a Parquet file", PLAIN_FILE))
        }
        [b'O', b'R', b'C', ..] if is_binary(head) => Some(("an ORC file", EXPORT)),
        _ if is_tar => Some(("a tar archive", UNPACK)),
        _ => (SIGNATURES.iter())
            .find(|(signature, ..)| head.starts_with(signature))
            .map(|&(_, what, advice)| (what, advice)),
    }
}

/// Whether most lines hold bytes that no text does. Terminal codes, the control characters that
/// Hive and FIX separate with, and NULs that pad good text are all found in text.
pub fn is_binary(head: &[u8]) -> bool {
    let is_control = |byte: &u8| matches!(byte, 4..=6 | 0x10..=0x1a);
    let (mut lines, mut odd_lines, mut controls) = (0, 0, 0);
    for line in head[..head.len().min(SAMPLE)].split(|&byte| byte == b'\n') {
        let is_framed_json = nuls::is_framing(line) == Some(true)
            && matches!(line.get(nuls::FRAMING), Some(b'{' | b'['));
        let line = &line[nuls::length(line)..];
        let is_garbled = || str::from_utf8(line).is_err_and(|error| error.error_len().is_some());
        let is_odd = line.iter().any(is_control) || (line.contains(&0) && is_garbled());
        lines += usize::from(!line.is_empty());
        if is_odd && !is_framed_json {
            odd_lines += 1;
            controls += line.iter().filter(|&it| *it == 0 || is_control(it)).count();
        }
    }
    2 * odd_lines > lines && controls >= FEWEST_CONTROLS
}

/// A broken line among JSON Lines is left to fail as one record, so only what parses counts.
pub fn json(text: &str, extension: &str, extent: Extent) -> Json {
    let is_named = extension == "json";
    let mut text = text.trim_start();
    while is_named && ["//", "#", "```"].iter().any(|it| text.starts_with(it)) {
        let rest = text.split_once(['\r', '\n']).map_or("", |(_, rest)| rest);
        text = rest.trim_start();
    }
    if !text.starts_with(['{', '[']) {
        return Json::Lines;
    }
    // A lone line may be the whole table, or the only row of one whose rows are arrays.
    let is_table = text.strip_prefix('[').is_some_and(|inside| {
        let has_objects = inside.trim_start().starts_with('{') && extent != Extent::Growing;
        is_named || (has_objects && !matches!(extension, "jsonl" | "ndjson"))
    });

    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut end, mut count, mut joined) = (0, 0, 0);
    while let Some(Ok(_)) = values.next() {
        let (before, piece) = (&text[..end], &text[end..values.byte_offset()]);
        let value = piece.trim_start();
        if value.contains(['\r', '\n']) {
            return Json::Values;
        }
        let is_on_same_line = !piece.contains(['\r', '\n']);
        joined += usize::from(is_on_same_line && before.ends_with('}') && value.starts_with('{'));
        (end, count) = (values.byte_offset(), count + 1);
    }
    match count {
        0 => {}
        1 if is_table && text[end..].trim().is_empty() => return Json::Values,
        _ if 2 * joined >= count => return Json::Values,
        _ => return Json::Lines,
    }

    // The first value is cut off or broken. How many lines does it get through?
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let Err(error) = serde_json::from_str::<IgnoredAny>(&text) else {
        return Json::Lines;
    };
    let reached = error.line().min(text.trim_end().lines().count());
    let opens_alone = matches!(text.lines().next().map(str::trim), Some("{" | "[" | "[{"));
    // A line that was cut off may take the next for its last member, and fail only at the third.
    if reached > 3 || (opens_alone && (is_named || reached == 3)) {
        return Json::Values;
    }
    // Among lines of arrays, even a broken one would end with its bracket.
    let is_open = text
        .lines()
        .next()
        .is_some_and(|it| !it.trim_end().ends_with(']'));
    let has_elements = text[1..].trim_start().starts_with(['{', '[', '"']);
    if is_table && has_elements && (is_open || text.trim_end().lines().count() == 1) {
        return Json::Values;
    }
    match extent {
        _ if !error.is_eof() => Json::Lines,
        Extent::Growing => Json::Undecided,
        Extent::Part if reached > 1 => Json::Values,
        _ if is_table && reached == 1 => Json::Values,
        _ => Json::Lines,
    }
}
