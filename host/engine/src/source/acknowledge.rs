//! Tells a pipeline's source what has been committed.

use std::collections::BTreeMap;

use penstock_core::{Error, MessageId};

use super::session::{Session, first_fault};
use crate::batch::Input;

/// Keeps the list of one call small beside a guest's memory.
pub const ACKS_PER_CALL: usize = 4096;

impl Session {
    /// Acknowledges what a pipeline has committed, in whichever way the source can take.
    pub async fn acknowledge_inputs(&mut self, inputs: Vec<Input>) {
        let (abilities, current) = (self.abilities, self.queue.level().instance);
        let (mut each, mut last) = (Vec::new(), BTreeMap::new());
        for mut input in
            (inputs.into_iter()).filter(|it| abilities.resume || it.instance == current)
        {
            if abilities.cumulative_ack {
                last.extend(input.last_id());
                continue;
            }
            if let Err(error) = input.load() {
                return self.unacknowledged(error);
            }
            each.extend(input.ordinals.clone().filter_map(|it| input.id(it)));
            if each.len() >= ACKS_PER_CALL {
                self.acknowledge_committed(&std::mem::take(&mut each)).await;
            }
        }
        each.extend(last);
        self.acknowledge_committed(&each).await;
    }

    async fn acknowledge_committed(&mut self, each: &[(String, MessageId)]) {
        for ids in each.chunks(ACKS_PER_CALL) {
            if !self.open {
                return; // The commit stands, and a later acknowledgement or delivery makes up for this.
            }
            let outcomes = self.acknowledge(ids, self.abilities.cumulative_ack).await;
            if let Some(error) = first_fault(outcomes) {
                self.unacknowledged(error);
            }
        }
    }

    fn unacknowledged(&self, Error { code, message, .. }: Error) {
        let message = format!("committed records were not acknowledged: {message}");
        self.warn(Some(&code), &message);
    }
}
