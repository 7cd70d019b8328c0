//! Which faults come when. It depends on nothing but the options.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::Options;
use super::fault::{Fault, Victim};

const MOST_FAULTS_IN_A_ROUND: usize = 5;
const LONGEST_PAUSE_MS: u64 = 250;
/// How much likelier each quick kind is than each slow one.
const QUICK_WEIGHT: u32 = 20;

/// Each step comes after its pause. The last leaves everything mended.
pub type Round = Vec<(Duration, Step)>;

#[derive(Clone, Copy)]
pub enum Step {
    /// With a random number for whatever else the fault has to choose.
    Strike(Fault, u64),
    Mend(Victim),
}

pub fn draw(options: &Options) -> Vec<Round> {
    let (mut random, kinds) = (StdRng::seed_from_u64(options.seed), Fault::kinds(options.source));
    let (slow, mut quick): (Vec<_>, Vec<_>) = kinds.iter().partition(|kind| kind.is_slow());
    quick.shuffle(&mut random);
    // The first slow ones have a round to themselves, so that no kill spares the pipeline from noticing them.
    let mut opening = quick.chunks(3).chain([&slow[..]]);
    let (mut rounds, mut left) = (Vec::new(), options.faults);
    while left > 0 {
        let mut faults = opening.next().map_or_else(|| some_of(&kinds, &mut random), <[Fault]>::to_vec);
        faults.truncate(left);
        left -= faults.len();
        rounds.push(interleave(&faults, &mut random));
    }
    rounds
}

fn some_of(kinds: &[Fault], random: &mut StdRng) -> Vec<Fault> {
    let weight = |kind: &Fault| if kind.is_slow() { 1 } else { QUICK_WEIGHT };
    let count = random.random_range(1..=MOST_FAULTS_IN_A_ROUND);
    (0..count).map(|_| *kinds.choose_weighted(random, weight).expect("some kinds")).collect()
}

/// A fault comes either while others last, or while the pipeline is recovering from them.
fn interleave(faults: &[Fault], random: &mut StdRng) -> Round {
    let (mut steps, mut harmed) = (Vec::new(), Vec::<Victim>::new());
    for fault in faults {
        let is_mended = |victim: &mut Victim| *victim == fault.victim() || random.random_ratio(1, 3);
        steps.extend(harmed.extract_if(.., is_mended).map(Step::Mend));
        steps.push(Step::Strike(*fault, random.random()));
        harmed.push(fault.victim());
    }
    harmed.shuffle(random);
    steps.extend(harmed.into_iter().map(Step::Mend));
    steps.into_iter().map(|step| (Duration::from_millis(random.random_range(0..=LONGEST_PAUSE_MS)), step)).collect()
}
