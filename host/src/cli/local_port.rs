//! How a command reaches the `sqlflow run` that has a pipeline's folder: a loopback port, and a token that only the
//! folder's owner can read. One line of JSON goes each way, and hanging up takes the question back.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sqlflow_control::api::agent::{Achievement, Goal};
use sqlflow_control::status::Fault;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;

use crate::pipeline::{Capture, SourceDatabase};

const FILE: &str = "door.json";
const MAX_QUESTION_BYTES: u64 = 1 << 20;
const QUESTION_WAIT: Duration = Duration::from_secs(5);
const MAX_CALLERS: usize = 32;

#[derive(Serialize, Deserialize)]
struct Address {
    port: u16,
    token: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Question {
    pub goal: Goal,
    /// None is all.
    pub target: Option<String>,
}

impl Question {
    pub async fn put_to(self, capture: &Capture) -> Result<Achievement, Fault> {
        if let Some(name) = self.target.as_ref().filter(|name| !capture.progress().contains_key(*name)) {
            return Err(Fault::needs_operator("no-such-target", format!("the pipeline has no target named {name}")));
        }
        capture.reach(self.goal, |name| self.target.as_ref().is_none_or(|wanted| wanted == name)).await
    }
}

pub async fn serve(source: &SourceDatabase, capture: &Capture) -> anyhow::Result<Infallible> {
    capture.occupy()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = Address { port: listener.local_addr()?.port(), token: hex::encode(rand::random::<[u8; 32]>()) };
    source.site.folder(&source.pipeline).write(FILE, &address)?;
    let mut callers = FuturesUnordered::new();
    loop {
        tokio::select! {
            Ok((stream, _)) = listener.accept(), if callers.len() < MAX_CALLERS => callers.push(answer(stream, &address.token, capture)),
            Some(_) = callers.next() => {}
            else => tokio::time::sleep(QUESTION_WAIT).await,
        }
    }
}

async fn answer(mut stream: TcpStream, token: &str, capture: &Capture) -> Option<()> {
    let ((reader, mut writer), mut line) = (stream.split(), String::new());
    let mut reader = BufReader::new(reader.take(MAX_QUESTION_BYTES));
    timeout(QUESTION_WAIT, reader.read_line(&mut line)).await.ok()?.ok()?;
    let (_, question) = serde_json::from_str::<(String, Question)>(&line)
        .ok()
        .filter(|(it, _)| Sha256::digest(it) == Sha256::digest(token))?;
    tokio::select! {
        answer = question.put_to(capture) => writer.write_all(&serde_json::to_vec(&answer).ok()?).await.ok(),
        _ = reader.read_u8() => None,
    }
}

/// None if no other process has the pipeline.
pub async fn ask(source: &SourceDatabase, question: &Question) -> anyhow::Result<Option<Achievement>> {
    let folder = source.site.folder(&source.pipeline);
    let Err(taken) = folder.lock() else { return Ok(None) };
    let Address { port, token } = folder.read(FILE)?.ok_or(taken.clone())?;
    let (mut stream, mut answer) =
        (TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await.map_err(|_| taken)?, Vec::new());
    stream.write_all(format!("{}\n", serde_json::to_string(&(token, question))?).as_bytes()).await?;
    stream.read_to_end(&mut answer).await.ok();
    let ended =
        |_| Fault::transient("interrupted", "the `sqlflow run` that has this pipeline ended before it answered");
    Ok(Some(serde_json::from_slice::<Result<_, Fault>>(&answer).map_err(ended)??))
}
