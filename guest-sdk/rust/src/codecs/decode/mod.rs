//! Turns bytes into records: lines of text, the elements of JSON, or rows as JSON objects.
//!
//! A [`Decoder`] reads any [`Read`](std::io::Read) into the queue. It detects the compression,
//! the encoding, the CSV dialect and the header, fails a bad row as one record, and resumes after a
//! saved [`Id`]. [`Settings`] gives a source the same settings for all this as `file-source` has.
//!
//! ```
//! use penstock_sdk::codecs::decode::{self, Decoder, Id};
//! use penstock_sdk::*;
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Settings {
//!     /// The text to read.
//!     text: String,
//!     #[serde(flatten)]
//!     decode: decode::Settings,
//! }
//!
//! const TOPIC: &str = "orders.csv";
//!
//! struct Orders(Decoder);
//!
//! impl SourceBase for Orders {
//!     type Settings = Settings;
//!
//!     fn open(settings: Settings, _: &Context, resume: Resume) -> Result<Self> {
//!         let body = std::io::Cursor::new(settings.text);
//!         let after = resume.get(TOPIC).map(Vec::as_slice);
//!         Decoder::new(TOPIC, body, settings.decode.check()?, after).map(Self)
//!     }
//!
//!     fn abilities(&self) -> Abilities {
//!         Abilities::default().resume()
//!     }
//!
//!     fn owns(&self, topic: &str) -> bool {
//!         topic == TOPIC
//!     }
//!
//!     fn is_valid_id(&self, _: &str, id: &[u8]) -> bool {
//!         Id::parse(id).is_some()
//!     }
//!
//!     fn topics(&mut self) -> Result<Vec<Topic>> {
//!         Ok(vec![Topic::new(TOPIC)])
//!     }
//! }
//!
//! impl PushSource for Orders {
//!     fn push(&mut self, queue: &mut Queue) -> Result<Progress> {
//!         self.0.read(queue)
//!     }
//! }
//!
//! export_push_source!(Orders);
//! ```
//!
//! A `Read` has to be read from its start to resume. A source that can read at any offset, as from
//! a file or by HTTP range requests, implements [`Input`] instead. It offers that to [`Unpacked`], calls
//! [`Layout::detect`], and reads rows with a [`Reader`]. With the Cargo feature `containers`, that
//! reads Parquet, Avro files and workbooks too.

// A `codec` from `compression` or `containers` makes text of packed bytes. Then `framing` or `json`
// finds the rows, `encoding` makes UTF-8 of each, and `csv` makes JSON of that. `layout` chooses among
// them, and `reader` drives them.
mod bad_row;
mod checksum;
mod codec;
mod compression;
#[cfg(feature = "containers")]
mod containers;
mod csv;
mod encoding;
mod fault;
mod framing;
mod id;
mod input;
mod json;
mod layout;
mod output;
mod reader;
mod rejected;
mod settings;
mod sniff;
mod stream;
mod unpacked;

pub use compression::{is_archive_name, plain_name};
pub use id::{Id, Kind};
pub use input::{Extent, Input, Origin, ReadError, ReadResult};
pub use layout::Layout;
pub use output::{Discard, Output, QueueOutput};
pub use reader::{Reader, Status};
pub use settings::{Options, Settings};
pub use stream::Decoder;
pub use unpacked::Unpacked;
