//! The same for JSON, whose records do not end with their lines.

use std::time::Instant;

use super::{Reader, Status};
use crate::codecs::decode::bad_row;
use crate::codecs::decode::input::{Extent, Input, ReadResult};
use crate::codecs::decode::json::Progress;
use crate::codecs::decode::output::Output;

impl<I: Input> Reader<I> {
    pub(super) fn read_json(
        &mut self,
        output: &mut impl Output,
        deadline: Instant,
    ) -> ReadResult<Status> {
        while output.has_room() {
            let is_at_end = self.is_at_end();
            let is_last = is_at_end && self.input.extent() == Extent::Whole;
            let elements = self.elements.as_mut().expect("the input is JSON");
            let (window, generation) = (&mut self.window, self.position.generation);
            let id = match elements.next(window, generation, is_last, self.input.name())? {
                Progress::Record(id, value) => {
                    output.record(&id, value);
                    id
                }
                Progress::Invalid(id, error, text) => {
                    output.failure(&id, error, text);
                    id
                }
                Progress::Failed(id, fault, raw) => {
                    let (error, value) = fault.report(&id, raw, &self.layout);
                    output.failure(&id, error, &value);
                    id
                }
                Progress::NeedMore if is_at_end => return Ok(Status::AtEnd),
                Progress::NeedMore => {
                    self.guard = window.guard(self.position.end).or(self.guard);
                    elements.keep_beginning(window, bad_row::beginning_length(self.layout.limit));
                    window.slide(&mut self.input, elements.held(), output.room())?;
                    if Instant::now() >= deadline {
                        break;
                    }
                    continue;
                }
            };
            self.move_to(id);
        }
        Ok(Status::Paused)
    }
}
