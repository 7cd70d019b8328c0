//! A database of any engine, whose rows can be compared with those of any other.

mod parquet;
mod rows;
mod sqlite;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

pub use self::parquet::Lake;
pub use self::sqlite::SqliteFile;
use crate::compare::{Comparable, describe_surplus};
use crate::mysql::{self, Flavor};
use crate::{Database, Server, Version};

pub type Pipeline = crate::Pipeline<Store>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Postgres,
    Mariadb,
    Mysql,
    Sqlite,
    Parquet,
}

#[derive(Clone)]
pub enum Store {
    Postgres(Database),
    Mysql(mysql::Database),
    Sqlite(SqliteFile),
    Parquet(Lake),
}

impl Store {
    pub fn source(engine: Engine) -> Store {
        match engine {
            Engine::Postgres => Store::Postgres(Database::source(&Server::shared_source(Version::default()))),
            Engine::Mariadb => Store::Mysql(mysql::Database::source(&mysql::Server::shared(Flavor::Mariadb))),
            Engine::Mysql => Store::Mysql(mysql::Database::source(&mysql::Server::shared(Flavor::Mysql))),
            _ => Store::target(engine),
        }
    }

    pub fn target(engine: Engine) -> Store {
        match engine {
            Engine::Postgres => Store::Postgres(Database::target(&Server::shared_target(Version::default()))),
            Engine::Mariadb => Store::Mysql(mysql::Database::target(&mysql::Server::shared(Flavor::Mariadb))),
            Engine::Mysql => Store::Mysql(mysql::Database::target(&mysql::Server::shared(Flavor::Mysql))),
            Engine::Sqlite => Store::Sqlite(SqliteFile::unmade()),
            Engine::Parquet => Store::Parquet(Lake::unmade()),
        }
    }

    /// The folder that an agent has to allow, if it is kept in files.
    pub fn folder(&self) -> Option<&Path> {
        match self {
            Store::Postgres(_) | Store::Mysql(_) => None,
            Store::Sqlite(file) => Some(file.folder()),
            Store::Parquet(lake) => Some(lake.parent()),
        }
    }

    /// Runs a script that must succeed, and returns its rows as lines with `|` between the columns.
    #[track_caller]
    pub fn sql(&self, script: &str) -> String {
        match self {
            Store::Postgres(database) => database.sql(script),
            Store::Mysql(database) => database.sql(script),
            Store::Sqlite(file) => file.sql(script),
            Store::Parquet(lake) => lake.sql(script),
        }
    }

    /// By table, its rows in order, each as `column=value` for every stored column, by name.
    pub fn tables(&self) -> BTreeMap<String, Vec<String>> {
        let mut tables = match self {
            Store::Postgres(database) => rows::of_postgres(database),
            Store::Mysql(database) => rows::of_mysql(database),
            Store::Sqlite(file) => file.tables(),
            Store::Parquet(lake) => lake.tables(),
        };
        tables.values_mut().for_each(|rows| rows.sort());
        tables
    }

    #[track_caller]
    pub fn rows(&self, table: &str) -> Vec<String> {
        self.tables().remove(table).unwrap_or_else(|| panic!("there is no table {table}"))
    }
}

impl Comparable for Store {
    fn url(&self) -> String {
        match self {
            Store::Postgres(database) => database.url(),
            Store::Mysql(database) => database.url(),
            Store::Sqlite(file) => format!("sqlite:{}", file.path().display()),
            Store::Parquet(lake) => format!("parquet:{}", lake.path().display()),
        }
    }

    fn digests(&self) -> BTreeMap<String, String> {
        let digest = |(table, rows): (String, Vec<String>)| {
            let mut hasher = DefaultHasher::new();
            rows.hash(&mut hasher);
            (table, format!("{} rows with hash {}", rows.len(), hasher.finish()))
        };
        self.tables().into_iter().map(digest).collect()
    }

    fn differing_rows(&self, target: &Store, table: &str) -> String {
        let rows =
            |store: &Store| store.rows(table).into_iter().map(|row| (row.clone(), format!("{row:.1500}"))).collect();
        describe_surplus(rows(self), rows(target))
    }
}

impl Pipeline {
    /// New databases, with `setup` run on the source.
    #[track_caller]
    pub fn from_engine_to(source: Engine, target: Engine, setup: &str) -> Pipeline {
        let source = Store::source(source);
        source.sql(setup);
        Pipeline::between(&source, &Store::target(target))
    }
}
