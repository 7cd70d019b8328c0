//! Damage to the spool of an agent that is down. Each function says what it did, or None if it found nothing to damage.

use std::fs;
use std::path::{Path, PathBuf};

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

pub fn delete(spool: &Path) -> Option<String> {
    let bytes = filled_files(spool).into_iter().map(|(_, bytes)| bytes).reduce(|sum, bytes| sum + bytes)?;
    fs::remove_dir_all(spool).expect("a removable spool");
    Some(format!("{bytes} bytes"))
}

pub fn corrupt(spool: &Path, seed: u64) -> Option<String> {
    let (mut random, files) = (StdRng::seed_from_u64(seed), filled_files(spool));
    let (path, _) = files.choose_weighted(&mut random, |(_, bytes)| *bytes).ok()?;
    let mut content = fs::read(path).expect("a readable spool");
    // What has yet to be applied is at the end, so that is hit most often.
    let (length, depth) = (content.len(), random.random::<f64>().powi(2));
    let offset = length - 1 - (length as f64 * depth) as usize;
    let damage = if random.random() {
        content[offset] ^= 1 << random.random_range(0..8);
        "a bit flipped"
    } else {
        content.truncate(offset);
        "cut short"
    };
    fs::write(path, content).expect("a writable spool");
    Some(format!("{damage} at byte {offset} of {length}"))
}

/// With their sizes.
fn filled_files(spool: &Path) -> Vec<(PathBuf, u64)> {
    let entries = fs::read_dir(spool).into_iter().flatten().flatten();
    let sized = entries.map(|entry| (entry.path(), entry.metadata().expect("a readable spool").len()));
    let mut files: Vec<_> = sized.filter(|(_, bytes)| *bytes > 0).collect();
    files.sort();
    files
}
