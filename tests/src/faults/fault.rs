//! The kinds of fault.

use std::fmt;

use super::Source;
use crate::Member::{self, Apply, Capture, Control};

pub const BROKER: Member = Member::Broker("broker");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fault {
    Kill(Member),
    Crash(Side),
    Cut(Link),
    /// Nothing more arrives on the link's connections, not even their end.
    Silence(Link),
    /// The agent is killed with changes in its spool, and comes back to none.
    DeleteSpool(Member),
    /// The same, but it comes back to a flipped bit or a file that is cut short.
    CorruptSpool(Member),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Source,
    Target,
}

/// From the capture agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Link {
    Relay,
    Broker,
}

/// What is out of action from a fault until it is mended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    Process(Member),
    Server(Side),
    Link(Link),
}

impl Fault {
    pub fn kinds(source: Source) -> Vec<Fault> {
        let mut kinds = vec![Fault::Kill(Control), Fault::Crash(Side::Source), Fault::Crash(Side::Target)];
        for agent in [Capture, Apply] {
            kinds.extend([Fault::Kill(agent), Fault::DeleteSpool(agent), Fault::CorruptSpool(agent)]);
        }
        kinds.extend([Fault::Cut(Link::Relay), Fault::Silence(Link::Relay)]);
        if source == Source::Mariadb {
            kinds.extend([Fault::Kill(BROKER), Fault::Cut(Link::Broker), Fault::Silence(Link::Broker)]);
        }
        kinds
    }

    pub(super) fn victim(self) -> Victim {
        match self {
            Fault::Kill(member) | Fault::DeleteSpool(member) | Fault::CorruptSpool(member) => Victim::Process(member),
            Fault::Crash(side) => Victim::Server(side),
            Fault::Cut(link) | Fault::Silence(link) => Victim::Link(link),
        }
    }

    /// Only the link's timeout of 20 seconds ends it.
    pub(super) fn is_slow(self) -> bool {
        matches!(self, Fault::Silence(_))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let victim = self.victim();
        match self {
            Fault::Kill(_) => write!(formatter, "kill -9 {victim}"),
            Fault::Crash(_) => write!(formatter, "crash {victim}"),
            Fault::Cut(_) => write!(formatter, "cut {victim}"),
            Fault::Silence(_) => write!(formatter, "silence {victim}"),
            Fault::DeleteSpool(_) => write!(formatter, "delete {victim} spool"),
            Fault::CorruptSpool(_) => write!(formatter, "corrupt {victim} spool"),
        }
    }
}

impl fmt::Display for Victim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Victim::Process(member) => member.name(),
            Victim::Server(Side::Source) => "source",
            Victim::Server(Side::Target) => "target",
            Victim::Link(Link::Relay) => "relay link",
            Victim::Link(Link::Broker) => "broker link",
        })
    }
}
