//! The log leaves out a large (TOAST) value that an update did not touch. If the row's key has
//! changed, nobody downstream has that value under the new key, so it is read from the table.

use penstock_sdk::Result;
use postgres_client::{Client, Raw, Request, quote};

use crate::catalog::Table;
use crate::pgoutput::{Cell, parse_data_row};
use crate::row::Layout;
use crate::sql::{unexpected, wait_until_visible};

/// The table or a column has been dropped or renamed since, or the key has another type.
const GONE: [&str; 4] = ["42P01", "3F000", "42703", "42846"];

pub enum Fetched {
    /// The message, with the values behind it.
    Whole(Vec<u8>),
    TooLarge,
    /// The log has yet to give the change that took the row away.
    Gone,
}

/// Fills in the absent `cells` of a row that `xid` wrote. The values may be newer than the change,
/// and then the log has yet to give their updates.
pub fn fetch(
    client: &mut Client,
    table: &Table,
    layout: &Layout,
    xid: u32,
    message: &[u8],
    cells: &mut [Cell],
    max_bytes: usize,
) -> Result<Fetched> {
    wait_until_visible(client, xid)?;
    let columns = Vec::from_iter(layout.absent(cells).into_iter().map(quote)).join(", ");
    let sql = format!(
        "SELECT {columns} FROM {} WHERE {} LIMIT 1",
        table.sql(),
        layout.compare_key("=")
    );
    let key = Vec::from_iter(
        layout
            .key_texts(message, cells)
            .map(String::from_utf8_lossy),
    );
    let mut request = Request::default();
    request.set_local("search_path", table.search_path());
    client.send(
        request
            .run(&sql, &Vec::from_iter(key.iter().map(|it| &**it)))
            .sync(),
    )?;

    let mut fetched = Fetched::Gone;
    loop {
        match client.raw(max_bytes, None)? {
            Raw::Data { is_cut: true, .. } => fetched = Fetched::TooLarge,
            Raw::Data { bytes, .. } => {
                let mut values = Vec::new();
                parse_data_row(bytes, &mut values).ok_or_else(|| unexpected("a row"))?;
                for (cell, value) in cells
                    .iter_mut()
                    .filter(|it| **it == Cell::Absent)
                    .zip(values)
                {
                    *cell = match value {
                        Cell::Text(at) => {
                            Cell::Text(message.len() + at.start..message.len() + at.end)
                        }
                        other => other,
                    };
                }
                fetched = Fetched::Whole([message, bytes].concat());
            }
            Raw::End(reply) => {
                let refusal = reply.refusal.filter(|it| !GONE.contains(&&*it.sqlstate));
                return refusal.map_or(Ok(fetched), |refusal| Err(refusal.error()));
            }
            Raw::Streaming | Raw::Nothing => return Err(unexpected("a row")),
        }
    }
}
