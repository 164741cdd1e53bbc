//! For writers of JSON that put a comma after every element and member.

use crate::json::Part;

/// The name of a member, as it was written.
#[inline]
pub(super) fn label(member: Part<'_>, out: &mut Vec<u8>) {
    out.extend_from_slice(member.quoted_name().as_bytes());
    out.push(b':');
}

/// Ends an array or an object, in place of the last comma.
#[inline]
pub(super) fn close(bracket: u8, out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}
