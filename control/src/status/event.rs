//! An entry in a pipeline's history.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::PipelineName;
use crate::time::Timestamp;

const MAX_MESSAGE_CHARS: usize = 2000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Random, so that an event that is reported twice is stored once.
    pub id: String,
    pub at: Timestamp,
    pub pipeline: PipelineName,
    pub target: Option<String>,
    pub kind: EventKind,
    pub message: String,
}

impl Event {
    pub fn now(pipeline: &PipelineName, target: Option<&str>, kind: EventKind, message: impl fmt::Display) -> Event {
        Event {
            id: hex::encode(rand::random::<[u8; 12]>()),
            at: Timestamp::now(),
            pipeline: pipeline.clone(),
            target: target.map(str::to_owned),
            kind,
            message: message.to_string().chars().take(MAX_MESSAGE_CHARS).collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    Created,
    Changed,
    Started,
    Paused,
    TargetAdded,
    TargetRemoved,
    Loading,
    Streaming,
    Restarting,
    Failed,
    LinkDown,
    LinkUp,
    OwnReader,
    SharedReader,
    SchemaChanged,
    /// A table is loaded beside the stream, or has been.
    TableLoading,
    TableLoaded,
    RowSetAside,
    Verified,
    Warning,
    Cutover,
    /// A copy with no stream is whole.
    Finished,
    Takeover,
    Broker,
    PluginSwapped,
    PluginRolledBack,
}

display_as_serialized!(EventKind);
