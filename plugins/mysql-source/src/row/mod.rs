//! Rows as JSON.
//!
//! `mysql_common` decodes dates and JSON here, but not whole rows: it lacks MariaDB's
//! compressed columns, counts character sets as only MySQL does, and misreads negative `TIME(2)`.

mod column;
mod decimal;
mod image;
mod json;
mod layout;
mod metadata;
mod period;
mod table_map;
mod text;
mod time;

pub use self::column::{Column, Form, Kind};
pub use self::image::Image;
pub use self::layout::Layout;
pub use self::table_map::Table;
