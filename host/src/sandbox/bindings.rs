//! The connector interface as Rust. Its records are also what checkpoints, spools and the link carry.

wasmtime::component::bindgen!({
    path: "../wit/connector",
    imports: { default: async | trappable },
    exports: { default: async },
    with: { "sqlflow:connector/network.socket": super::network::Socket },
    additional_derives: [PartialEq, serde::Serialize, serde::Deserialize],
});

use sqlflow_control::status;

use self::sqlflow::connector::types::{Fault, FaultClass};

impl From<Fault> for status::Fault {
    fn from(Fault { class, code, message, advice }: Fault) -> Self {
        let class = match class {
            FaultClass::Transient => status::FaultClass::Transient,
            FaultClass::NeedsOperator => status::FaultClass::NeedsOperator,
            FaultClass::Denied => status::FaultClass::Denied,
        };
        Self { class, code, message, advice }
    }
}

impl From<status::Fault> for Fault {
    fn from(status::Fault { class, code, message, advice }: status::Fault) -> Self {
        let class = match class {
            status::FaultClass::Transient => FaultClass::Transient,
            status::FaultClass::NeedsOperator => FaultClass::NeedsOperator,
            status::FaultClass::Denied => FaultClass::Denied,
        };
        Self { class, code, message, advice }
    }
}
