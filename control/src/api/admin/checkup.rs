//! Connection tests, and previews of what a pipeline would do.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::spec::DatabaseUrl;
use crate::status::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Source,
    Target,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ConnectionRequest {
    pub side: Side,
    pub url: DatabaseUrl,
    pub password_secret: Option<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Connected {
    pub agent: String,
    /// Without its password and parameters.
    pub url: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TableInfo {
    pub schema: String,
    pub name: String,
    pub estimated_rows: u64,
    /// Empty for a table without one.
    pub key: Vec<String>,
    #[serde(default)]
    #[schema(required)]
    pub columns: Vec<ColumnInfo>,
    /// The partitioned table at the top, for which rules are written.
    pub partition_of: Option<TableName>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ColumnInfo {
    pub name: String,
    pub source_type: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

/// What Prepare would do, and what stands in its way.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Plan {
    pub statements: Vec<String>,
    pub problems: Vec<String>,
    pub notes: Vec<String>,
}

/// The size of a load, from a sample of each table.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Estimate {
    pub rows: u64,
    pub payload_bytes: u64,
    /// At the lightest compression. A link that is the limit gets harder compression, and so somewhat fewer.
    pub wire_bytes: u64,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Checkup {
    /// Without its password and parameters.
    pub source: String,
    /// It has no statements once any target has begun.
    pub plan: Option<Plan>,
    pub tables: Option<u64>,
    pub estimate: Option<Estimate>,
    pub targets: Vec<TargetCheckup>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TargetCheckup {
    pub name: String,
    pub url: String,
    /// None for one that has begun to load.
    pub plan: Option<Plan>,
    pub is_loaded: bool,
    /// Of the tables that do not keep the source's own definition.
    #[serde(default)]
    #[schema(required)]
    pub columns: Vec<ColumnMapping>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ColumnMapping {
    /// These two as the source has them.
    pub column: String,
    pub source_type: String,
    pub target_column: String,
    pub target_type: String,
    /// What the source's column can hold and the target's cannot.
    pub risks: Vec<String>,
    /// The mask or the rule that applies to it.
    pub rule: Option<String>,
}

impl Checkup {
    pub fn add(&mut self, target: TargetCheckup) {
        if let Some(plan) = self.plan.as_mut().filter(|_| target.plan.is_none()) {
            plan.statements.clear();
        }
        self.targets.push(target);
    }

    /// Names the problems of all databases at once.
    pub fn verdict(&self) -> Result<(), Fault> {
        let targets = self.targets.iter().filter_map(|target| {
            let fault = Fault::not_ready("target", &target.plan.as_ref()?.problems)?;
            Some(if self.targets.len() > 1 { fault.of_target(&target.name) } else { fault })
        });
        let source = self.plan.as_ref().and_then(|plan| Fault::not_ready("source", &plan.problems));
        Fault::joined(source.into_iter().chain(targets)).map_or(Ok(()), Err)
    }
}
