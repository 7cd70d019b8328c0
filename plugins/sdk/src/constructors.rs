//! Ways to make the interface's records without naming every field.

use crate::*;

impl Descriptor {
    /// Neither a source nor a target yet. Its URLs are `NAME:PATH`.
    pub fn new(name: &str, version: &str) -> Self {
        Self {
            name: name.into(),
            version: version.into(),
            schemes: vec![Scheme { name: name.into(), default_port: None }],
            example_url: format!("{name}:/data/shop"),
            capture_modes: Vec::new(),
            is_target: false,
            settings_schema: String::new(),
            capabilities: Vec::new(),
        }
    }

    /// Its URLs name a server, which it may connect to, and begin with one of `schemes`.
    pub fn server(self, schemes: &[&str], default_port: u16) -> Self {
        let scheme = |name: &&str| Scheme { name: name.to_string(), default_port: Some(default_port) };
        let example_url = format!("{}://USER:PASSWORD@HOST:PORT/DATABASE", schemes.first().unwrap_or(&&*self.name));
        Self { schemes: schemes.iter().map(scheme).collect(), example_url, ..self }.needs(Capability::Network)
    }

    pub fn example_url(self, url: &str) -> Self {
        Self { example_url: url.into(), ..self }
    }

    /// With its best capture mode first.
    pub fn source(self, capture_modes: &[CaptureMode]) -> Self {
        Self { capture_modes: capture_modes.into(), ..self }
    }

    pub fn target(self) -> Self {
        Self { is_target: true, ..self }
    }

    pub fn needs(mut self, capability: Capability) -> Self {
        self.capabilities.push(capability);
        self
    }
}

impl Column {
    /// It may be NULL.
    pub fn new(name: &str, logical_type: LogicalType) -> Self {
        let native_type = logical_type.name();
        Self { name: name.into(), logical_type, native_type, nullable: true, domain: None }
    }
}

impl Table {
    /// Gives it a key of the columns at these places, in which no row may have NULL.
    pub fn keyed_by(mut self, places: &[u16]) -> Self {
        places.iter().for_each(|place| self.columns[usize::from(*place)].nullable = false);
        Self { key: places.into(), ..self }
    }
}

impl Catalog {
    pub fn of(tables: Vec<Table>) -> Self {
        Self { tables, ..Self::default() }
    }

    pub fn table(&self, id: TableId) -> Result<&Table> {
        self.tables.iter().find(|table| table.id == id).ok_or_else(|| Fault::unknown_table(id))
    }

    /// As a target has it that holds every value of each column's own type.
    pub fn unconverted(mut self) -> Self {
        for column in self.tables.iter_mut().flat_map(|table| &mut table.columns) {
            column.native_type = column.logical_type.name();
            if let Some(domain) = &mut column.domain {
                domain.oddities.retain(|oddity| *oddity != Oddity::AnyType);
                domain.collation = None;
            }
        }
        Self::of(self.tables)
    }
}

#[expect(clippy::derivable_impls, reason = "the struct is generated")]
impl Default for Catalog {
    fn default() -> Self {
        Self { dialect: String::new(), native: String::new(), tables: Vec::new(), notes: Vec::new() }
    }
}

impl Plan {
    /// With no statements and no notes.
    pub fn with_problems(problems: impl IntoIterator<Item = String>) -> Self {
        Self { statements: Vec::new(), problems: problems.into_iter().collect(), notes: Vec::new() }
    }
}

impl From<u64> for Order {
    fn from(minor: u64) -> Self {
        Self { major: 0, minor }
    }
}

impl Position {
    /// For a log in which one number says it all. `source` tells this log from any other.
    pub fn new(source: &str, number: u64) -> Self {
        Self { source: source.into(), order: number.into(), resume: Vec::new() }
    }

    /// The number given to [`new`](Self::new). A position in another log is a fault.
    pub fn number_in(&self, source: &str) -> Result<u64> {
        if self.source == source {
            return Ok(self.order.minor);
        }
        Err(Fault::needs_operator("different-server", "this is not the source that the pipeline was loaded from")
            .advise("Correct the URL, or reset the pipeline and load again."))
    }
}

impl From<Position> for Snapshot {
    fn from(position: Position) -> Self {
        Self { position, handle: String::new() }
    }
}
