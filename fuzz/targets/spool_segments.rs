#![no_main]

sqlflow_fuzz::target!(sqlflow_relay::fuzz::spool_segments);
