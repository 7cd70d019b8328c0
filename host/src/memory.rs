//! Keeps the process under its memory limit.
//!
//! The host's own queues and mappings have fixed bounds, which each side of a pipeline reserves when it starts, together
//! with what its connectors usually need. Connectors are metered as they grow. Past their reservation they draw on what
//! nobody has reserved, so one pipeline's large value can never fail another's ordinary work.

use std::ops::{Add, Mul};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Context;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

pub const MIB: u64 = 1 << 20;
pub const MIN_LIMIT_BYTES: u64 = 512 * MIB;
/// The program, its compiled connectors and its threads.
const PROCESS_BYTES: u64 = 96 * MIB;
/// A connector grows past this only for a large value, and the host then holds copies of that value too.
pub const ORDINARY_GUEST_BYTES: u64 = 80 * MIB;
/// A batch passes this only with a large value.
pub const ORDINARY_BATCH_BYTES: usize = 8 << 20;

pub struct Budget {
    pub limit_bytes: u64,
    free_bytes: Mutex<u64>,
}

impl Budget {
    /// With no limit given, it leaves a fifth of the machine or of the cgroup to the page cache and to others.
    pub fn new(limit_bytes: Option<u64>) -> anyhow::Result<Arc<Budget>> {
        let limit_bytes = match limit_bytes {
            Some(bytes) => bytes,
            None => available_bytes().context("cannot tell this machine's memory; give --memory-limit")? / 5 * 4,
        };
        Ok(Arc::new(Budget { limit_bytes, free_bytes: Mutex::new(limit_bytes.saturating_sub(PROCESS_BYTES)) }))
    }

    /// One that has reserved nothing yet.
    pub fn allowance(self: &Arc<Self>) -> Arc<Allowance> {
        Arc::new(Allowance { budget: self.clone(), account: Mutex::default(), catalog_bytes: AtomicU64::new(0) })
    }

    pub fn free_bytes(&self) -> u64 {
        *locked(&self.free_bytes)
    }
}

fn available_bytes() -> Result<u64, sysinfo::Error> {
    let (mut system, own) = (System::new()?, sysinfo::Pid::from_u32(std::process::id()));
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, ProcessRefreshKind::nothing());
    let cgroups = [system.process(own).and_then(sysinfo::Process::cgroup_limits), system.cgroup_limits()];
    Ok(cgroups.into_iter().flatten().map(|cgroup| cgroup.total_memory).fold(system.total_memory(), u64::min))
}

#[derive(Clone, Copy, Default)]
pub struct Need {
    pub host_bytes: u64,
    pub guest_bytes: u64,
}

impl Need {
    pub const fn mebibytes(host: u64, guests: u64) -> Need {
        Need { host_bytes: host * MIB, guest_bytes: guests * MIB }
    }

    pub fn bytes(self) -> u64 {
        self.host_bytes + self.guest_bytes
    }
}

impl Add for Need {
    type Output = Need;

    fn add(self, other: Need) -> Need {
        Need { host_bytes: self.host_bytes + other.host_bytes, guest_bytes: self.guest_bytes + other.guest_bytes }
    }
}

impl Mul<usize> for Need {
    type Output = Need;

    fn mul(self, times: usize) -> Need {
        Need { host_bytes: self.host_bytes * times as u64, guest_bytes: self.guest_bytes * times as u64 }
    }
}

/// What one instance takes.
#[derive(Clone, Copy, Default)]
pub struct Footprint {
    pub guest_bytes: u64,
    /// Of a large batch that is on its way from it or to it.
    pub in_flight_bytes: u64,
}

impl Footprint {
    /// The host also holds copies of a large value that nobody counts, which the guest's growth stands in for.
    fn charge(self) -> u64 {
        self.guest_bytes + self.in_flight_bytes.max(self.guest_bytes.saturating_sub(ORDINARY_GUEST_BYTES))
    }
}

/// What one side of one pipeline holds of the budget.
pub struct Allowance {
    pub budget: Arc<Budget>,
    account: Mutex<Account>,
    /// What one copy of the pipeline's catalog takes, once that is known. Reservations grow with it.
    pub catalog_bytes: AtomicU64,
}

#[derive(Clone, Copy, Default)]
struct Account {
    reserved: Need,
    charged_bytes: u64,
}

impl Account {
    fn held_bytes(self) -> u64 {
        self.reserved.host_bytes + self.reserved.guest_bytes.max(self.charged_bytes)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shortfall {
    pub needed_bytes: u64,
    /// With what the allowance already holds.
    pub free_bytes: u64,
    pub limit_bytes: u64,
}

impl Allowance {
    /// Replaces the reservation. A smaller one is never refused.
    pub fn reserve(&self, need: Need) -> Result<(), Shortfall> {
        self.change(|account| account.reserved = need)
    }

    /// For an instance whose footprint changes. Shrinking is never refused.
    pub fn resize_guest(&self, from: Footprint, to: Footprint) -> Result<(), Shortfall> {
        self.change(|account| account.charged_bytes = account.charged_bytes - from.charge() + to.charge())
    }

    fn change(&self, change: impl FnOnce(&mut Account)) -> Result<(), Shortfall> {
        let (mut account, mut free) = (locked(&self.account), locked(&self.budget.free_bytes));
        let mut changed = *account;
        change(&mut changed);
        let (needed_bytes, free_bytes) = (changed.held_bytes(), *free + account.held_bytes());
        let shortfall = Shortfall { needed_bytes, free_bytes, limit_bytes: self.budget.limit_bytes };
        (*free, *account) = (free_bytes.checked_sub(needed_bytes).ok_or(shortfall)?, changed);
        Ok(())
    }
}

impl Drop for Allowance {
    fn drop(&mut self) {
        self.change(|account| *account = Account::default()).ok();
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic under the lock")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_pipelines_growth_never_takes_anothers_reservation() {
        let budget = Budget::new(Some(PROCESS_BYTES + 200 * MIB)).unwrap();
        let (greedy, modest) = (budget.allowance(), budget.allowance());
        modest.reserve(Need::mebibytes(30, 50)).unwrap();
        // 80 MiB count once, and the rest twice.
        let of = |guest, in_flight| Footprint { guest_bytes: guest * MIB, in_flight_bytes: in_flight * MIB };
        greedy.resize_guest(of(0, 0), of(100, 20)).unwrap();
        for (more, needed) in [(of(101, 0), 122), (of(100, 21), 121)] {
            let refusal = greedy.resize_guest(of(100, 20), more).unwrap_err();
            assert_eq!((refusal.needed_bytes, refusal.free_bytes), (needed * MIB, 120 * MIB));
        }
        modest.resize_guest(of(0, 0), of(50, 0)).unwrap();

        drop((greedy, modest));
        assert_eq!(budget.free_bytes(), 200 * MIB);
    }
}
