use std::collections::BTreeMap;

use super::run;
use super::world::Flaw;

const SEEDS_BY_DEFAULT: u64 = 100;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

pub fn only_seed() -> Option<u64> {
    setting("SQLFLOW_SEED")
}

#[test]
fn every_transaction_arrives_once_in_order_and_whole() {
    let seeds = only_seed().map_or(0..setting("SQLFLOW_SEEDS").unwrap_or(SEEDS_BY_DEFAULT), |seed| seed..seed + 1);
    let (mut tally, mut failures) = (BTreeMap::<_, u64>::new(), Vec::new());
    for seed in seeds.clone() {
        match run(seed, None) {
            Ok(history) => history.iter().for_each(|event| *tally.entry(event.kind).or_default() += 1),
            Err(failure) => {
                println!("{failure}");
                failures.push(seed);
            }
        }
    }
    assert!(failures.is_empty(), "seeds {failures:?} fail; to see one run: SQLFLOW_SEED=N ./dev simulate");
    println!("seeds {seeds:?} pass, with {tally:#?}");

    let hard_cases = [
        "damage found",
        "no room on the disk",
        "quota reached",
        "replay dropped",
        "rollback",
        "silence noticed",
        "source read again",
        "uncommitted parts released",
    ];
    for kind in hard_cases.into_iter().filter(|_| seeds.end - seeds.start >= SEEDS_BY_DEFAULT) {
        assert!(tally.contains_key(kind), "no run came to this: {kind}");
    }
}

#[test]
fn one_seed_gives_one_run() {
    for seed in 0..8 {
        assert!(run(seed, None).unwrap() == run(seed, None).unwrap(), "seed {seed} gave two runs");
    }
    assert!(run(0, None).unwrap() != run(1, None).unwrap());
}

#[test]
fn a_broken_checkpoint_fails_the_simulation() {
    for (flaw, symptom) in [
        (Flaw::CheckpointAfterRows, "a row is repeated, or one is skipped"),
        (Flaw::CheckpointBeforeRows, "a row is repeated, or one is skipped"),
        (Flaw::CommitInsideTransaction, "a transaction is partly visible"),
        (Flaw::ReleaseWhatIsOnlySpooled, "the source has released log"),
    ] {
        let failure = (0..SEEDS_BY_DEFAULT).find_map(|seed| run(seed, Some(flaw)).err()).unwrap_or_default();
        assert!(failure.starts_with("seed ") && failure.contains(symptom), "{flaw:?} gave {failure:?}");
    }
}
