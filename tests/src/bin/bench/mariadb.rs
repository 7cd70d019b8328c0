//! A load and a drain between two MariaDB servers, and the time that a broker's failover takes.

use std::process::Stdio;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use sqlflow_tests::mysql::{Database, Flavor, Server};
use sqlflow_tests::{Fleet, Launch, Member, PipelineFile, Port, compare};

use crate::meter::measure;
use crate::report::{Comparison, heading, row};

const SETTINGS: [&str; 4] = [
    "--innodb-flush-log-at-trx-commit=1",
    "--sync-binlog=1",
    "--innodb-buffer-pool-size=1G",
    "--innodb-log-file-size=1G",
];
const TRANSACTIONS: u32 = 50_000;
const CASCADES: u32 = 10_000;

const BANK: &str = "
    CREATE TABLE account (id int PRIMARY KEY, balance bigint NOT NULL, holder varchar(80) NOT NULL);
    CREATE TABLE entry (id bigint AUTO_INCREMENT PRIMARY KEY, account int NOT NULL, amount int NOT NULL, at datetime(6) NOT NULL);
    CREATE TABLE finish_line (id int PRIMARY KEY);
    INSERT INTO account SELECT seq, 0, md5(seq) FROM seq_1_to_100000";

const CHILDREN: &str = "
    INSERT INTO entry SELECT NULL, 1 + seq % 10000, 1, now() FROM seq_1_to_30000;
    ALTER TABLE entry ADD FOREIGN KEY (account) REFERENCES account (id) ON DELETE CASCADE";

pub struct Servers {
    source: Arc<Server>,
    target: Arc<Server>,
    with_peers: bool,
    rounds: usize,
}

impl Servers {
    pub fn start(with_peers: bool, rounds: usize) -> Servers {
        let target = Server::start(Flavor::Mariadb, &[&SETTINGS[..], &["--server-id=2", "--skip-log-bin"]].concat());
        Servers { source: Server::start(Flavor::Mariadb, &SETTINGS), target, with_peers, rounds }
    }

    pub fn shop(&self, orders: u64) -> Database {
        eprintln!("Making a shop with {orders} orders on MariaDB");
        let shop = Database::source(&self.source);
        shop.sql(&include_str!("../../../workloads/shop-mariadb.sql").replace("ORDERS", &orders.to_string()));
        self.settle();
        shop
    }

    pub fn load(&self, shop: Database) {
        let mut comparison = Comparison::default();
        for _ in 0..self.rounds {
            let (fleet, target) = (Fleet::start(), Database::target(&self.target));
            self.settle();
            let cost = measure(None, &[fleet.process_id(Member::Capture)], || {
                fleet.apply_on_capture_agent(&PipelineFile::between(&shop, &target)).assert_success();
                fleet.wait_until("shop", "loaded").assert_success();
            });
            finish(fleet, &shop, &target);
            comparison.add("SQLFlow", cost);
            if self.with_peers {
                let target = Database::bare(&self.target);
                self.settle();
                comparison.add("mariadb-dump, piped", measure(None, &[], || pipe(&shop, &target)));
                require_equal_and_drop(&shop, &target);
            }
        }
        comparison.print("Load the shop on MariaDB, one agent, loopback");
    }

    pub fn drain_transfers(&self) {
        let backlog = (0..TRANSACTIONS).map(|_| transfer(rand::random_range(1..=100_000)));
        self.drain(&format!("{TRANSACTIONS} two-row transactions"), "", backlog.collect());
    }

    pub fn drain_cascades(&self) {
        let purge = |account| format!("DELETE FROM account WHERE id = {account};\n");
        self.drain(&format!("{CASCADES} deletes that cascade"), CHILDREN, (1..=CASCADES).map(purge).collect());
        let mixed = (1..=CASCADES / 2).map(|account| purge(account) + &transfer(rand::random_range(50_000..=100_000)));
        self.drain(&format!("{CASCADES} transactions, of which every other one cascades"), CHILDREN, mixed.collect());
    }

    /// Every contender is loaded and stopped before the one backlog is written, and then drains it alone.
    fn drain(&self, title: &str, more_setup: &str, backlog: String) {
        let bank = Database::source(&self.source);
        bank.sql(&format!("{BANK}; {more_setup}"));
        let contender = |_| {
            let (fleet, target, replica) =
                (Fleet::start(), Database::target(&self.target), Database::bare(&self.target));
            fleet.apply(&PipelineFile::between(&bank, &target)).assert_success();
            fleet.wait_until("shop", "loaded").assert_success();
            fleet.command(&["pipeline", "pause", "shop"]).assert_success();
            pipe(&bank, &replica);
            (fleet, target, replica)
        };
        let (contenders, status) =
            ((0..self.rounds).map(contender).collect::<Vec<_>>(), bank.sql("SHOW MASTER STATUS"));
        let durability = |level| format!("SET GLOBAL innodb_flush_log_at_trx_commit = {level}, sync_binlog = {level};");
        bank.sql(&format!("{} {backlog} {} INSERT INTO finish_line VALUES (1)", durability(0), durability(1)));

        let mut comparison = Comparison::default();
        for (fleet, target, replica) in contenders {
            self.settle();
            let cost = measure(None, &[Member::Capture, Member::Apply].map(|agent| fleet.process_id(agent)), || {
                fleet.command(&["pipeline", "start", "shop"]).assert_success();
                wait_on_server(&target, "EXISTS (SELECT 1 FROM finish_line)");
            });
            finish(fleet, &bank, &target);
            comparison.add("SQLFlow", cost);
            if self.with_peers {
                let ([file, offset, ..], Database { name, user, password, .. }) =
                    (&status.split('|').collect::<Vec<_>>()[..], &bank)
                else {
                    panic!("a file and an offset in {status}")
                };
                replica.sql(&format!(
                    "SET GLOBAL replicate_rewrite_db = '{name}->{0}', replicate_do_db = '{0}';
                     CHANGE MASTER TO master_host = '127.0.0.1', master_port = {1}, master_user = '{user}',
                         master_password = '{password}', master_log_file = '{file}', master_log_pos = {offset}",
                    replica.name,
                    self.source.port()
                ));
                self.settle();
                let cost = measure(None, &[], || {
                    replica.sql("START REPLICA");
                    wait_on_server(&replica, "EXISTS (SELECT 1 FROM finish_line)");
                });
                replica.sql("STOP REPLICA; RESET REPLICA ALL");
                require_equal_and_drop(&bank, &replica);
                comparison.add("MariaDB replica", cost);
            }
        }
        comparison.print(&format!("Drain {title} on MariaDB, relayed over loopback"));
    }

    pub fn fail_over(&self) {
        let (bank, target, mut fleet) =
            (Database::source(&self.source), Database::target(&self.target), Fleet::start());
        bank.sql(BANK);
        let (brokers, logs) = (["a", "b", "c"].map(|name| (name, Port::reserve())), self.source.log_folder());
        for (name, port) in &brokers {
            let options = ["--listen", &format!("127.0.0.1:{port}"), "--allow", logs.to_str().expect("a plain path")];
            fleet.add_agent(Member::Broker(name), Launch::with(&options));
        }
        let source_keys = "capture = \"log-files\"\nbrokers = [\"a\", \"b\", \"c\"]\n".to_owned();
        fleet.apply(&PipelineFile { source_keys, ..PipelineFile::between(&bank, &target) }).assert_success();
        fleet.wait_until("shop", "loaded").assert_success();
        let writer = bank.keep_writing(|round| {
            (0..20).map(|step| transfer(1 + (round * 20 + step) % 100_000)).collect::<String>() + "DO 0"
        });

        heading("From kill -9 of a broker under writes until a later change is on the target", &["Broker", "Time"]);
        for (number, (name, _)) in brokers[..2].iter().enumerate() {
            thread::sleep(Duration::from_secs(2));
            let start = Instant::now();
            fleet.take(Member::Broker(name)).kill_9();
            bank.sql(&format!("INSERT INTO finish_line VALUES ({number})"));
            wait_on_server(&target, &format!("EXISTS (SELECT 1 FROM finish_line WHERE id = {number})"));
            row(&[name.to_string(), format!("{:.2} s", start.elapsed().as_secs_f64())]);
        }
        writer.stop();
        fleet.wait_until("shop", "caught-up").assert_success();
        finish(fleet, &bank, &target);
    }

    /// Writes all dirty pages out, so that no contender pays for what came before it.
    fn settle(&self) {
        for server in [&self.source, &self.target] {
            let database = Database::bare(server);
            database.sql("SET GLOBAL innodb_max_dirty_pages_pct = 0");
            let dirty = "SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'innodb_buffer_pool_pages_dirty'";
            wait_on_server(&database, &format!("({dirty}) < 100"));
            database.sql("SET GLOBAL innodb_max_dirty_pages_pct = DEFAULT");
        }
    }
}

fn transfer(account: u64) -> String {
    format!(
        "BEGIN; UPDATE account SET balance = balance + 7 WHERE id = {account}; \
         INSERT INTO entry VALUES (NULL, {account}, 7, now(6)); COMMIT;\n"
    )
}

fn pipe(source: &Database, target: &Database) {
    let mut dump =
        source.client("mysqldump").arg("--single-transaction").stdout(Stdio::piped()).spawn().expect("mariadb-dump");
    let restored = target.client("mysql").stdin(dump.stdout.take().expect("a pipe")).status();
    assert!(dump.wait().expect("mariadb-dump").success() && restored.expect("mariadb").success());
}

fn wait_on_server(database: &Database, condition: &str) {
    database.sql(&format!("DELIMITER //\nWHILE NOT ({condition}) DO DO sleep(0.01); END WHILE//"));
}

fn finish(fleet: Fleet, source: &Database, target: &Database) {
    fleet.command(&["pipeline", "delete", "shop"]).assert_success();
    require_equal_and_drop(source, target);
}

fn require_equal_and_drop(source: &Database, target: &Database) {
    compare::assert_equal(source, target);
    target.sql(&format!("DROP DATABASE {}", target.name));
}
