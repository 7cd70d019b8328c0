//! The key of hashed columns, and the record of how a target's rows were shaped.

use ring::hmac::{self, HMAC_SHA256, Key};
use serde::{Deserialize, Serialize};
use sqlflow_control::spec::Shaping;
use sqlflow_control::status::Fault;

use super::{History, Shaped, shape};
use crate::pipeline::SourceDatabase;
use crate::pipeline::database::read_secret;
use crate::sandbox::model::Catalog;

/// The seal would let a shorter one be guessed.
const MIN_SECRET_BYTES: usize = 16;

/// Rows with different seals must never meet in one target.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seal {
    /// As JSON, since rules are written in ways that the link's encoding cannot tell apart. None if there are none.
    rules: Option<String>,
    key_digest: Option<String>,
    pub copies_once: bool,
    #[serde(default)]
    pub history: History,
}

impl Seal {
    /// For a look at a pipeline that may have no key yet.
    pub fn keyless(source: &SourceDatabase) -> Seal {
        let rules = Some(source.spec.shaping()).filter(|rules| *rules != Shaping::default());
        let rules = rules.map(|rules| serde_json::to_string(&rules).expect("plain data"));
        Seal { rules, key_digest: None, copies_once: source.spec.copies_once(), history: History::default() }
    }

    pub fn of(source: &SourceDatabase) -> Result<Seal, Fault> {
        // No value has this text, which is not UTF-8.
        let key_digest = key(source)?.map(|key| hex::encode(&hmac::sign(&key, b"\xff").as_ref()[..8]));
        Ok(Seal { key_digest, ..Seal::keyless(source) })
    }

    pub fn with(self, history: History) -> Seal {
        Seal { history, ..self }
    }

    pub fn rules(&self) -> Result<Shaping, Fault> {
        let rules = self.rules.as_deref().map(serde_json::from_str).transpose();
        rules.map(Option::unwrap_or_default).map_err(|_| crate::pipeline::out_of_step())
    }

    pub fn shape(&self, catalog: &Catalog) -> Result<Shaped, Fault> {
        shape(catalog, &self.rules()?, &self.history)
    }

    /// The seal that is to follow `loaded`, if rules are spelt anew, or let go of columns that were held back.
    pub fn succeeding(source: &SourceDatabase, loaded: &Seal, catalog: &Catalog) -> Result<Option<Seal>, Fault> {
        let mut next = Seal::of(source)?.with(loaded.history.clone());
        next.require_same_as(loaded, catalog)?;
        next.history.release(catalog, &source.spec)?;
        if next == *loaded {
            return Ok(None);
        }
        next.history.revisions += 1;
        Ok(Some(next))
    }

    /// Other rules will do if they give the same rows.
    pub fn require_same_as(&self, loaded: &Seal, catalog: &Catalog) -> Result<(), Fault> {
        let (what, cure) = if self.copies_once != loaded.copies_once {
            ("`capture` has changed to or from \"none\"", "Change it back")
        } else if self.rules != loaded.rules
            && shape(catalog, &self.rules()?, &loaded.history).ok() != Some(loaded.shape(catalog)?)
        {
            ("masks, dropped columns or new names have changed", "Change them back")
        } else if self.key_digest.as_ref().zip(loaded.key_digest.as_ref()).is_some_and(|(own, loaded)| own != loaded) {
            ("the secret of hashed columns has changed", "Restore it in the secrets folder")
        } else {
            return Ok(());
        };
        Err(Fault::needs_operator("rules-changed", format!("{what} since the target was loaded")).with_advice(format!(
            "{cure}. Or load again: `sqlflow reset` (or `sqlflow pipeline delete`), drop the target's tables whose columns \
             change, and start with existing_rows = \"replace\"."
        )))
    }
}

/// None if no column is hashed. Without a control plane, the first use makes one, which even a reset leaves.
pub fn key(source: &SourceDatabase) -> Result<Option<Key>, Fault> {
    if !source.spec.shaping().hashes() {
        return Ok(None);
    }
    let secret = match (&source.spec.mask_secret, &source.mask_secret) {
        (Some(name), _) => read_secret(&source.site, name)?,
        (None, Some(secret)) => secret.clone(),
        (None, None) => {
            let name = format!("{}.mask", source.pipeline);
            source.site.make_secret(&name)?;
            read_secret(&source.site, &name)?
        }
    };
    if secret.len() < MIN_SECRET_BYTES {
        return Err(Fault::needs_operator(
            "bad-secret",
            format!("the mask's secret has under {MIN_SECRET_BYTES} characters"),
        )
        .with_advice("Make one with `openssl rand -hex 32`."));
    }
    Ok(Some(Key::new(HMAC_SHA256, secret.as_bytes())))
}
