//! Reads the value of `--prometheus`.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};

const ADVICE: &str = "write a port such as 9410, an address of this machine such as 0.0.0.0:9410, \
    or a file such as gptui.prom";

/// Where the metrics go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Address(SocketAddr),
    File(PathBuf),
}

impl Target {
    /// Takes a value with a slash or the textfile collector's extension for a file, and any other
    /// for an address. A port alone is on loopback.
    pub fn parse(value: PathBuf) -> Result<Self, String> {
        let text = value.to_string_lossy();
        if text.contains("://") {
            return Err(format!(
                "the sampler is scraped, and pushes nowhere: {ADVICE}"
            ));
        }
        if text.contains('/') || value.extension() == Some(Path::new("prom").as_os_str()) {
            return Ok(Target::File(value));
        }

        let has_port = text
            .rsplit(':')
            .next()
            .is_some_and(|port| port.parse::<u64>().is_ok());
        if !has_port {
            return Err(ADVICE.to_owned());
        }
        let (host, port) = quantity::host_and_port(&text, 0)?;
        let host = host.trim_matches(['[', ']']);
        let mut addresses = (host, port).to_socket_addrs().map_err(|_| ADVICE)?;
        Ok(Target::Address(addresses.next().ok_or(ADVICE)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Target, String> {
        Target::parse(text.into())
    }

    #[test]
    fn a_port_is_on_loopback_unless_an_address_is_named() {
        let cases = [
            ("9410", "127.0.0.1:9410"),
            (":9410", "127.0.0.1:9410"),
            ("0.0.0.0:9410", "0.0.0.0:9410"),
            ("[::]:9410", "[::]:9410"),
        ];
        for (text, address) in cases {
            assert_eq!(parse(text), Ok(Target::Address(address.parse().unwrap())));
        }
    }

    #[test]
    fn a_file_is_known_by_a_slash_or_its_extension() {
        for text in ["gptui.prom", "./9410", "/var/lib/metrics"] {
            assert_eq!(parse(text), Ok(Target::File(text.into())));
        }
        for text in ["metrics", "train.py", "", "70000", "http://127.0.0.1:9091/"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
