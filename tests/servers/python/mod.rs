//! File formats, against other implementations.

mod reading;
