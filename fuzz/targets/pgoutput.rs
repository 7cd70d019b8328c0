#![no_main]

sqlflow_fuzz::target!(sqlflow_postgres::fuzz::pgoutput);
