/// Why a template gives no destination. `?` turns it into a plugin's error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The template is wrong, whatever the record.
    Setting(String),
    /// The record lacks a field, or the field cannot be part of a name.
    Record {
        /// For a person.
        message: String,
        /// As the template names it.
        field: String,
    },
}
