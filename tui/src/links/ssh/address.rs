//! Reads `ssh://[USER@]HOST[:PORT][/PATH]`.

use anyhow::{Result, anyhow, bail};
use percent_encoding::percent_decode_str;
use url::{ParseError, Url};

/// A node, and perhaps a file on it.
pub struct SshAddress {
    /// The address as it was written, up to the path.
    pub url: String,
    /// `[USER@]HOST`, as `ssh` takes it.
    pub host: String,
    pub port: Option<u16>,
    /// The file's path for the node's shell, which starts in the home folder.
    pub path: Option<String>,
}

impl SshAddress {
    pub fn parse(text: &str) -> Result<Self> {
        // The path is a file's name as it stands, in which `%`, `?`, `#` and `..` mean nothing
        // special.
        let rest = text.trim_start_matches("ssh://");
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let zone = ipv6_zone(authority);
        let mistake = format!(
            "{}: write ssh://[USER@]HOST[:PORT][/PATH]",
            secrets::hide(text)
        );

        let parsed = Url::parse(&format!("ssh://{}", authority.replacen(zone, "", 1)));
        if parsed == Err(ParseError::InvalidPort)
            && let Some((_, port)) = authority.rsplit_once(':')
        {
            quantity::port(port).map_err(|why| anyhow!("{}: {why}", secrets::hide(text)))?;
        }
        let Ok(url) = parsed else { bail!(mistake) };
        if url.password().is_some() {
            bail!(
                "ssh takes no password in an address. Write ssh://USER@HOST, and it will ask for \
                    one"
            );
        }
        let name = decode(url.host_str().unwrap_or("").trim_matches(['[', ']']));
        let host = match url.username() {
            "" => format!("{name}{zone}"),
            user => format!("{}@{name}{zone}", decode(user)),
        };
        if name.is_empty()
            || host.starts_with('-')
            || url.query().is_some()
            || url.fragment().is_some()
        {
            bail!(mistake);
        }
        Ok(SshAddress {
            url: format!("ssh://{authority}"),
            host,
            port: url.port(),
            path: path_on_node(path),
        })
    }
}

/// The `%usb0` of `[fe80::1%usb0]`, or nothing. `ssh` needs it for a link-local address, but no URL
/// may have one.
fn ipv6_zone(authority: &str) -> &str {
    let Some((_, bracketed)) = authority.split_once('[') else {
        return "";
    };
    let Some((address, _)) = bracketed.split_once(']') else {
        return "";
    };
    address.find('%').map_or("", |start| &address[start..])
}

fn decode(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

fn path_on_node(path: &str) -> Option<String> {
    match path.strip_prefix("/~/") {
        Some(in_home) => Some(format!("./{in_home}")),
        None if path.is_empty() || path == "/" => None,
        None => Some(path.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_reach_ssh_as_they_were_written() {
        let cases = [
            ("ssh://My_Jetson", "My_Jetson", None),
            ("ssh://büro/", "büro", None),
            ("ssh://me@node:2222", "me@node", Some(2222)),
            (
                "ssh://me@example.org@node:22",
                "me@example.org@node",
                Some(22),
            ),
            (r"ssh://CORP\me@10.1", r"CORP\me@10.1", None),
            ("ssh://[::1]", "::1", None),
            ("ssh://me@[fe80::1%usb0]:22", "me@fe80::1%usb0", Some(22)),
        ];
        for (text, host, port) in cases {
            let address = SshAddress::parse(text).unwrap();
            assert_eq!(address.host, host);
            assert_eq!(address.port, port, "{text}");
            assert_eq!(address.path, None, "{text}");
        }
    }

    #[test]
    fn paths_are_taken_literally() {
        let cases = [
            ("/~/my run.bin", "./my run.bin"),
            ("/a/../50%25 #1?.bin", "/a/../50%25 #1?.bin"),
        ];
        for (written, path) in cases {
            let address = SshAddress::parse(&format!("ssh://node:22{written}")).unwrap();
            assert_eq!(address.url, "ssh://node:22");
            assert_eq!(address.path.as_deref(), Some(path));
        }
    }

    #[test]
    fn mistakes_are_named() {
        let cases = [
            ("ssh://", "write ssh://"),
            ("ssh://-v", "write ssh://"),
            ("ssh://node#2", "write ssh://"),
            ("ssh://node:99999", "port 99999 is out of range"),
            ("ssh://node:trace.bin", "is not a port"),
            ("ssh://me:sesame@node", "takes no password"),
        ];
        for (text, expected) in cases {
            let message = SshAddress::parse(text).err().unwrap().to_string();
            assert!(
                message.contains(expected) && !message.contains("sesame"),
                "{text}: {message}"
            );
        }
    }
}
