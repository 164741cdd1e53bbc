//! As much of SQL as it takes to tell what a logged statement does to tables.

mod alter;
mod statement;
mod tokens;

pub use self::alter::type_arguments;
pub use self::statement::Statement;
