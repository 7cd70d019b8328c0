//! What happens to the files behind the spool's back, and what is in them.

use std::collections::BTreeSet;

use rand::Rng;
use rand::seq::IteratorRandom;

use super::{File, State};
use crate::spool::format::{Header, RecordEntry};

impl State {
    /// Each file with the points of its whole records.
    pub fn describe(&self) -> String {
        let mut text = String::new();
        for (path, &file) in &self.names {
            let bytes = &self.files[file].bytes;
            text += &format!("  {}, {} bytes\n", path.display(), bytes.len());
            let mut offset = Header::decode(bytes).map_or(bytes.len(), |(_, records_at)| records_at);
            while let Some(RecordEntry { label: (from, to), payload, .. }) = RecordEntry::decode_whole(bytes, offset) {
                text += &format!("    {} {:?} to {} {:?}\n", from.order, from.open, to.order, to.open);
                offset = payload.end;
            }
        }
        text
    }

    /// Lets the background thread get up to `count` files further.
    pub fn finish_syncs(&mut self, count: usize) {
        for path in self.to_sync.drain(..count.min(self.to_sync.len())) {
            if let Some(&file) = self.names.get(&path) {
                self.files[file].synced = self.files[file].bytes.clone();
                self.synced_names = self.names.clone();
            }
        }
    }

    /// Each unsynced change may or may not have reached the disk, in any order. So deleted files can come back.
    pub fn lose_power(&mut self, dice: &mut impl Rng) {
        // Mostly little is lost, or nothing would survive the first bad file.
        let risk = [0.05, 0.3, 0.9][dice.random_range(0..3)];
        let paths: BTreeSet<_> = self.names.keys().chain(self.synced_names.keys()).cloned().collect();
        let surviving = paths.into_iter().filter_map(|path| {
            let names = if dice.random_bool(risk) { &self.synced_names } else { &self.names };
            Some((path.clone(), *names.get(&path)?))
        });
        self.names = surviving.collect();
        for &file in self.names.values() {
            let file = &mut self.files[file];
            if file.bytes != file.synced && dice.random_bool(risk.max(0.3)) {
                file.lose_writes(dice);
            }
            file.synced = file.bytes.clone();
        }
        (self.synced_names, self.changes_left) = (self.names.clone(), None);
        self.to_sync.clear();
    }

    /// Flips a bit of some file, cuts it short or deletes it, synced or not.
    pub fn rot(&mut self, dice: &mut impl Rng) {
        let Some((path, file)) = self.names.clone().into_iter().choose(dice) else { return };
        let file = &mut self.files[file];
        let Some(offset) = (0..file.bytes.len()).choose(dice) else { return };
        match dice.random_range(0..5) {
            0 => drop(self.names.remove(&path)),
            1 => file.bytes.truncate(offset),
            _ => file.bytes[offset] ^= 1 << dice.random_range(0..8),
        }
    }
}

impl File {
    fn lose_writes(&mut self, dice: &mut impl Rng) {
        let start = dice.random_range(0..=self.bytes.len());
        match dice.random_range(0..3) {
            0 => self.bytes = self.synced.clone(),
            // Torn: the rest is as it was.
            1 => self.bytes = [&self.bytes[..start], self.synced.get(start..).unwrap_or_default()].concat(),
            // A hole, with later writes intact.
            _ => {
                for offset in start..dice.random_range(start..=self.bytes.len()) {
                    self.bytes[offset] = self.synced.get(offset).copied().unwrap_or(0);
                }
            }
        }
    }
}
