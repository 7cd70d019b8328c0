//! Random histories, crashes included, against a plain list of records.

use std::collections::VecDeque;
use std::fs::{self, File};

use proptest::prelude::*;
use proptest::sample::Index as Pick;
use tempfile::{TempDir, tempdir};

use super::tests::{files, flip_byte};
use super::*;
use crate::test_data::{at, drain, inside, noise};

/// About three records.
const SMALL_SEGMENT_BYTES: u64 = 150;

#[derive(Clone, Debug)]
enum Step {
    /// Starts at the tail unless `from` picks an earlier point, which may be a repeat or a gap.
    Append {
        from: Option<Pick>,
        advance: u128,
        stays_open: bool,
        payload_bytes: usize,
    },
    NewRun,
    Seek(Pick),
    Read(usize),
    DropReader,
    Release(Pick),
    ReleaseTail,
    Restart(Pick),
    Crash(Damage, Pick, Pick),
}

#[derive(Clone, Copy, Debug)]
enum Damage {
    None,
    Tear,
    Flip,
    Delete,
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let pick = any::<Pick>;
    let append =
        (prop::option::weighted(0.1, pick()), prop::sample::select(&[0, 0, 1, 3]), any::<bool>(), 0..40usize).prop_map(
            |(from, advance, stays_open, payload_bytes)| Step::Append { from, advance, stays_open, payload_bytes },
        );
    let damage = prop::sample::select(&[Damage::None, Damage::Tear, Damage::Flip, Damage::Delete]);
    let step = prop_oneof![
        40 => append,
        6 => Just(Step::NewRun),
        4 => pick().prop_map(Step::Seek),
        6 => (1..8usize).prop_map(Step::Read),
        2 => Just(Step::DropReader),
        8 => pick().prop_map(Step::Release),
        1 => Just(Step::ReleaseTail),
        1 => pick().prop_map(Step::Restart),
        3 => (damage, pick(), pick()).prop_map(|(damage, file, offset)| Step::Crash(damage, file, offset)),
    ];
    prop::collection::vec(step, 1..100)
}

struct Stored {
    record: Record,
    path: PathBuf,
    end_offset: u64,
}

struct Model {
    dir: TempDir,
    spool: Spool,
    stored: Vec<Stored>,
    tail: Point,
    run: u64,
    /// Every point ever written, and boundaries that lie inside records.
    points: Vec<Point>,
    /// With what it has yet to read.
    reader: Option<(SpoolReader, VecDeque<Record>)>,
}

fn open(dir: &TempDir) -> Spool {
    Spool::open(dir.path(), "shop", &at(0), Room::with_segments_of(SMALL_SEGMENT_BYTES)).unwrap()
}

fn file_bytes(path: &Path) -> u64 {
    fs::metadata(path).unwrap().len()
}

impl Model {
    fn new() -> Model {
        let dir = tempdir().unwrap();
        Model { spool: open(&dir), dir, stored: vec![], tail: at(0), run: 0, points: vec![at(0)], reader: None }
    }

    fn expected_after(&self, point: &Point) -> Option<Vec<Record>> {
        let starts: Vec<_> = self.stored.iter().map(|stored| &stored.record.from).chain([&self.tail]).collect();
        let first = starts.iter().rposition(|start| *start == point).or_else(|| {
            let boundary = starts.iter().rposition(|start| start.open.is_none() && start.order <= point.order);
            boundary.filter(|_| self.tail.order >= point.order)
        })?;
        Some(self.stored[first..].iter().map(|stored| stored.record.clone()).collect())
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Append { from, advance, stays_open, payload_bytes } => {
                let from = match from {
                    Some(pick) => pick.get(&self.points).clone(),
                    None if self.tail.run() == Some(self.run) => self.tail.clone(),
                    None => self.tail.boundary(),
                };
                // Going back is always the work of a new run.
                self.run += u64::from(from != self.tail);
                let run = from.run().unwrap_or(self.run);
                let to = match (advance, stays_open) {
                    (0, _) => inside(from.order, run, from.open.map_or(1, |open| open.parts + 1)),
                    (_, true) => inside(from.order + advance, run, 1),
                    (_, false) => at(from.order + advance),
                };
                self.append(Record { from, to, payload: noise(payload_bytes, self.points.len() as u8) });
            }
            Step::NewRun => self.run += 1,
            Step::Seek(pick) => {
                let point = pick.get(&self.points);
                self.reader = self.spool.read_after(point).unwrap().zip(self.expected_after(point).map(Into::into));
            }
            Step::Read(count) => {
                if let Some((reader, unread)) = &mut self.reader {
                    (0..count).for_each(|_| assert_eq!(reader.try_next().unwrap(), unread.pop_front()));
                }
            }
            Step::DropReader => self.reader = None,
            Step::Release(pick) => self.release(&pick.get(&self.points).clone()),
            Step::ReleaseTail => self.release(&self.tail.clone()),
            Step::Restart(pick) => {
                self.tail = pick.get(&self.points).boundary();
                self.stored.clear();
                self.run += 1;
                self.spool.restart_at(&self.tail).unwrap();
                if let Some((mut reader, _)) = self.reader.take() {
                    assert!(matches!(reader.try_next(), Err(SpoolError::Restarted)));
                }
            }
            Step::Crash(damage, file, offset) => self.crash(damage, file, offset),
        }
    }

    fn append(&mut self, record: Record) {
        let appended = self.spool.append(&record);
        if record.from != self.tail && (record.from.open.is_some() || record.from.order > self.tail.order) {
            return assert!(matches!(appended, Err(SpoolError::Gap { .. })));
        }
        appended.unwrap();
        self.tail = record.to.clone();
        self.points.extend([record.to.clone(), at(record.from.order.midpoint(record.to.order))]);
        if let Some((_, unread)) = &mut self.reader {
            unread.push_back(record.clone());
        }
        let path = files(&self.dir).pop().unwrap();
        self.stored.push(Stored { record, end_offset: file_bytes(&path), path });
    }

    fn release(&mut self, point: &Point) {
        let needed = self.expected_after(point);
        self.spool.writer().last_emptied = None;
        self.spool.release(point).unwrap();

        let deleted = self.stored.iter().take_while(|stored| !stored.path.exists()).count();
        let own_run = |Stored { record, .. }: &Stored| record.to.order == point.order && record.to.run() == point.run();
        let last_of_own_run = self.stored.iter().rposition(own_run).filter(|_| point.open.is_some());
        for (position, Stored { record: Record { to, .. }, .. }) in self.stored[..deleted].iter().enumerate() {
            let is_passed = match to.open {
                Some(_) if to.order == point.order && to.run() != point.run() => Some(position) < last_of_own_run,
                _ => to.rank() <= point.rank(),
            };
            assert!(is_passed, "releasing {point:?} deleted {to:?}");
        }
        self.stored.drain(..deleted);
        assert_eq!(self.expected_after(point), needed);

        let is_all_passed = self.stored.iter().all(|stored| stored.record.to.rank() <= (point.order, None));
        if *point == self.tail && self.reader.is_none() && is_all_passed {
            assert!(self.stored.is_empty(), "released records stayed on disk");
        }
    }

    fn crash(&mut self, damage: Damage, file: Pick, offset: Pick) {
        self.reader = None;
        self.run += 1;
        let paths = files(&self.dir);
        let path = file.get(&paths);
        let offset = offset.index(file_bytes(path) as usize) as u64;
        let header_bytes = self.spool.index().segments[0].records_at;
        let first_bad_offset = match damage {
            Damage::None => None,
            Damage::Tear => File::options().write(true).open(path).unwrap().set_len(offset).map(|()| offset).ok(),
            Damage::Flip => {
                flip_byte(path, offset);
                Some(offset)
            }
            Damage::Delete => fs::remove_file(path).map(|()| 0).ok(),
        };
        match (damage, first_bad_offset) {
            (_, None) => {}
            // Nothing tells this from a release, and it makes no gap.
            (Damage::Delete, _) if *path == paths[0] && paths.len() > 1 => {
                self.stored.retain(|stored| stored.path != *path);
            }
            // Nor does a tear between two records that takes only repeats with it.
            (Damage::Tear, Some(bad)) if path != paths.last().unwrap() && self.cuts_only_repeats(path, bad) => {
                self.stored.retain(|stored| stored.path != *path || stored.end_offset <= bad);
            }
            (_, Some(bad)) => {
                let intact = self.stored.partition_point(|stored| (&stored.path, stored.end_offset) <= (path, bad));
                self.stored.truncate(intact);
                self.tail = match self.stored.last() {
                    Some(last) => last.record.to.clone(),
                    None if bad < header_bytes => at(0),
                    None => format::Header::decode(&fs::read(path).unwrap()).unwrap().0.start,
                };
            }
        }
        self.spool = open(&self.dir);
    }

    fn cuts_only_repeats(&self, path: &Path, offset: u64) -> bool {
        let index = self.spool.index();
        let segment = index.segments.iter().find(|segment| segment.path == path).unwrap();
        let before = self.stored.iter().find(|stored| stored.path == path && stored.end_offset == offset);
        let start = || format::Header::decode(&fs::read(path).unwrap()).unwrap().0.start;
        let tail = before.map(|stored| stored.record.to.clone()).or_else(|| (offset == segment.records_at).then(start));
        tail.as_ref() == Some(&segment.tail)
    }

    fn check(&self, points: &[Point]) {
        assert_eq!(self.spool.tail(), self.tail);
        assert_eq!(self.spool.bytes(), files(&self.dir).iter().map(|path| file_bytes(path)).sum::<u64>());
        for point in points {
            let read = self.spool.read_after(point).unwrap().as_mut().map(drain);
            assert_eq!(read, self.expected_after(point), "after {point:?}");
        }
    }
}

proptest! {
    #[test]
    fn the_spool_never_skips_or_invents_a_record(steps in steps()) {
        let mut model = Model::new();
        for (number, step) in steps.into_iter().enumerate() {
            model.step(step);
            model.check(&model.points[number % model.points.len()..][..1]);
        }
        model.check(&model.points);
        if let Some((reader, unread)) = &mut model.reader {
            assert_eq!(*unread, drain(reader));
        }
    }
}
