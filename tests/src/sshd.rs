//! A real OpenSSH server on loopback, with keys, a home folder and a client configuration of its
//! own.

use std::ffi::OsString;
use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::requirements::installed;
use crate::signals::with_default_signals;
use crate::{Finished, have, wait_until, write_script};

pub struct Sshd {
    folder: TempDir,
    server: Child,
    pub port: u16,
}

impl Sshd {
    /// The alias under which the client knows the server. `127.0.0.1` with `port` works too.
    pub const HOST: &str = "node";

    /// `None` if OpenSSH is not installed, and the test should return.
    pub fn start() -> Option<Sshd> {
        if !["sshd", "ssh", "ssh-keygen"].into_iter().all(have) {
            return None;
        }
        let folder = TempDir::new().unwrap();
        let at = folder.path().display().to_string();
        for key in ["host_key", "user_key"] {
            let mut keygen = Command::new("ssh-keygen");
            Finished::successfully(keygen.args([
                "-q",
                "-t",
                "ed25519",
                "-N",
                "",
                "-f",
                &format!("{at}/{key}"),
            ]));
        }
        fs::create_dir(folder.path().join("home")).unwrap();
        // Run by root, the server wants the folder that its service would make.
        let _ = fs::create_dir_all("/run/sshd");
        // Another process may take the port between our finding it free and the server's binding
        // it.
        let listening = (0..10).find_map(|_| listen(&at));
        let Some(Listening { server, port }) = listening else {
            panic!("{}", log(&at))
        };

        let host_key = fs::read_to_string(format!("{at}/host_key.pub")).unwrap();
        fs::write(
            format!("{at}/known_hosts"),
            format!("{} {host_key}", Sshd::HOST),
        )
        .unwrap();
        let client = format!(
            "HostName 127.0.0.1\nPort {port}\nHostKeyAlias {}\nUserKnownHostsFile \
                {at}/known_hosts\n\
             IdentityFile {at}/user_key\nIdentitiesOnly yes\nIdentityAgent none\nBatchMode yes\n",
            Sshd::HOST
        );
        fs::write(format!("{at}/ssh_config"), client).unwrap();
        let ssh = format!(
            "exec {} -F {at}/ssh_config \"$@\"",
            installed("ssh").unwrap().display()
        );
        write_script(&folder.path().join("bin/ssh"), &ssh);

        let sshd = Sshd {
            folder,
            server,
            port,
        };
        sshd.on_login("");
        Some(sshd)
    }

    /// A `PATH` whose `ssh` reaches this server, whatever host it is given, and ignores the user's
    /// own settings.
    pub fn client_path(&self) -> OsString {
        let rest = std::env::var_os("PATH").unwrap_or_default();
        std::env::join_paths(
            [self.folder.path().join("bin")]
                .into_iter()
                .chain(std::env::split_paths(&rest)),
        )
        .unwrap()
    }

    /// Adds a line to the client's configuration.
    pub fn configure_client(&self, line: &str) {
        let path = self.folder.path().join("ssh_config");
        let settings = fs::read_to_string(&path).unwrap();
        fs::write(path, format!("{settings}{line}\n")).unwrap();
    }

    /// The remote side's `HOME` and working folder.
    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    /// Shell lines that run before each remote command, such as `export`s.
    pub fn on_login(&self, lines: &str) {
        let script = format!("cd\n{lines}\nexec sh -c \"$SSH_ORIGINAL_COMMAND\"\n");
        fs::write(self.folder.path().join("login"), script).unwrap();
    }
}

impl Drop for Sshd {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

fn log(at: &str) -> String {
    fs::read_to_string(format!("{at}/log")).unwrap_or_default()
}

/// A server that has got its port.
struct Listening {
    server: Child,
    port: u16,
}

/// Starts a server for the folder `at`. It returns `None` if the server did not get the port.
fn listen(at: &str) -> Option<Listening> {
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    let settings = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {at}/host_key\nAuthorizedKeysFile \
            {at}/user_key.pub\nPidFile none\n\
         StrictModes no\nUsePAM no\nAuthenticationMethods publickey\nPermitUserRC no\nDisableForwarding yes\n\
         SetEnv HOME={at}/home\nForceCommand exec sh {at}/login\n"
    );
    fs::write(format!("{at}/sshd_config"), settings).unwrap();
    let mut server = with_default_signals(installed("sshd").unwrap());
    server.args([
        "-D",
        "-f",
        &format!("{at}/sshd_config"),
        "-E",
        &format!("{at}/log"),
    ]);
    let mut server = server
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let announcement = format!("listening on 127.0.0.1 port {port}");
    wait_until("sshd", || {
        server.try_wait().unwrap().is_some() || log(at).contains(&announcement)
    });
    if server.try_wait().unwrap().is_some() {
        None
    } else {
        Some(Listening { server, port })
    }
}
