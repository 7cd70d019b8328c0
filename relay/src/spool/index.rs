//! Which segments exist and where readers are: decides where reading starts and what may be deleted.

use std::collections::{HashMap, VecDeque};

use super::segment::{Segment, Summary};
use super::{Point, SpoolError};

/// A place in the files. It never leaves the process: streams are resumed by `Point`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cursor {
    pub sequence: u64,
    pub offset: u64,
}

impl Cursor {
    fn end_of(segment: &Segment) -> Cursor {
        Cursor { sequence: segment.sequence, offset: segment.bytes }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ReaderId(u64);

pub struct Index {
    /// Oldest first and never empty. The last is the active one.
    pub segments: VecDeque<Segment>,
    pub readers: HashMap<ReaderId, Cursor>,
    readers_made: u64,
}

impl Index {
    pub fn new(segments: VecDeque<Segment>) -> Index {
        Index { segments, readers: HashMap::new(), readers_made: 0 }
    }

    pub fn active(&self) -> &Segment {
        self.segments.back().expect("a spool has a segment")
    }

    pub fn active_mut(&mut self) -> &mut Segment {
        self.segments.back_mut().expect("a spool has a segment")
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.bytes).sum()
    }

    pub fn add_reader(&mut self, cursor: Cursor) -> ReaderId {
        self.readers_made += 1;
        let id = ReaderId(self.readers_made);
        self.readers.insert(id, cursor);
        id
    }

    /// The segment and offset of the first record at or after `cursor`.
    pub fn record_at(&self, cursor: Cursor) -> Option<(&Segment, u64)> {
        let first = self.segments.partition_point(|segment| Cursor::end_of(segment) <= cursor);
        let segment = self.segments.range(first..).find(|segment| segment.summary.is_some())?;
        Some((segment, if segment.sequence == cursor.sequence { cursor.offset } else { segment.records_at }))
    }

    /// Where to read from to get everything after `point`.
    pub fn locate(&self, point: &Point) -> Result<Option<Cursor>, SpoolError> {
        let active = self.active();
        if active.tail == *point {
            return Ok(Some(Cursor::end_of(active)));
        }
        let exact = self.find_last(
            |summary| (summary.lowest_from..=summary.highest_from).contains(&point.rank()),
            |from| from == point,
        )?;
        if exact.is_some() || active.tail.order < point.order {
            return Ok(exact);
        }
        if active.tail.is_boundary_up_to(point) {
            return Ok(Some(Cursor::end_of(active)));
        }
        self.find_last(
            |summary| summary.lowest_boundary.is_some_and(|lowest| lowest <= point.order),
            |from| from.is_boundary_up_to(point),
        )
    }

    fn find_last(
        &self,
        may_hold: impl Fn(&Summary) -> bool,
        wanted: impl Fn(&Point) -> bool,
    ) -> Result<Option<Cursor>, SpoolError> {
        for segment in self.segments.iter().rev().filter(|segment| segment.summary.as_ref().is_some_and(&may_hold)) {
            if let Some(offset) = segment.find_last(&wanted)? {
                return Ok(Some(Cursor { sequence: segment.sequence, offset }));
            }
        }
        Ok(None)
    }

    /// How many of the oldest segments, at most `limit`, nobody needs once `point` is released.
    pub fn releasable(&self, point: &Point, limit: usize, is_full: bool) -> Result<usize, SpoolError> {
        let before = |cursor| self.segments.partition_point(|segment| Cursor::end_of(segment) <= cursor);
        let unread = self.readers.values().filter_map(|&cursor| self.record_at(cursor));
        let first_unread = unread.map(|(segment, offset)| before(Cursor { sequence: segment.sequence, offset })).min();
        // If the writer waits for room and the readers wait for the writer, what was left by going back must go too.
        if is_full && first_unread.is_none() {
            let active = self.active();
            let is_past_tail = active.tail.is_boundary_up_to(point);
            if let Some(resume) = if is_past_tail { Some(Cursor::end_of(active)) } else { self.locate(point)? } {
                return Ok(before(resume).min(limit).min(self.segments.len() - usize::from(active.summary.is_none())));
            }
        }
        let count = first_unread.into_iter().fold(self.passed_by(point).min(limit), usize::min);
        if count == 0 {
            return Ok(0);
        }
        // A point in the middle of a record is resumed from a boundary that may lie segments earlier.
        Ok(self.locate(point)?.map_or(count, |resume| count.min(before(resume))))
    }

    /// How many of the oldest segments hold nothing past `point`.
    fn passed_by(&self, point: &Point) -> usize {
        let mut count = 0;
        // Runs have no order but their place here: another run is passed only if `point`'s run comes after it.
        let mut after_other_run = false;
        for (position, segment) in self.segments.iter().enumerate() {
            let Some(Summary { furthest, .. }) = &segment.summary else {
                // A crash can leave an empty one that is not the active one.
                count += usize::from(count == position && segment.sequence != self.active().sequence);
                continue;
            };
            let is_same_transaction = furthest.order == point.order && furthest.open.is_some();
            if is_same_transaction && point.open.is_some() && furthest.run() != point.run() {
                after_other_run = true;
            } else if furthest.rank() > point.rank() {
                break;
            } else if is_same_transaction || !after_other_run {
                count = position + 1;
            }
        }
        count
    }
}
