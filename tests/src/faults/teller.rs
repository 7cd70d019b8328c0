//! Moves money on the source.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::books::ACCOUNTS;
use super::engine::Engine;
use super::worker::{Crashable, Trouble, Worker};

/// Each look reads every transfer, so a higher rate would leave a long run with few looks.
const PAUSE: Duration = Duration::from_millis(25);

pub fn start(source: &Crashable<impl Engine>, seed: u64) -> Worker {
    let mut random = StdRng::seed_from_u64(seed);
    Worker::start(source, move |client| {
        let [payer, payee, amount] = [ACCOUNTS, ACCOUNTS, 99].map(|most| random.random_range(1..=most));
        let transfer = format!(
            "BEGIN;
             UPDATE account SET balance = balance - {amount} WHERE id = {payer};
             INSERT INTO transfer VALUES ({payer}, {payee}, {amount});
             UPDATE account SET balance = balance + {amount} WHERE id = {payee};
             COMMIT; SELECT 'committed'"
        );
        client.ask(&transfer).map(|_| PAUSE).map_err(Trouble::Sql)
    })
}
