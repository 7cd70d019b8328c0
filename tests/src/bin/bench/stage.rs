//! The two servers, and the contenders that replicate between them.

use std::sync::Arc;
use std::time::Duration;

use sqlflow_tests::{Database, Fleet, Member, PipelineFile, Process, Proxy, Server, ServerOptions, Version, compare};

const SLOW_BYTES_PER_SECOND: u32 = 100_000_000 / 8;
pub const SLOW_ROUND_TRIP: Duration = Duration::from_millis(80);

const SETTINGS: [&str; 5] = [
    "fsync=on",
    "shared_buffers=1GB",
    // No checkpoint falls inside a measurement.
    "max_wal_size=32GB",
    "checkpoint_timeout=1h",
    // Or a subscription may wait five seconds before it starts a worker.
    "wal_retrieve_retry_interval=10ms",
];

pub struct Stage {
    source: Arc<Server>,
    target: Arc<Server>,
    pub with_peers: bool,
    pub rounds: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Path {
    Loopback,
    SlowLink,
}

impl Path {
    pub const BOTH: [Path; 2] = [Path::Loopback, Path::SlowLink];

    pub fn name(self) -> &'static str {
        if self == Path::Loopback { "loopback" } else { "the slow link" }
    }
}

fn slow_down(proxy: &Proxy) {
    proxy.throttle(SLOW_BYTES_PER_SECOND);
    proxy.delay(SLOW_ROUND_TRIP);
}

impl Stage {
    pub fn start(with_peers: bool, rounds: usize) -> Stage {
        let start =
            || Server::start(ServerOptions { version: Version::Pg15, settings: SETTINGS.into(), ..Default::default() });
        Stage { source: start(), target: start(), with_peers, rounds }
    }

    pub fn source(&self) -> Database {
        Database::source(&self.source)
    }

    pub fn target(&self) -> Target {
        Target(Database::target(&self.target))
    }

    pub fn shop(&self, orders: u64) -> Database {
        eprintln!("Making a shop with {orders} orders");
        let shop = self.source();
        shop.sql(&format!("\\set orders {orders}\n{}", include_str!("../../../workloads/shop.sql")));
        shop
    }

    pub fn pgbench_tables(&self) -> Database {
        let bank = self.source();
        Process::spawn(bank.client("pgbench").args(["--initialize", "--quiet", "--scale=10"]))
            .finish()
            .assert_success();
        bank
    }
}

/// A database on the target server, dropped after use to give its disk space back.
pub struct Target(pub Database);

impl Target {
    pub fn require_equal(&self, source: &Database) {
        compare::assert_equal(source, &self.0);
    }

    /// So that no contender pays for what came before it.
    pub fn settle(&self, source: &Database) {
        for database in [source, &self.0] {
            database.admin().sql("CHECKPOINT");
        }
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        Database { name: "postgres".into(), ..self.0.admin() }
            .try_sql(&format!("DROP DATABASE {} (FORCE)", self.0.name));
    }
}

/// A pipeline with a fleet of its own.
pub struct Relayed {
    pub fleet: Fleet,
    pub link: Option<Proxy>,
    pub file: PipelineFile,
    pub target: Target,
}

impl Relayed {
    pub fn new(stage: &Stage, source: &Database, path: Path) -> Relayed {
        let (fleet, link) = match path {
            Path::Loopback => (Fleet::start(), None),
            Path::SlowLink => {
                let (fleet, link) = Fleet::behind_proxy();
                slow_down(&link);
                (fleet, Some(link))
            }
        };
        let target = stage.target();
        let file = PipelineFile { name: target.0.name.clone(), ..PipelineFile::between(source, &target.0) };
        Relayed { fleet, link, file, target }
    }

    pub fn load(&self) {
        self.fleet.apply(&self.file).assert_success();
        self.fleet.wait_until(&self.file.name, "loaded").assert_success();
    }

    pub fn command(&self, verb: &str) {
        self.fleet.command(&["pipeline", verb, &self.file.name]).assert_success();
    }

    pub fn catch_up(&self) {
        self.fleet.wait_until(&self.file.name, "caught-up").assert_success();
    }

    pub fn agents(&self) -> Vec<u32> {
        [Member::Capture, Member::Apply].map(|agent| self.fleet.process_id(agent)).into()
    }

    pub fn finish(self, source: &Database) {
        self.target.require_equal(source);
        self.command("delete");
    }
}

/// The source as a peer beside the target reaches it.
pub struct Route {
    pub link: Option<Proxy>,
    pub url: String,
}

impl Route {
    pub fn to(source: &Database, path: Path) -> Route {
        let port = source.server.port();
        let link = (path == Path::SlowLink).then(|| Proxy::to(port)).inspect(slow_down);
        let dialed = link.as_ref().map_or(port, Proxy::port);
        Route { url: source.admin().url().replace(&format!(":{port}/"), &format!(":{dialed}/")), link }
    }
}

/// PostgreSQL's own logical replication, with `binary = true`, into tables that have their indexes.
pub struct Subscription {
    pub route: Route,
    pub target: Target,
}

impl Subscription {
    pub fn new(stage: &Stage, source: &Database, path: Path) -> Subscription {
        let target = stage.target();
        target.0.sql(&source.schema(&["--no-publications"]));
        source.admin().sql(&format!("CREATE PUBLICATION {} FOR ALL TABLES", target.0.name));
        Subscription { route: Route::to(source, path), target }
    }

    pub fn load(&self) {
        let (Target(target), url) = (&self.target, &self.route.url);
        let name = &target.name;
        target.admin().sql(&format!("CREATE SUBSCRIPTION {name} CONNECTION '{url}' PUBLICATION {name} WITH (binary)"));
        wait_on_server(target, "NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubstate NOT IN ('s', 'r'))");
    }

    pub fn alter(&self, clause: &str) {
        self.target.0.admin().sql(&format!("ALTER SUBSCRIPTION {} {clause}", self.target.0.name));
    }

    pub fn finish(self, source: &Database) {
        self.target.require_equal(source);
        let name = &self.target.0.name;
        self.target.0.admin().sql(&format!("DROP SUBSCRIPTION {name}"));
        source.admin().sql(&format!("DROP PUBLICATION {name}"));
    }
}

/// Polls inside the server, which is cheap enough to do every few milliseconds.
pub fn wait_on_server(database: &Database, condition: &str) {
    let poll = format!("DO $$ BEGIN WHILE NOT ({condition}) LOOP PERFORM pg_sleep(0.01); COMMIT; END LOOP; END $$");
    database.admin().sql(&poll);
}
