//! What an agent or a broker says of its machine.

use std::net::IpAddr;

use sqlflow_control::api::agent::Facts;
use sqlflow_relay::identity::is_server_name;

/// More would be those of a machine's containers.
const MAX_ADDRESSES: usize = 32;

/// Any `advertised` hosts take the place of the machine's own name and addresses.
pub fn of_machine(advertised: &[String]) -> Facts {
    let mut hosts = advertised.to_vec();
    if hosts.is_empty() {
        let mut addresses: Vec<_> = local_addresses().into_iter().filter(IpAddr::is_ipv4).collect();
        addresses.sort_by_key(IpAddr::is_loopback);
        hosts.push(gethostname::gethostname().to_string_lossy().into_owned());
        hosts.extend(addresses.iter().take(MAX_ADDRESSES).map(IpAddr::to_string));
    }
    let addresses = hosts.iter().filter_map(|host| host.parse().ok()).collect();
    hosts.retain(|host| is_server_name(host) && host.parse::<std::net::Ipv4Addr>().is_err());
    Facts { version: env!("CARGO_PKG_VERSION").to_owned(), host_names: hosts, addresses, ..Facts::default() }
}

pub fn local_addresses() -> Vec<IpAddr> {
    if_addrs::get_if_addrs().unwrap_or_default().iter().map(if_addrs::Interface::ip).collect()
}
