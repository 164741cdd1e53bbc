//! Decides whether an error of the server is a row's fault, and words it without the row's values.

use std::fmt::Display;

use penstock_sdk::schema::null_advice;
use penstock_sdk::{Cause, Error, Result, code};
use postgres_client::{Reply, ServerError};

use crate::row::{Action, Row, invalid};
use crate::table::{Column, Table};

/// The functions that report a row or an index entry as too large. Their SQLSTATE also stands for
/// limits that are no row's fault, such as running out of transaction ids.
const SIZE_CHECKS: [&str; 8] = [
    "_bt_check_third_page",
    "GinFormTuple",
    "gistSplit",
    "index_form_tuple",
    "index_form_tuple_context",
    "make_tsvector",
    "RelationGetBufferForTuple",
    "spgdoinsert",
];

/// The server's functions that report a broken constraint by names alone, with values as a detail.
const NAMING_ONLY: [&str; 7] = [
    "_bt_check_unique",
    "check_exclusion_or_unique_constraint",
    "ExecConstraints",
    "ExecFindPartition",
    "ExecPartitionCheckEmitError",
    "ExecWithCheckOptions",
    "ri_ReportViolation",
];

/// Why the row was refused, if it was. A refusal that is not the row's fault is an `Err`.
pub fn blame(table: &Table, row: &Row<'_>, reply: Reply) -> Result<Option<Error>> {
    let Some(mut refusal) = reply.refusal else {
        return Ok(None);
    };
    let unread = parameter(&refusal)
        .filter(|index| reply.bound == reply.counts.len() && *index < row.values.len());
    let column = |index: usize| &table.columns[row.shape.columns[index]];
    let blameless =
        |refusal: &ServerError| without_values(refusal.error(), refusal, unread.map(column));
    let is_narrowing = matches!(&*refusal.routine, "int84" | "int82");
    let code = match (refusal.class(), &*refusal.sqlstate) {
        (_, "22012") if refusal.routine == "int8div" && row.shape.action != Action::Insert => {
            return Ok(Some(no_row(&table.name)));
        }
        // A sequence has run out, for every row.
        (_, "2200H") => return Err(blameless(&refusal)),
        // Or it has outgrown the column whose default it is.
        (_, "22003") if unread.is_none() && is_narrowing && uses_a_default(table, row) => {
            return Err(blameless(&refusal));
        }
        // A value, a constraint, a view's check option, or a trigger's RAISE.
        ("22" | "23" | "44", _) | (_, "P0001") => code::INVALID_RECORD,
        ("54", _) if unread.is_some() || SIZE_CHECKS.contains(&&*refusal.routine) => {
            code::RECORD_TOO_LARGE
        }
        // Some types report bad input under these.
        (_, "0A000" | "42601" | "XX000") if unread.is_some() => code::INVALID_RECORD,
        _ => return Err(blameless(&refusal)),
    };
    if let Some(index) = unread {
        refusal.column = Some(column(index).name.clone());
    }
    let error = refusal.error_of(Cause::BadRecord, code);
    let mut error = without_values(error, &refusal, unread.map(column));
    // A constraint does not say which of the values it minds.
    let suspects = unread.map_or(&row.values[..], |index| &row.values[index..=index]);
    if let Some(advice) = suspects.iter().flatten().find_map(|text| null_advice(text)) {
        error.message += &format!("; {advice}");
    }
    Ok(Some(error))
}

/// For a change that cannot be applied without the row as it was.
pub fn no_row(table: impl Display) -> Error {
    let message = format!(
        "{table} lacks the row that the change is to, and the event is not enough to make it; replay \
         the row's earlier dead letters, or take a new snapshot of the table"
    );
    invalid("02000", message)
}

/// For any error that came while rows were written. Words of the server's that may quote them move
/// to a detail, which a dead letter keeps.
pub fn without_values(mut error: Error, refusal: &ServerError, unread: Option<&Column>) -> Error {
    let sqlstate = &*refusal.sqlstate;
    let message = match (unread, refusal.class(), sqlstate) {
        _ if NAMING_ONLY.contains(&&*refusal.routine) => refusal.message.clone(),
        (Some(column), ..) => {
            let (name, type_name) = (&column.name, &column.type_name);
            let fault = match sqlstate {
                "22001" => "too long",
                "22003" | "22008" => "out of range",
                "22021" | "22P05" => "text with a NUL or another character that is not allowed",
                _ => "not valid",
            };
            format!("column {name:?}: the value is {fault} for the type {type_name}")
        }
        _ if refusal.is_raised() => format!("a trigger or function raised {sqlstate}"),
        // A sequence that has run out is named, and has no value of the row's.
        (_, _, "2200H") => return error,
        (_, _, "22001") => "a value is too long for its column".to_owned(),
        (_, _, "22003") => "a number is out of range for its column".to_owned(),
        (_, "22" | "23", _) => format!("the server refused a value with {sqlstate}"),
        _ => return error,
    };
    let said = std::mem::replace(&mut error.message, message);
    error.with_detail("server_message", said)
}

/// The index of the parameter that the context names, as in `unnamed portal parameter $2`.
fn parameter(refusal: &ServerError) -> Option<usize> {
    let (_, rest) = refusal.outermost_context.split_once('$')?;
    let digits = rest.split(|sign: char| !sign.is_ascii_digit()).next()?;
    digits.parse::<usize>().ok()?.checked_sub(1)
}

fn uses_a_default(table: &Table, row: &Row<'_>) -> bool {
    table.columns.iter().enumerate().any(|(index, column)| {
        column.has_default && !column.is_generated && !row.shape.columns.contains(&index)
    })
}
