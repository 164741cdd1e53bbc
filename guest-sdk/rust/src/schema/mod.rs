//! The types of a record's fields, which travel beside it from a source to a sink.
//!
//! A value is JSON, which cannot tell a date from a string, or `numeric(12,2)` from a double. A
//! source that knows registers a [`Schema`] and names it in each record's [`HEADER`]. A sink that
//! makes tables or Parquet files looks it up, if it [declared](crate::Declaration::with_schemas) that.
//!
//! ```
//! use penstock_sdk::Record;
//! use penstock_sdk::schema::{Field, Schema, Schemas, Type};
//!
//! let schema = Schema::new(vec![Field::new("day", Type::Date)]);
//! let id = schema.register();
//! let headers = [id.header()];
//! let record = Record::new("days", &[1], br#"{"day":"2024-02-29"}"#).with_headers(&headers);
//!
//! assert_eq!(Schemas::default().of(record)?.as_deref(), Some(&schema));
//! # Ok::<(), penstock_sdk::Error>(())
//! ```

mod nulls;
mod registry;
mod types;

pub use self::nulls::null_advice;
pub use self::registry::{HEADER, SchemaId, Schemas};
pub use self::types::{Field, Native, Schema, Type};
