#![no_main]

// By path, since depending on the host would mean an instrumented build of wasmtime.
#[path = "../../host/src/log_files/request.rs"]
mod request;
#[path = "../../host/src/log_files/request_fuzz.rs"]
mod request_fuzz;

sqlflow_fuzz::target!(request_fuzz::requests);
