//! Saves what the probe of a release sends, as `tests/released/README.md` describes.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::net::UnixListener;

use harness::{Machine, Release, Running};
use wire::probe::{SOCKET_VARIABLE, Start};

fn main() -> std::io::Result<()> {
    let version = std::env::args().nth(1).expect("the release's version");
    let release = Release { version };
    assert!(release.probe().exists(), "run tests/released/install first");

    let machine = Machine::default();
    let address = machine.path("socket");
    let listener = UnixListener::bind(&address)?;
    let program = Running::start(
        release
            .program(&machine, Release::STEPS)
            .env(SOCKET_VARIABLE, &address),
    );

    let mut start = Vec::new();
    wire::frame::append(0, 0, &Start::default(), &mut start).expect("a small frame");
    let mut socket = listener.accept()?.0;
    socket.write_all(&start)?;

    let mut stream = Vec::new();
    socket.read_to_end(&mut stream)?;
    program.succeed();
    File::create_new(release.stream())?.write_all(&stream)
}
