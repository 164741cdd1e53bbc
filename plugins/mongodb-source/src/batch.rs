//! One reply of a cursor: of a change stream, a query or a listing.

use std::collections::VecDeque;
use std::ops::Range;

use bson::{RawDocument, RawDocumentBuf, Timestamp};
use penstock_sdk::Result;

use crate::errors::garbled;
use crate::id::{Id, Part};

pub struct Batch {
    reply: RawDocumentBuf,
    unread: VecDeque<Range<usize>>,
    /// Zero once the server has no more.
    pub cursor_id: i64,
    /// How far a change stream has looked, which counts once the events are read.
    pub end: Option<Id>,
}

impl Batch {
    pub fn new(reply: RawDocumentBuf) -> Result<Self> {
        let cursor = reply.get_document("cursor").map_err(garbled)?;
        let list = (cursor.get_array("nextBatch")).or_else(|_| cursor.get_array("firstBatch"));
        let mut unread = VecDeque::new();
        for item in list.map_err(garbled)? {
            let document = item.map_err(garbled)?.as_document();
            let bytes = (document.ok_or_else(|| garbled("an event is no document"))?).as_bytes();
            let start = bytes.as_ptr().addr() - reply.as_bytes().as_ptr().addr();
            unread.push_back(start..start + bytes.len());
        }
        let token = cursor.get_document("postBatchResumeToken");
        let token = token.and_then(|token| token.get_str("_data")).ok();
        // A token that had to be cut could pass for its twin's.
        let end = token.and_then(|token| Id::of_token(token, false));
        Ok(Self {
            end: end.filter(|id| !id.is_cut()).map(|id| id.part(Part::After)),
            cursor_id: cursor.get_i64("id").map_err(garbled)?,
            reply,
            unread,
        })
    }

    pub fn is_read(&self) -> bool {
        self.unread.is_empty()
    }

    /// For a read of what a majority has: no change that it saw is later than this.
    pub fn operation_time(&self) -> Result<Timestamp> {
        self.reply.get_timestamp("operationTime").map_err(garbled)
    }

    /// Frees its memory.
    pub fn discard(&mut self) {
        (self.reply, self.unread, self.end) = Default::default();
    }

    pub fn next_document(&mut self) -> Option<&RawDocument> {
        let range = self.unread.pop_front()?;
        Some(self.document(range))
    }

    pub fn unread(&self) -> impl DoubleEndedIterator<Item = &RawDocument> {
        self.unread.iter().map(|range| self.document(range.clone()))
    }

    fn document(&self, range: Range<usize>) -> &RawDocument {
        let document = RawDocument::from_bytes(&self.reply.as_bytes()[range]);
        document.expect("it was a document when the batch was made")
    }
}
