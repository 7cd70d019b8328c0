//! The commands for plugins: an author's, which need no control plane, and those for its store.

mod author;
mod describe;
mod store;

use std::path::PathBuf;

use clap::Subcommand;
use sqlflow_control::spec::PipelineName;

use super::remote::Remote;
use crate::plugins::project::Language;

#[derive(Subcommand)]
pub enum PluginCommand {
    /// Make a project with a small working source and target
    New {
        /// Of the connector, its URL scheme and its folder
        name: PathBuf,
        /// What it is written in
        #[arg(long, default_value = "rust")]
        language: Language,
    },
    /// Build a project into one component, FOLDER.wasm
    Build {
        /// The plugin's project
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Run the conformance suite
    Test(author::TestArguments),
    /// Show what a component is and what it asks for
    Inspect {
        /// A file, or the name of a built-in connector
        plugin: PathBuf,
    },
    /// Print the public half of your signing key, for agents' --trust-key
    Key(store::KeyArguments),
    /// Sign a component, and store it in the control plane
    Publish {
        #[arg(value_name = "FILE.wasm")]
        /// The component, as `sqlflow plugin build` has written it
        file: PathBuf,
        #[command(flatten)]
        key: store::KeyArguments,
    },
    /// List the control plane's plugins
    List,
    /// Let pipelines use a version, with the capabilities that it asks for
    Approve {
        /// The plugin's name
        name: String,
        /// As `sqlflow plugin list` shows it
        version: String,
    },
    /// Remove a version that no pipeline runs
    Remove {
        /// The plugin's name
        name: String,
        /// As `sqlflow plugin list` shows it
        version: String,
    },
    /// Have a pipeline run another version. One that fails to start is rolled back
    Upgrade {
        /// The pipeline's name
        pipeline: PipelineName,
        /// The plugin's name
        name: String,
        /// Or a digest [default: the one that was published last]
        version: Option<String>,
    },
    /// Have a pipeline run the version that it ran before
    Rollback {
        /// The pipeline's name
        pipeline: PipelineName,
        /// The plugin's name
        name: String,
    },
}

pub async fn run(Remote { access, command }: Remote<PluginCommand>) -> anyhow::Result<()> {
    match command {
        PluginCommand::New { name, language } => author::new(&name, language),
        PluginCommand::Build { folder } => author::build(&folder, access.json).await,
        PluginCommand::Test(arguments) => author::test(arguments, access.json).await,
        PluginCommand::Inspect { plugin } => author::inspect(&plugin, access.json).await,
        PluginCommand::Key(key) => store::key(&key, access.json),
        PluginCommand::Publish { file, key } => store::publish(&access, &file, &key).await,
        PluginCommand::List => store::list(&access).await,
        PluginCommand::Approve { name, version } => store::approve(&access, &name, &version).await,
        PluginCommand::Remove { name, version } => store::remove(&access, &name, &version).await,
        PluginCommand::Upgrade { pipeline, name, version } => {
            store::show_swap(&access, &name, &access.open()?.0.upgrade(&pipeline, &name, version).await?)
        }
        PluginCommand::Rollback { pipeline, name } => {
            store::show_swap(&access, &name, &access.open()?.0.roll_back(&pipeline, &name).await?)
        }
    }
}
