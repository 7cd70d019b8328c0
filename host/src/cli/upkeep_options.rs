//! What `verify`, `reload`, `skip` and `cutover` take and say, with and without a control plane.

use clap::Args;

pub const CUT_OVER: &str = "The target has all that the source had committed, and is ready for writes.";
pub const RELOADED: &str = "The tables are loaded again, and streaming.";

#[derive(Args)]
pub struct TargetChoice {
    /// Only this target
    #[arg(long, value_name = "NAME")]
    pub target: Option<String>,
}

#[derive(Args)]
pub struct VerifyOptions {
    /// Only these tables, as table or schema.table; `*` is a wildcard
    #[arg(long = "table", value_name = "PATTERN")]
    pub tables: Vec<String>,
    /// Give the target the source's rows where they differ
    #[arg(long)]
    pub repair: bool,
    #[command(flatten)]
    pub choice: TargetChoice,
}

#[derive(Args)]
pub struct ReloadOptions {
    /// As table or schema.table; `*` is a wildcard
    #[arg(long = "table", value_name = "PATTERN", required = true)]
    pub tables: Vec<String>,
    #[command(flatten)]
    pub choice: TargetChoice,
}

#[derive(Args)]
pub struct CutoverOptions {
    /// Go ahead though the source is written to, rows or columns are left out, or the last verify found differences
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub choice: TargetChoice,
}
