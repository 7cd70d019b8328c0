//! The log over the replication protocol.

use std::time::Duration;

use mysql_common::packets::ComBinlogDump;
use sqlflow_sdk::{Fault, Result};

use super::Place;
use super::event::HEADER_BYTES;
use super::listing::{self, Files};
use super::log::{Piece, Transport, ends_in_checksum};
use crate::wire::{Connection, Cursor, Packets, Settings, encoded, error_number, server_fault};

const ROTATE: u8 = 4;
const CANNOT_SEND_LOG: u16 = 1236;
/// A heartbeat is due each second.
const SILENCE_LIMIT: Duration = Duration::from_secs(30);
/// Each server reads its own names. A capability of 4 has MariaDB send its GTIDs as they are.
const SESSION: &str = "SET @master_binlog_checksum = @@global.binlog_checksum, @master_heartbeat_period = 1000000000, \
    @source_binlog_checksum = @@global.binlog_checksum, @source_heartbeat_period = 1000000000, \
    @mariadb_slave_capability = 4";

pub struct Dump {
    settings: Settings,
    stem: String,
    /// A server ends any other dump with the same, so it is random, and high to keep clear of real replicas'.
    replica_id: u32,
    packets: Option<Packets>,
    file: u32,
    /// Spent waiting since anything came.
    silence: Duration,
}

impl Dump {
    pub fn new(connection: &mut Connection, settings: Settings, stem: String) -> Result<Self> {
        let replica_id = connection.value::<u32>("SELECT crc32(uuid())")? | 1 << 31;
        Ok(Self { settings, stem, replica_id, packets: None, file: 0, silence: Duration::ZERO })
    }

    fn packets(&mut self) -> &mut Packets {
        self.packets.as_mut().expect("a place is sought first")
    }

    fn refused(&mut self, fault: Fault) -> Result<Option<Piece>> {
        match error_number(&fault) {
            // What a crash leaves. The next file shows whether there was one.
            Some(CANNOT_SEND_LOG) if fault.message.contains("truncated in the middle of event") => {
                self.seek(Place::start_of(self.file + 1)).map(|()| None)
            }
            // The next start finds out whether a file was purged or the log was reset.
            Some(CANNOT_SEND_LOG) => Err(Fault::transient(&fault.code, fault.message)),
            _ => Err(fault),
        }
    }
}

impl Transport for Dump {
    fn files(&mut self, connection: &mut Connection) -> Result<Files> {
        listing::on_server(connection)
    }

    fn seek(&mut self, place: Place) -> Result<()> {
        self.packets = None;
        let mut connection = Connection::open(&self.settings)?;
        connection.run(SESSION)?;
        // The command has only 32 bits for it. `Log` passes over the events that come too early.
        let offset = u32::try_from(place.offset).unwrap_or(Place::start_of(place.file).offset as u32);
        let name = place.file_name(&self.stem).into_bytes();
        let command = ComBinlogDump::new(self.replica_id).with_pos(offset).with_filename(name);
        connection.packets.command(&encoded(&command))?;
        (self.packets, self.file) = (Some(connection.packets), place.file);
        Ok(())
    }

    fn buffered(&mut self) -> Result<Option<Piece>> {
        let Some(packet) = self.packets().buffered() else { return Ok(None) };
        match &packet[..] {
            // A rotation with no time is how the server says where it goes on.
            [0, event @ ..] if event.starts_with(&[0, 0, 0, 0, ROTATE]) => {
                let mut fields = Cursor(if ends_in_checksum(event) { &event[..event.len() - 4] } else { event });
                let (_, offset) = (fields.take(HEADER_BYTES)?, fields.number(8)?);
                self.file = Place::named(&String::from_utf8_lossy(fields.0), "0")?.file;
                Ok(Some(Piece::File(Place { file: self.file, offset })))
            }
            [0, ..] => Ok(Some(Piece::Event(packet.slice(1..)))),
            [0xff, ..] => self.refused(server_fault(&packet)),
            _ => Err(Fault::transient("connection-lost", "the server has ended the stream")),
        }
    }

    fn fill(&mut self, _: &mut Connection, wait: Duration) -> Result<bool> {
        let has_more = self.packets().fill(Some(wait))?;
        self.silence = if has_more { Duration::ZERO } else { self.silence + wait };
        if self.silence > SILENCE_LIMIT {
            return Err(Fault::transient("connection-lost", "the server has sent no heartbeat for 30 seconds"));
        }
        Ok(has_more)
    }
}
