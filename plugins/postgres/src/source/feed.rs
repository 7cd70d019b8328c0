//! Where pgoutput's messages come from.
//!
//! The walsender makes a system call for each message, which costs several times as much as decoding it. So a backlog is
//! read in bulk instead: a function decodes a window of the log from a temporary copy of the slot, and COPY sends the
//! result. The real slot only ever moves to what the host has released. Only the main stream reads or moves it: any
//! other has a temporary copy for its walsender too.

use std::ops::RangeInclusive;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use sqlflow_sdk::{Fault, Result};

use super::lsn::Lsn;
use super::{pgoutput, publication, server, slot};
use crate::sql::literal;
use crate::wire::{Block, Connection, Copied, Settings, sqlstate};

/// A smaller backlog does not repay a session and a slot of its own.
const BULK_FROM_BYTES: u64 = 8 << 20;
/// The server keeps a window's result in a temporary file, and sends none of it before it has all.
const WINDOW_BYTES: u64 = 512 << 20;
/// A window ends at the first commit past so many messages. The first is short so that the target soon has work, and
/// each is twice the last.
const WINDOW_MESSAGES: RangeInclusive<u32> = 125_000..=1_000_000;
/// The walsender begins by decoding all that is unreleased once more. So after the last window it waits, this long at
/// most, for the target to catch up: until then newer changes would only queue anyway.
const MAX_REST: Duration = Duration::from_secs(10);
const REST_STEP: Duration = Duration::from_millis(10);
/// Each window is decoded from where the oldest open transaction began. Past this, the walsender is cheaper, and it
/// needs no room for a whole result.
const MAX_REREAD_BYTES: u64 = 1 << 30;
/// Moving the real slot reads its log once more, so in bulk it moves in steps.
const RELEASE_STEP_BYTES: u64 = 1 << 30;

/// Well under any `wal_sender_timeout` in use. A request for a reply may be queued behind data, so it is not enough.
const STATUS_INTERVAL: Duration = Duration::from_millis(500);

/// Large transactions decode almost three times faster while they need not spill to disk.
const DECODING_MEMORY: (&str, &str) = ("logical_decoding_work_mem", "256MB");

/// How a stream stands to the pipeline's slot.
#[derive(Clone, Copy)]
pub struct Access {
    pub is_main: bool,
    pub term: Option<u64>,
}

impl Access {
    /// Fails if a later term has begun. Otherwise the main stream of a term has the slot to itself.
    pub fn assert(self, connection: &mut Connection, name: &str) -> Result<()> {
        publication::enter_term(connection, name, self.term)?;
        if self.is_main && self.term.is_some() { slot::end_reader(connection, name) } else { Ok(()) }
    }
}

pub struct Feed {
    settings: Settings,
    /// The name of both the publication and the slot.
    name: String,
    access: Access,
    /// Whether values come in their binary forms.
    binary: bool,
    mode: Mode,
    may_read_in_bulk: bool,
    released: Lsn,
    /// The host waits for the stream to pass this.
    awaited: Lsn,
    status_due: Instant,
}

enum Mode {
    Walsender(Connection),
    Bulk { session: Connection, slot: String, step: Step },
}

#[derive(Clone, Copy)]
enum Step {
    Reading {
        messages: u32,
    },
    Resting {
        at: Lsn,
        until: Instant,
    },
    /// The real slot is being moved to where the last window ended.
    Releasing,
}

pub enum Fed {
    /// Each a replication message.
    Live(Block),
    /// Each a row of a binary COPY.
    Bulk(Block),
    /// Every transaction that committed before this has been given.
    Reached(Lsn),
    Nothing,
}

impl Feed {
    /// `session` is a replication session that was checked to be with the right server.
    pub fn open(
        settings: &Settings,
        session: Connection,
        connection: &mut Connection,
        name: &str,
        access: Access,
        start: Lsn,
        binary: bool,
    ) -> Result<Self> {
        let (settings, name, mode) = (settings.clone(), name.to_owned(), Mode::Walsender(session));
        let mut feed = Self {
            settings,
            name,
            access,
            binary,
            mode,
            may_read_in_bulk: true,
            released: Lsn::default(),
            awaited: Lsn::default(),
            status_due: Instant::now(),
        };
        if feed.try_bulk(connection, start)? {
            access.assert(connection, &feed.name)?;
        } else {
            feed.start_walsender(connection, start)?;
        }
        Ok(feed)
    }

    /// `position` is the last transaction boundary that was read.
    pub fn read(&mut self, connection: &mut Connection, position: Lsn, deadline: Instant) -> Result<Fed> {
        match &mut self.mode {
            Mode::Walsender(session) => match session.read_copy(Some(deadline))? {
                Copied::Block(block) => Ok(Fed::Live(block)),
                Copied::Nothing => Ok(Fed::Nothing),
                Copied::End => Err(Fault::transient("connection-lost", "the server ended the replication stream")),
            },
            Mode::Bulk { step: Step::Resting { at, until }, .. } => {
                if *at < self.awaited {
                    self.start_window(position, *WINDOW_MESSAGES.end())?;
                } else if Instant::now() >= *until {
                    self.return_to_walsender(connection, position)?;
                } else {
                    sleep(deadline.saturating_duration_since(Instant::now()).min(REST_STEP));
                }
                Ok(Fed::Nothing)
            }
            Mode::Bulk { session, step: Step::Releasing, .. } => {
                // The walsender's own checks explain a slot that could not be moved.
                session.await_query().ok();
                self.return_to_walsender(connection, position).map(|()| Fed::Nothing)
            }
            Mode::Bulk { session, slot, step: Step::Reading { messages } } => match session.read_copy(Some(deadline)) {
                Ok(Copied::Block(block)) => Ok(Fed::Bulk(block)),
                Ok(Copied::Nothing) => Ok(Fed::Nothing),
                Ok(Copied::End) => {
                    let (span, messages) = (slot::span(session, slot)?, *messages);
                    self.after_window(connection, span, messages).map(|()| Fed::Reached(span.confirmed))
                }
                // Such as a full disk, or temp_file_limit. These come before any of the window's messages.
                Err(fault) if sqlstate(&fault).starts_with("53") => {
                    self.give_up_bulk(&fault);
                    self.return_to_walsender(connection, position).map(|()| Fed::Nothing)
                }
                Err(fault) => Err(fault),
            },
        }
    }

    /// Changes to reading in bulk if the walsender has fallen far behind. Only at a transaction boundary, and then
    /// whatever was read past `position` is void.
    pub fn catch_up(&mut self, connection: &mut Connection, position: Lsn) -> Result<bool> {
        Ok(matches!(self.mode, Mode::Walsender(_)) && self.try_bulk(connection, position)?)
    }

    pub fn has_backlog(&self) -> bool {
        matches!(self.mode, Mode::Bulk { step: Step::Reading { .. }, .. })
    }

    /// Keeps a resting feed reading until it has passed `position`.
    pub fn await_position(&mut self, position: Lsn) {
        self.awaited = self.awaited.max(position);
    }

    pub fn release(&mut self, through: Lsn) -> Result<()> {
        self.released = self.released.max(through);
        if let Mode::Bulk { session, step, .. } = &mut self.mode
            && let Step::Resting { at, until } = step
            && *at <= through
        {
            *until = Instant::now();
            if self.access.is_main {
                *step = Step::Releasing;
                // Not waited for, so it also happens if the host stops now.
                session.send_query(&slot::advance_statements(&self.name, through))?;
            }
        }
        Ok(())
    }

    pub fn send_status_if_due(&mut self, received: Lsn) -> Result<()> {
        if Instant::now() >= self.status_due { self.send_status(received) } else { Ok(()) }
    }

    pub fn send_status(&mut self, received: Lsn) -> Result<()> {
        self.status_due = Instant::now() + STATUS_INTERVAL;
        match &mut self.mode {
            Mode::Walsender(session) => {
                session.write_copy(&pgoutput::status_update(received, self.released, now_micros()))
            }
            Mode::Bulk { .. } => Ok(()),
        }
    }

    fn try_bulk(&mut self, connection: &mut Connection, position: Lsn) -> Result<bool> {
        if !(self.may_read_in_bulk && is_worth_a_window(slot::span(connection, &self.name)?, position)) {
            return Ok(false);
        }
        let (session, slot) = match self.copy_slot(connection, position) {
            Ok(copy) => copy,
            // Most likely no slot or no connection is free. Any real trouble stops the walsender too.
            Err(fault) => {
                self.give_up_bulk(&fault);
                return Ok(false);
            }
        };
        let messages = *WINDOW_MESSAGES.start();
        self.mode = Mode::Bulk { session, slot, step: Step::Reading { messages } };
        self.start_window(position, messages).map(|()| true)
    }

    fn copy_slot(&self, connection: &mut Connection, position: Lsn) -> Result<(Connection, String)> {
        let mut session = Connection::open(&self.settings)?;
        server::require_same(&mut session, connection)?;
        session.set_unless_configured(DECODING_MEMORY)?;
        let slot = slot::copy(&mut session, &self.name)?;
        slot::verify(&mut session, &slot, position)?;
        if slot::span(&mut session, &slot)?.confirmed < position {
            session.run(&slot::advance_statements(&slot, position))?;
        }
        Ok((session, slot))
    }

    fn start_window(&mut self, from: Lsn, messages: u32) -> Result<()> {
        let Mode::Bulk { session, slot, step } = &mut self.mode else { unreachable!("windows are read in bulk") };
        *step = Step::Reading { messages };
        let (slot, end, publication, binary) =
            (literal(slot), Lsn(from.0 + WINDOW_BYTES), literal(&self.name), self.binary);
        session.send_query(&format!(
            "COPY (SELECT data FROM pg_logical_slot_get_binary_changes({slot}, '{end}', {messages},
                   'proto_version', '1', 'publication_names', {publication}, 'binary', '{binary}')) TO STDOUT (FORMAT binary)"
        ))
    }

    fn after_window(&mut self, connection: &mut Connection, span: slot::Span, messages: u32) -> Result<()> {
        if !is_worth_a_window(span, span.confirmed) {
            // What is left is little, or better left to the walsender.
            if let Mode::Bulk { step, .. } = &mut self.mode
                && span.confirmed.0 + BULK_FROM_BYTES > span.log_end.0
            {
                *step = Step::Resting { at: span.confirmed, until: Instant::now() + MAX_REST };
                return Ok(());
            }
            return self.return_to_walsender(connection, span.confirmed);
        }
        if self.access.is_main && self.released.0 > slot::span(connection, &self.name)?.confirmed.0 + RELEASE_STEP_BYTES
        {
            connection.run(&slot::advance_statements(&self.name, self.released))?;
        }
        self.start_window(span.confirmed, (2 * messages).min(*WINDOW_MESSAGES.end()))
    }

    fn give_up_bulk(&mut self, fault: &Fault) {
        eprintln!("the backlog is read more slowly, since it cannot be read in bulk: {}", fault.message);
        self.may_read_in_bulk = false;
    }

    fn return_to_walsender(&mut self, connection: &mut Connection, position: Lsn) -> Result<()> {
        let mut session = Connection::open_replication(&self.settings)?;
        server::require_same(&mut session, connection)?;
        self.mode = Mode::Walsender(session);
        self.start_walsender(connection, position)
    }

    fn start_walsender(&mut self, connection: &mut Connection, position: Lsn) -> Result<()> {
        let Mode::Walsender(session) = &mut self.mode else { unreachable!("the session was just opened") };
        session.set_unless_configured(DECODING_MEMORY)?;
        self.access.assert(connection, &self.name)?;
        let slot = if self.access.is_main {
            slot::wait_until_free(connection, &self.name).map(|_| self.name.clone())
        } else {
            slot::copy(session, &self.name)
        };
        slot::start_replication(session, connection, (&slot?, &self.name), position, self.binary)
    }
}

/// Both the window and the return to the walsender read again from the slot's restart point.
fn is_worth_a_window(span: slot::Span, position: Lsn) -> bool {
    let (backlog, reread) = (span.log_end.0.saturating_sub(position.0), position.0.saturating_sub(span.restart.0));
    backlog >= BULK_FROM_BYTES.max(reread / 8) && reread <= MAX_REREAD_BYTES
}

pub fn now_micros() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}
