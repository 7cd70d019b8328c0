//! A connector that breaks the sandbox's rules as soon as it is opened. The path of its URL says how.

use std::hint::black_box;

use sqlflow_sdk::{
    Capability, CaptureMode, Connector, Descriptor, Fault, Result, Scheme, Socket, Source, SourceSettings,
};

pub struct Misbehaving;

impl Connector for Misbehaving {
    fn describe() -> Descriptor {
        Descriptor {
            name: "misbehaving".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            schemes: vec![Scheme { name: "misbehaving".into(), default_port: None }],
            capture_modes: vec![CaptureMode::Log],
            settings_schema: "{}".into(),
            capabilities: vec![Capability::Network],
        }
    }

    fn open_source(settings: SourceSettings) -> Result<Box<dyn Source>> {
        let endpoint = settings.endpoint;
        let argument = endpoint.parameters.first().map_or("", |(_, value)| value);
        let got = match &*endpoint.path {
            "/loop" => loop {
                black_box(());
            },
            "/panic" => panic!("as requested"),
            "/hoard" => format!("{} blocks", black_box([(); 15].map(|()| Vec::<u8>::with_capacity(256 << 20))).len()),
            "/dial" => format!("{:?}", Socket::connect("127.0.0.1", argument.parse().expect("a port")).map(drop)),
            "/read" => format!("{:?}", std::fs::read_to_string(argument)),
            "/write" => format!("{:?}", std::fs::write(argument, "overwritten")),
            _ => format!("{} variables", std::env::vars().count()),
        };
        Err(Fault::needs_operator("survived", format!("it got {got}")))
    }
}

sqlflow_sdk::export!(Misbehaving);
