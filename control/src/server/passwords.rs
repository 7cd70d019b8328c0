//! Hashing and checking users' passwords, and the limits on guessing them.

use std::collections::HashMap;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use argon2::password_hash::SaltString;
use argon2::password_hash::rand_core::OsRng;
use argon2::{Argon2, PasswordHash, PasswordHasher, PasswordVerifier};
use tokio::sync::Semaphore;

use crate::status::Fault;

const PASSWORD_CHARS: RangeInclusive<usize> = 12..=1024;
const WINDOW: Duration = Duration::from_mins(15);
const MAX_COUNTERS: usize = 100_000;
/// Each hash takes 19 MiB and a core.
const HASHES_AT_ONCE: usize = 2;

pub struct Passwords {
    /// When each guesser's window began, and its failed logins since.
    failures: Mutex<HashMap<Guesser, (Instant, u32)>>,
    hashing: Arc<Semaphore>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Guesser {
    At(IpAddr, String),
    From(IpAddr),
    Against(String),
}

impl Guesser {
    /// One address cannot use up a user's tries, and so cannot lock that user out elsewhere.
    fn limit(&self) -> u32 {
        match self {
            Guesser::At(..) => 5,
            Guesser::From(_) => 20,
            Guesser::Against(_) => 100,
        }
    }
}

impl Passwords {
    pub fn new() -> Passwords {
        Passwords { failures: Mutex::default(), hashing: Arc::new(Semaphore::new(HASHES_AT_ONCE)) }
    }

    pub async fn hash(&self, password: String) -> Result<String, Fault> {
        if !PASSWORD_CHARS.contains(&password.chars().count()) {
            return Err(Fault::bad_request(format!(
                "a password has {} to {} characters",
                PASSWORD_CHARS.start(),
                PASSWORD_CHARS.end()
            )));
        }
        Ok(self.compute(move || hash(&password)).await)
    }

    /// Takes as long for a user who has no `known_hash`, so that the time does not tell who exists.
    pub async fn check(
        &self,
        address: IpAddr,
        user: &str,
        password: String,
        known_hash: Option<String>,
    ) -> Result<(), Fault> {
        let user = format!("{user:.100}");
        let guessers = [Guesser::At(address, user.clone()), Guesser::From(address), Guesser::Against(user)];
        // Counted beforehand, or many at once would all get a try.
        self.count(&guessers)?;
        let is_right = self.compute(move || match known_hash.as_deref().map(PasswordHash::new) {
            Some(Ok(known)) => Argon2::default().verify_password(password.as_bytes(), &known).is_ok(),
            _ => {
                std::hint::black_box(hash(&password));
                false
            }
        });
        if !is_right.await {
            return Err(Fault::needs_operator("bad-login", "the user or the password is wrong"));
        }
        let mut failures = self.failures.lock().expect("no panic under the lock");
        failures.remove(&guessers[0]);
        for guesser in guessers {
            failures.entry(guesser).and_modify(|(_, count)| *count = count.saturating_sub(1));
        }
        Ok(())
    }

    fn count(&self, guessers: &[Guesser]) -> Result<(), Fault> {
        let mut failures = self.failures.lock().expect("no panic under the lock");
        failures.retain(|_, (since, _)| since.elapsed() < WINDOW);
        let blocked = guessers.iter().filter_map(|it| failures.get(it).filter(|(_, count)| *count >= it.limit()));
        let wait = blocked.map(|(since, _)| WINDOW.saturating_sub(since.elapsed())).max();
        if let Some(wait) = wait.or((failures.len() >= MAX_COUNTERS).then_some(WINDOW)) {
            let minutes = wait.as_secs().div_ceil(60);
            return Err(Fault::transient(
                "too-many-logins",
                format!("too many failed logins; try again in {minutes} minutes"),
            ));
        }
        guessers.iter().for_each(|guesser| failures.entry(guesser.clone()).or_insert((Instant::now(), 0)).1 += 1);
        Ok(())
    }

    async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let turn = self.hashing.clone().acquire_owned().await.expect("never closed");
        tokio::task::spawn_blocking(move || (work(), turn).0).await.expect("hashing does not panic")
    }
}

fn hash(password: &str) -> String {
    let salt = SaltString::generate(&mut OsRng);
    Argon2::default().hash_password(password.as_bytes(), &salt).expect("the default parameters").to_string()
}
