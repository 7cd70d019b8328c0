//! Makes WASI's files and sockets end the instance. Refusing them with an error code would be as safe, but a connector
//! could then pass a denial off as a missing file or a failed connection.

use wasmtime::component::{Linker, LinkerInstance, Resource, ResourceType, Val};
use wasmtime_wasi::filesystem::Descriptor;
use wasmtime_wasi::p2::bindings::filesystem::types::{DescriptorFlags, DescriptorType, ErrorCode};

use super::instance::Guest;
use super::limits::Violation;

const WASI_VERSION: &str = "0.2.12";

const PATH_METHODS: [&str; 11] = [
    "create-directory-at",
    "link-at",
    "metadata-hash-at",
    "open-at",
    "readlink-at",
    "remove-directory-at",
    "rename-at",
    "set-times-at",
    "stat-at",
    "symlink-at",
    "unlink-file-at",
];

const SOCKET_FUNCTIONS: [(&str, &str); 3] = [
    ("ip-name-lookup", "resolve-addresses"),
    ("tcp-create-socket", "create-tcp-socket"),
    ("udp-create-socket", "create-udp-socket"),
];

pub fn trap_files_and_sockets(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    linker.allow_shadowing(true);
    offer_a_root_with_nothing_behind_it(linker)?;
    let mut files = interface(linker, "filesystem/types")?;
    for method in PATH_METHODS {
        files.func_new_async(&format!("[method]descriptor.{method}"), |mut store, _, arguments, results| {
            Box::new(async move {
                let path = arguments.iter().find_map(|argument| match argument {
                    Val::String(path) => Some(path.as_str()),
                    _ => None,
                });
                if !path.is_some_and(is_pythons_own) {
                    return Err(Violation::Denied(format!("the file /{:.200}", path.unwrap_or_default())).into());
                }
                for argument in arguments {
                    if let Val::Resource(borrowed) = argument {
                        borrowed.resource_drop_async(&mut store).await?;
                    }
                }
                results[0] = Val::Result(Err(Some(Box::new(Val::Enum("no-entry".to_owned())))));
                Ok(())
            })
        })?;
    }
    for (name, function) in SOCKET_FUNCTIONS {
        interface(linker, &format!("sockets/{name}"))?
            .func_new(function, |_, _, _, _| Err(Violation::Denied("the system's network".into()).into()))?;
    }
    Ok(())
}

/// componentize-py mounts these while it builds. Python looks there again for a late import or for a traceback's lines,
/// and must live to say so.
fn is_pythons_own(path: &str) -> bool {
    let first = path.split('/').next().unwrap_or_default();
    ["python", "bundled", "world"].contains(&first) || first.parse::<u8>().is_ok()
}

/// With no folder at all, the guest's C library would answer "not found" by itself.
fn offer_a_root_with_nothing_behind_it(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    interface(linker, "filesystem/preopens")?.func_wrap("get-directories", |_, ()| {
        let in_no_table = Resource::<Descriptor>::new_own(u32::MAX);
        Ok((vec![(in_no_table, "/".to_owned())],))
    })?;
    // The library does these with the folder before it names any file.
    let mut files = interface(linker, "filesystem/types")?;
    files.resource("descriptor", ResourceType::host::<Descriptor>(), |_, _| Ok(()))?;
    files.func_wrap("[method]descriptor.get-type", |_, _: (Resource<Descriptor>,)| {
        Ok((Ok::<_, ErrorCode>(DescriptorType::Directory),))
    })?;
    files.func_wrap("[method]descriptor.get-flags", |_, _: (Resource<Descriptor>,)| {
        Ok((Ok::<_, ErrorCode>(DescriptorFlags::READ | DescriptorFlags::MUTATE_DIRECTORY),))
    })
}

fn interface<'a>(linker: &'a mut Linker<Guest>, name: &str) -> wasmtime::Result<LinkerInstance<'a, Guest>> {
    linker.instance(&format!("wasi:{name}@{WASI_VERSION}"))
}
