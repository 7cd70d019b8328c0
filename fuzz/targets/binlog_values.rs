#![no_main]

sqlflow_fuzz::target!(sqlflow_mysql::fuzz::values);
