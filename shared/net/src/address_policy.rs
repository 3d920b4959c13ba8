//! Which IP addresses outbound requests may connect to. Admins configure every URL that Beckon calls, so private
//! addresses are allowed.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use ipnet::IpNet;
use url::{Host, Url};

use crate::Error;

/// Link-local, multicast and reserved ranges, and the cloud metadata services outside them.
static BLOCKED_RANGES: LazyLock<Vec<IpNet>> =
    LazyLock::new(|| parse_ranges("169.254.0.0/16 fe80::/10 fd00:ec2::/32 100.100.100.200/32 224.0.0.0/3 ff00::/8"));

fn parse_ranges(list: &str) -> Vec<IpNet> {
    list.split_whitespace().map(|range| range.parse().expect("the ranges above are well formed")).collect()
}

pub fn check_address(address: IpAddr) -> Result<(), Error> {
    let normalized = match address {
        IpAddr::V6(v6) => get_embedded_ipv4(v6).map_or(address, IpAddr::V4),
        IpAddr::V4(_) => address,
    };
    if BLOCKED_RANGES.iter().any(|range| range.contains(&normalized)) {
        return Err(Error::Rejected(format!("{address} is a link-local or reserved address, which is never called")));
    }
    Ok(())
}

/// Checks the host of `url` if it is an IP address. Domain names are checked when they are resolved.
pub fn check_url(url: &str) -> Result<(), Error> {
    match Url::parse(url).map_err(|error| Error::Rejected(format!("not a URL: {error}")))?.host() {
        Some(Host::Ipv4(address)) => check_address(address.into()),
        Some(Host::Ipv6(address)) => check_address(address.into()),
        Some(Host::Domain(_)) | None => Ok(()),
    }
}

/// The IPv4 address inside a mapped, compatible, NAT64 or 6to4 address.
fn get_embedded_ipv4(address: Ipv6Addr) -> Option<Ipv4Addr> {
    let join = |high: u16, low: u16| Some(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)));
    match address.segments() {
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] => join(high, low),
        [0x2002, high, low, ..] => join(high, low),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn link_local_addresses_are_rejected_in_every_notation() {
        for host in ["169.254.169.254", "2852039166", "0xa9.254.0.1", "[fe80::1]", "[::ffff:169.254.0.1]"] {
            assert!(check_url(&format!("http://{host}/")).is_err(), "{host}");
        }
        for host in ["[64:ff9b::a9fe:a9fe]", "[2002:a9fe:a9fe::]", "[fd00:ec2::254]"] {
            assert!(check_url(&format!("http://{host}/")).is_err(), "{host}");
        }
    }

    #[test]
    fn private_and_public_addresses_are_allowed() {
        for host in ["127.0.0.1", "10.1.2.3", "192.168.0.9", "[::1]", "[fc00::1]", "[::ffff:10.0.0.1]", "0.0.0.0"] {
            let url = format!("https://{host}/");
            assert!(check_url(&url).is_ok(), "{host}");
        }
        assert!(check_url("https://203.0.113.7/").is_ok());
    }
}
