//! Server errors as faults.

use std::fmt::Display;

use sqlflow_sdk::Fault;

const CODE_PREFIX: &str = "mysql-";

/// The server's number of a fault that is a plain server error.
pub fn error_number(fault: &Fault) -> Option<u16> {
    fault.code.strip_prefix(CODE_PREFIX)?.parse().ok()
}

pub fn malformed(what: impl Display) -> Fault {
    Fault::needs_operator("protocol-error", format!("the server sent something that is not understood: {what}"))
}

/// From a whole error packet.
pub fn server_fault(packet: &[u8]) -> Fault {
    let (number, text) = match packet {
        [_, low, high, b'#', _, _, _, _, _, text @ ..] | [_, low, high, text @ ..] => {
            (u16::from_le_bytes([*low, *high]), String::from_utf8_lossy(text))
        }
        _ => return malformed("an empty error"),
    };
    let code = format!("{CODE_PREFIX}{number}");
    match number {
        1045 | 1130 | 1698 | 1820 | 1862 | 3118 | 3159 | 4151 => Fault::denied("authentication-failed", text)
            .advise("Check the user, the password, the hosts that the account allows, and the URL's ssl-mode."),
        1049 => Fault::needs_operator("no-such-database", text)
            .advise("Correct the database name at the end of the URL, or create the database."),
        1044 => Fault::denied(&code, text).advise("Check the database name in the URL, and the user's grants on it."),
        1142 | 1143 | 1227 => Fault::denied(&code, text).advise("`sqlflow check` prints the grants that are missing."),
        // Full disks, and a lack of memory or of connection slots.
        1021 | 1037..=1041 | 1114 | 1135 | 1203 | 1226 => Fault::transient(&code, text),
        // Shutdowns, broken connections and kills.
        1053 | 1152..=1161 | 1317 | 1927 | 3169 | 4031 => Fault::transient(&code, text),
        // A failed commit, locks, and a table that was rebuilt.
        1180 | 1205 | 1213 | 1412 => Fault::transient(&code, text),
        _ => Fault::needs_operator(&code, text),
    }
}
