//! What the agents say to each other beside the records, and what ends a link.

use serde::{Deserialize, Serialize};

use super::target::ConnectionLost;
use super::world::World;
use crate::link::{LaneReceiver, LaneSender, LinkError};
use crate::spool::{Point, SpoolError};
use crate::transfer::{Ticket, TransferError};

pub const CONTROL_LANE: u8 = 0;
pub const STREAM_LANE: u8 = 1;

#[derive(Serialize, Deserialize)]
pub enum Notice {
    Claimed { spool_tail: Point, ticket: Ticket },
    Flushed(u128),
}

impl Notice {
    pub async fn send(self, lane: &mut LaneSender) -> Result<(), Setback> {
        Ok(lane.send(postcard::to_stdvec(&self).unwrap().into()).await?)
    }

    pub async fn receive(lane: &mut LaneReceiver) -> Result<Notice, Setback> {
        Ok(postcard::from_bytes(&lane.recv().await?).unwrap())
    }
}

#[derive(Debug)]
pub enum Setback {
    Outage,
    Link(LinkError),
    Spool(SpoolError),
    LogReleased,
    TargetLost,
}

impl Setback {
    pub fn note(&self, world: &World) {
        match self {
            Setback::Link(error @ LinkError::Silent) => world.note("silence noticed", error),
            Setback::Spool(error) => world.note_spool_error(error),
            other => world.note("setback", format_args!("{other:?}")),
        }
    }
}

impl From<LinkError> for Setback {
    fn from(error: LinkError) -> Setback {
        assert!(!matches!(error, LinkError::Protocol(_)), "{error}");
        Setback::Link(error)
    }
}

impl From<SpoolError> for Setback {
    fn from(error: SpoolError) -> Setback {
        Setback::Spool(error)
    }
}

impl From<TransferError> for Setback {
    fn from(error: TransferError) -> Setback {
        match error {
            TransferError::Link(error) => error.into(),
            TransferError::Spool(error) => error.into(),
            TransferError::Malformed(_) => panic!("{error}"),
        }
    }
}

impl From<ConnectionLost> for Setback {
    fn from(_: ConnectionLost) -> Setback {
        Setback::TargetLost
    }
}
