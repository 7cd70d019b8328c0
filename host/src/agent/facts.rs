//! What an agent says of itself.

use std::net::IpAddr;

use sqlflow_control::api::agent::{Facts, Plugin, RelayKey};
use sqlflow_relay::identity::{Identity, is_server_name};

use crate::pipeline::Site;

/// More would be those of a machine's containers.
const MAX_ADDRESSES: usize = 32;

/// Any `advertised` hosts take the place of the machine's own name and addresses.
pub fn gather(site: &Site, advertised: &[String], identity: Option<&Identity>) -> Facts {
    let mut hosts = advertised.to_vec();
    if hosts.is_empty() {
        let mut addresses: Vec<_> = local_addresses().into_iter().filter(IpAddr::is_ipv4).collect();
        addresses.sort_by_key(IpAddr::is_loopback);
        hosts.push(gethostname::gethostname().to_string_lossy().into_owned());
        hosts.extend(addresses.iter().take(MAX_ADDRESSES).map(IpAddr::to_string));
    }
    let addresses = hosts.iter().filter_map(|host| host.parse().ok()).collect();
    hosts.retain(|host| is_server_name(host) && host.parse::<std::net::Ipv4Addr>().is_err());
    let plugins = site.sandbox.descriptors().map(|it| Plugin {
        name: it.name.clone(),
        version: it.version.clone(),
        schemes: it.schemes.iter().map(|scheme| scheme.name.clone()).collect(),
    });
    Facts {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        host_names: hosts,
        addresses,
        plugins: plugins.collect(),
        memory_limit_bytes: site.memory.limit_bytes,
        load_workers: site.workers.count as u32,
        relay_key: identity.map(|identity| RelayKey(identity.fingerprint())),
    }
}

pub fn local_addresses() -> Vec<IpAddr> {
    if_addrs::get_if_addrs().unwrap_or_default().iter().map(if_addrs::Interface::ip).collect()
}
