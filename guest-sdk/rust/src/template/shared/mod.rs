//! The templates themselves. The host compiles this folder too, for its native sinks, so it uses
//! nothing else of the SDK.

pub mod escape;
mod field;
mod refusal;
mod router;
mod syntax;

pub use field::Fields;
pub use refusal::Refusal;
pub use router::Router;
pub use syntax::Template;
