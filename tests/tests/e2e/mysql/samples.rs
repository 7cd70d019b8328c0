//! Databases that were written elsewhere. They are read from `../shared`, beside the checkout.

use sqlflow_tests::mysql::Flavor;

use super::{pipeline, sync_after};
use crate::{read_shared, read_shared_changes};

pub const SAKILA_CHANGES: &str = "
    UPDATE film SET rental_rate = rental_rate + 1, special_features = 'Trailers,Commentaries', rating = 'PG', title = lower(title);
    UPDATE actor SET actor_id = actor_id + 1000 WHERE actor_id <= 20;
    UPDATE store SET store_id = 9 WHERE store_id = 1;
    DELETE FROM rental WHERE rental_id % 50 = 0;
    UPDATE staff SET picture = x'00ff';
    INSERT INTO rental (inventory_id, customer_id, staff_id, rental_date) SELECT film_id, 5, 1, now() FROM film";

/// The script that makes it in this database.
pub fn sakila(database: &str) -> Option<String> {
    let script = read_shared("data/sakila/sakila-mv-schema.sql")? + &read_shared("data/sakila/sakila-mv-data.sql")?;
    Some(script.replace("sakila;", &format!("{database};")).replace(" sakila.", " "))
}

fn sakila_arrives_equal(flavor: Flavor, mode: &str) {
    let pipeline = pipeline(flavor, "").with(mode);
    let Some(sakila) = sakila(&pipeline.source.name) else { return };
    pipeline.source.sql(&sakila);
    pipeline.sync();
    sync_after(&pipeline, SAKILA_CHANGES);
    let target = &pipeline.target;
    assert_eq!(target.count("film"), 1000);
    assert_eq!(target.count("information_schema.triggers WHERE trigger_schema = database()"), 0);
    for catalog in [
        "statistics WHERE table_name <> '_sqlflow' AND table_schema",
        "referential_constraints WHERE constraint_schema",
    ] {
        let all = format!("information_schema.{catalog} = database()");
        assert_eq!(target.count(&all), pipeline.source.count(&all), "{catalog}");
    }
}

fn hard_cases_arrive_equal(flavor: Flavor, mode: &str) {
    let Some(setup) = read_shared("cases/mysql-setup.sql") else { return };
    let Some(changes) = read_shared_changes("mysql") else { return };
    let pipeline = pipeline(flavor, &setup).with(mode);
    pipeline.sync();
    sync_after(&pipeline, &changes);
}

on_each_server_in_each_mode!(sakila_arrives_equal, hard_cases_arrive_equal);
