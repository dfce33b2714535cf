//! `HOST:PORT`, or a bare port.

use std::fmt;
use std::net::{SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use anyhow::{Context, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Address {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Address {
    /// The address to listen on. IPv4 is preferred, since a bare port dials that.
    pub(crate) fn resolve(&self) -> Result<SocketAddr> {
        let found = (&*self.host, self.port).to_socket_addrs();
        let found = found.with_context(|| format!("cannot resolve {self}"))?;
        found.min_by_key(SocketAddr::is_ipv6).with_context(|| format!("{self} has no address"))
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_string(), port: address.port() }
    }
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
        let port = port.parse().map_err(|_| "expected HOST:PORT, or a port from 0 to 65535")?;
        let host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
            Some(ipv6) => ipv6,
            None if host.contains('/') => return Err("expected HOST:PORT, with no scheme"),
            None if host.contains(':') => {
                return Err("an IPv6 address goes in brackets: [::1]:6700");
            }
            None if host.is_empty() => "127.0.0.1",
            None => host,
        };
        Ok(Self { host: host.into(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_people_write_them() {
        let read = |text: &str| text.parse::<Address>().map(|address| address.to_string());
        assert_eq!(read("6700").unwrap(), "127.0.0.1:6700");
        assert_eq!(read("[::1]:6700").unwrap(), "[::1]:6700");
        assert_eq!(read("localhost:1").unwrap(), "localhost:1");
        assert!(
            ["localhost", "::1", "70000", "tcp://a:1", ""].iter().all(|text| read(text).is_err())
        );
    }
}
