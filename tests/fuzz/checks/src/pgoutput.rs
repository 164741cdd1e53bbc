//! PostgreSQL's replication stream. The input is taken as one message of it, and as a query's row.

use crate::borrowed::pgoutput::{self, Cell, Message, Rows};

pub fn check(input: &[u8]) {
    // A message that is cut short still gives the cells before the cut.
    let (mut rows, mut cells) = (Rows::default(), Vec::new());
    if let Some(Message::Change { .. }) = pgoutput::parse(input) {
        pgoutput::parse_rows(input, &mut rows);
    }
    pgoutput::parse_data_row(input, &mut cells);
    for row in [rows.old, rows.new, cells] {
        let mut end = 0;
        for cell in row {
            if let Cell::Text(span) = cell {
                assert!(end < span.start && input.get(span.clone()).is_some());
                end = span.end;
            }
        }
    }
}
