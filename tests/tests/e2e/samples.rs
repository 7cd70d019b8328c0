//! Databases that were written elsewhere. They are read from `../shared`, beside the checkout.

use sqlflow_tests::Version::{self, Pg15, Pg18};
use sqlflow_tests::{Fleet, Pipeline};

use crate::{read_shared, start_relayed, sync_relayed};
use Route::{Local, Relayed};

pub const PAGILA_CHANGES: &str = "
    UPDATE film SET rental_rate = rental_rate + 1, special_features = special_features || '{Extras}', rating = 'PG';
    UPDATE actor SET actor_id = actor_id + 1000 WHERE actor_id <= 20;
    UPDATE payment SET payment_date = payment_date + '1 month' WHERE payment_date < '2022-02-01';
    DELETE FROM payment WHERE amount = 0;
    UPDATE staff SET picture = '\\x00ff';
    INSERT INTO rental (rental_date, inventory_id, customer_id, staff_id)
        SELECT '2023-01-01', n, n, 1 FROM generate_series(1, 300) n";

enum Route {
    Local,
    Relayed,
}

fn arrives_equal(pipeline: &Pipeline, route: Route, changes: &str) {
    match route {
        Local => {
            pipeline.sync();
            pipeline.source.sql(changes);
            pipeline.sync();
        }
        Relayed => {
            pipeline.target.grant_replica_role();
            let fleet = Fleet::start();
            start_relayed(&fleet, pipeline);
            pipeline.assert_equal();
            pipeline.source.sql(changes);
            sync_relayed(&fleet, pipeline);
        }
    }
}

fn pagila(source: Version, target: Version, route: Route) {
    let Some(schema) = read_shared("data/pagila/pagila-schema.sql") else { return };
    let Some(data) = read_shared("data/pagila/pagila-data.sql") else { return };
    let pipeline = Pipeline::across(source, target, &schema.replace("OWNER TO postgres", "OWNER TO CURRENT_USER"));
    pipeline.source.sql(&data);
    arrives_equal(&pipeline, route, PAGILA_CHANGES);
    assert_eq!(pipeline.target.count("film"), 1000);
}

fn hard_cases(source: Version, target: Version, route: Route) {
    let Some(setup) = read_shared("cases/postgres-setup.sql") else { return };
    let Some(changes) = read_shared("cases/postgres-changes.sql") else { return };
    arrives_equal(&Pipeline::across(source, target, &setup), route, &changes);
}

// The relay knows no database, so it is enough that each version takes each role once with it.
cases! { pagila;
    pagila_arrives_equal_on_15: (Pg15, Pg15, Local),
    pagila_arrives_equal_on_18: (Pg18, Pg18, Local),
    pagila_arrives_equal_from_18_to_15: (Pg18, Pg15, Local),
    pagila_arrives_equal_relayed_from_18_to_15: (Pg18, Pg15, Relayed),
    pagila_arrives_equal_relayed_from_15_to_18: (Pg15, Pg18, Relayed),
}

cases! { hard_cases;
    hard_cases_arrive_equal_on_15: (Pg15, Pg15, Local),
    hard_cases_arrive_equal_on_18: (Pg18, Pg18, Local),
    hard_cases_arrive_equal_from_15_to_18: (Pg15, Pg18, Local),
    hard_cases_arrive_equal_relayed_from_15_to_18: (Pg15, Pg18, Relayed),
    hard_cases_arrive_equal_relayed_from_18_to_15: (Pg18, Pg15, Relayed),
}
