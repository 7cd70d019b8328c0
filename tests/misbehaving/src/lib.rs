//! A connector for the tests of the sandbox, the conformance suite and the plugin store.
//!
//! Under `misbehaving:` it breaks a rule of the sandbox as soon as it is opened. Under `flawed:` it is the template, with
//! the flaw that its URL names, if any.

mod flaws;
mod misdeeds;

mod template {
    include!(concat!(env!("OUT_DIR"), "/template.rs"));
}

use std::hint::black_box;

use sqlflow_sdk::{
    Capability, CaptureMode, Connector, Descriptor, Fault, Result, Scheme, Secret, Source, SourceContext, Target,
    TargetContext,
};

/// The tests overwrite it in the component, to get other versions. One that ends in a flaw's name has that flaw.
const VERSION: &str = "1-------------------------------";

pub struct Misbehaving;

#[derive(serde::Deserialize, schemars::JsonSchema)]
pub struct Settings {
    misdeed: Option<String>,
    /// What the misdeed is done to.
    object: Option<String>,
    flaw: Option<String>,
    token: Option<Secret>,
}

impl Connector for Misbehaving {
    type Settings = Settings;

    fn describe() -> Descriptor {
        let schemes = ["misbehaving", "flawed"].map(|name| Scheme { name: name.into(), default_port: None });
        Descriptor {
            schemes: schemes.into(),
            capabilities: vec![Capability::Network, Capability::Folder, Capability::Sqlite, Capability::LogFiles],
            ..Descriptor::new("misbehaving", version()).source(&[CaptureMode::Log, CaptureMode::LogFiles]).target()
        }
    }

    fn open_source(context: SourceContext, settings: Settings) -> Result<Box<dyn Source>> {
        if let Some(misdeed) = &settings.misdeed {
            let got = misdeeds::commit(misdeed, &context.endpoint, &settings);
            return Err(Fault::needs_operator("survived", format!("it got {got}")));
        }
        flaws::source(context, flaw(settings))
    }

    fn open_target(context: TargetContext, settings: Settings) -> Result<Box<dyn Target>> {
        flaws::target(context, flaw(settings))
    }
}

fn version() -> &'static str {
    black_box(VERSION).trim_end_matches('-')
}

fn flaw(settings: Settings) -> String {
    settings.flaw.unwrap_or_else(|| version().split_once('-').unwrap_or_default().1.to_owned())
}

sqlflow_sdk::export!(Misbehaving);
