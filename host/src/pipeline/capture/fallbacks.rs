//! Faults that another way of working may get round, and what they have taught.

use sqlflow_control::status::Fault;

use crate::sandbox::OUT_OF_MEMORY;

/// With this code a source refuses the rest of a table's chunks.
const TABLE_REWRITTEN: &str = "table-rewritten";

#[derive(Default)]
pub struct Fallbacks {
    /// A load ran out of memory, and now takes one chunk at a time.
    pub is_serial: bool,
    /// Chunks from several snapshots did not go together, so tables start over, each in one snapshot however long it takes.
    pub needs_one_snapshot: bool,
    /// The pass that is under way adds to the chunks of an earlier snapshot.
    pub is_mixing: bool,
    /// Passes over pending tables, in a row.
    pub failures: u32,
    /// The order at which the stream last ran out of memory.
    starved_at: Option<u128>,
}

impl Fallbacks {
    /// Says what is done differently, if there is anything left to try. `applied` is the order that the target has.
    pub fn adapt(&mut self, fault: &Fault, is_loading: bool, applied: u128) -> Option<&'static str> {
        match fault.code.as_str() {
            OUT_OF_MEMORY if is_loading && !self.is_serial => {
                self.is_serial = true;
                Some("the load goes on with one chunk at a time")
            }
            // An instance keeps what earlier values took, so a value is too large only if it is so for fresh ones.
            OUT_OF_MEMORY => {
                (self.starved_at.replace(applied) != Some(applied)).then_some("the connectors start afresh")
            }
            code if self.is_mixing && (code == TABLE_REWRITTEN || may_be_duplicate(code)) => {
                (self.is_mixing, self.needs_one_snapshot) = (false, true);
                Some("the unfinished tables start over")
            }
            _ => None,
        }
    }

    pub fn note_pass_done(&mut self) {
        (self.needs_one_snapshot, self.is_mixing, self.failures) = (false, false, 0);
    }
}

/// A unique value may have passed from one row to another between two snapshots. 23505 is the SQLSTATE for a duplicate.
fn may_be_duplicate(code: &str) -> bool {
    code == "row-refused" || code.ends_with("-23505")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_that_runs_out_of_memory_is_tried_afresh_once_at_each_position() {
        let (mut fallbacks, fault) = (Fallbacks::default(), Fault::needs_operator(OUT_OF_MEMORY, ""));
        assert_eq!([7, 9, 9].map(|applied| fallbacks.adapt(&fault, false, applied).is_some()), [true, true, false]);
    }
}
