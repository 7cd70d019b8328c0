//! An agent's copies of the control plane's plugins.
//!
//! Only WebAssembly crosses the network. Each time that it is loaded, from there or from disk, it must have the pinned
//! digest, a signature by a key that this agent trusts, and the manifest that was approved. Then it is compiled here.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use sqlflow_control::client::Client;
use sqlflow_control::plugin::{Digest, PublicKey, Release, bad_plugin};
use sqlflow_control::state_file;
use sqlflow_control::status::Fault;
use tokio::sync::OnceCell;

use crate::sandbox::{Connector, Sandbox, read_component};

/// A version that was only tried is often pinned a moment later.
const UNPINNED_KEPT_FOR: Duration = Duration::from_secs(3600);

type Slot = OnceCell<Arc<Connector>>;

pub struct Library {
    folder: PathBuf,
    trusted_keys: Vec<PublicKey>,
    client: Client,
    /// A connector stays in memory for as long as a pipeline has it pinned.
    slots: Mutex<HashMap<Digest, Weak<Slot>>>,
}

/// A version that a pipeline is to run. It is fetched when it is first used.
#[derive(Clone)]
pub struct Pinned {
    pub release: Release,
    library: Arc<Library>,
    slot: Arc<Slot>,
}

impl Library {
    pub fn new(state_dir: &Path, trusted_keys: Vec<PublicKey>, client: Client) -> Arc<Library> {
        Arc::new(Library { folder: state_dir.join("plugins"), trusted_keys, client, slots: Mutex::default() })
    }

    pub fn pin(self: &Arc<Self>, release: &Release) -> Pinned {
        let mut slots = self.slots.lock().expect("no panic under the lock");
        slots.retain(|_, slot| slot.strong_count() > 0);
        let slot = slots.get(&release.digest).and_then(Weak::upgrade).unwrap_or_default();
        slots.insert(release.digest, Arc::downgrade(&slot));
        Pinned { release: release.clone(), library: self.clone(), slot }
    }

    /// Removes the files of all other versions.
    pub fn keep_only<'a>(&self, pinned: impl Iterator<Item = &'a Release>) {
        let kept: Vec<_> = pinned.map(|release| self.file(release.digest)).collect();
        for file in fs::read_dir(&self.folder).into_iter().flatten().flatten().filter(|it| !kept.contains(&it.path())) {
            let age = file.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > UNPINNED_KEPT_FOR) {
                fs::remove_file(file.path()).ok();
            }
        }
    }

    fn file(&self, digest: Digest) -> PathBuf {
        self.folder.join(format!("{}.wasm", hex::encode(digest.0)))
    }

    async fn component(&self, release: &Release) -> Result<Vec<u8>, Fault> {
        let (file, label) = (self.file(release.digest), release.manifest.label());
        if let Some(kept) = read_component(&file).ok().filter(|kept| Digest::of(kept) == release.digest) {
            return Ok(kept);
        }
        tracing::info!("fetching the plugin {label}");
        let fetched = self.client.component(release).await?;
        if Digest::of(&fetched) != release.digest {
            return Err(bad_plugin(label, "it has been altered, and no longer has the digest that was signed")
                .with_advice(
                    "Publish the same file again, and find out who has written to the control plane's store.",
                ));
        }
        let keep =
            || fs::create_dir_all(&self.folder).map_err(Into::into).and_then(|()| state_file::replace(&file, &fetched));
        keep().map(|()| fetched).map_err(|error| Fault::transient("state-unusable", format!("{error:#}")))
    }
}

impl Pinned {
    pub async fn connector(&self, sandbox: &Sandbox) -> Result<Arc<Connector>, Fault> {
        let (Pinned { release, library, slot }, label) = (self, self.release.manifest.label());
        release.require_trust(&library.trusted_keys, "this agent")?;
        let connector =
            slot.get_or_try_init(async || sandbox.load(&label, library.component(release).await?).await).await?;
        if connector.manifest != release.manifest {
            return Err(bad_plugin(label, "it describes itself otherwise than the manifest that was approved"));
        }
        Ok(connector.clone())
    }
}
