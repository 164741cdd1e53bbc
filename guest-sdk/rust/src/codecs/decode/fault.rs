//! The ways in which one row fails.

#[derive(Clone, Copy)]
pub enum Fault {
    TooLarge,
    NotText,
    Unclosed,
    /// The row has this many fields.
    Width(usize),
    /// In this field, counting from 1.
    Quote(usize),
    /// It equals the header, but may be data.
    Repeated,
    /// It has the header's names in another order.
    Reordered,
    Totals,
    /// A formula in this column, counting from 1, was saved without its result.
    Uncalculated(usize),
}
