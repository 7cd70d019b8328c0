//! Tells a connector from any other file, without compiling it.

use wasmparser::{Parser, Payload};

pub const MAX_COMPONENT_BYTES: u64 = 64 << 20;
/// That of the package in `wit/connector`.
pub const INTERFACE_VERSION: &str = "0.2.0";
const FIRST_EXPORT: &str = "sqlflow:connector/about@";

pub fn too_large() -> String {
    format!("it is larger than the limit of {} MiB", MAX_COMPONENT_BYTES >> 20)
}

/// Gives the interface version that it was built for.
pub fn check_component(bytes: &[u8]) -> Result<String, String> {
    if bytes.len() as u64 > MAX_COMPONENT_BYTES {
        return Err(too_large());
    }
    if Parser::is_core_wasm(bytes) {
        return Err("it is a core WebAssembly module, and no component; build it for wasm32-wasip2".to_owned());
    }
    if !Parser::is_component(bytes) {
        return Err("it is no WebAssembly component".to_owned());
    }
    let version = exported_version(bytes).map_err(|error| format!("it is damaged or cut short: {error}"))?;
    let version = version.ok_or("it is a component, but it does not export sqlflow:connector")?;
    require_supported(&version).map(|()| version)
}

fn exported_version(bytes: &[u8]) -> wasmparser::Result<Option<String>> {
    let (mut depth, mut version) = (0, None);
    for payload in Parser::new(0).parse_all(bytes) {
        match payload? {
            Payload::Version { .. } => depth += 1,
            Payload::End(_) => depth -= 1,
            Payload::ComponentExportSection(exports) if depth == 1 => {
                for export in exports {
                    version = version.or(export?.name.name.strip_prefix(FIRST_EXPORT).map(str::to_owned));
                }
            }
            _ => {}
        }
    }
    Ok(version)
}

/// A later patch may import what this host lacks, and another minor version has other exports.
fn require_supported(version: &str) -> Result<(), String> {
    let numbers = |text: &str| text.split('.').map(|part| part.parse().ok()).collect::<Option<Vec<u32>>>();
    let (built, own) = (numbers(version).unwrap_or_default(), numbers(INTERFACE_VERSION).expect("three numbers"));
    if built.len() == own.len() && built[..2] == own[..2] && built <= own {
        return Ok(());
    }
    let cure = if built > own { "upgrade SQLFlow" } else { "build it again with this one's `sqlflow plugin build`" };
    Err(format!("it is built for interface {version:.40}, and this SQLFlow supports {INTERFACE_VERSION}; {cure}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_that_of_the_wit_package() {
        let wit = include_str!("../../../wit/connector/connector.wit");
        assert!(wit.starts_with(&format!("package sqlflow:connector@{INTERFACE_VERSION};")));
    }

    #[test]
    fn another_version_is_refused_with_the_way_out() {
        assert_eq!(require_supported(INTERFACE_VERSION), Ok(()));
        for (version, cure) in
            [("0.1.9", "build it again"), ("0.2.99", "upgrade"), ("1.0.0", "upgrade"), ("x", "build")]
        {
            assert!(require_supported(version).unwrap_err().contains(cure), "{version}");
        }
    }
}
