//! Keeps a connection to the probe of each named process.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use inject::Process;

use super::socket;
use crate::sources::probes::connection::ConnectionSettings;
use crate::sources::probes::server::ConnectionHandle;
use crate::sources::probes::turns::Turns;
use crate::system::wait;

/// The time between two tries at a probe that has not started yet, or that another sampler has.
const RETRY_PERIOD: Duration = Duration::from_millis(250);

enum ProbeState {
    Unconnected,
    Connected(ConnectionHandle),
    /// The probe has sent what cannot be read, and is left alone.
    Unreadable,
}

impl ProbeState {
    /// Connects if there is no connection, and notices when one has ended.
    fn update(self, process: &Process, settings: &Arc<ConnectionSettings>) -> Self {
        match self {
            ProbeState::Unconnected if !process.has_ended() => {
                let connection = socket::connect(process)
                    .and_then(|socket| ConnectionHandle::serve(socket, settings));
                connection.map_or(ProbeState::Unconnected, ProbeState::Connected)
            }
            ProbeState::Connected(connection) if connection.is_finished() => {
                let was_readable = connection.join();
                if was_readable {
                    // A turn may have just begun, and should not wait for the next try.
                    ProbeState::Unconnected.update(process, settings)
                } else {
                    ProbeState::Unreadable
                }
            }
            unchanged => unchanged,
        }
    }
}

/// Serves the probes until `stop` becomes readable, and returns the connections that are left.
pub fn run_until(
    stop: &UnixStream,
    processes: &[Process],
    settings: &Arc<ConnectionSettings>,
) -> Vec<ConnectionHandle> {
    let mut states: Vec<ProbeState> = processes.iter().map(|_| ProbeState::Unconnected).collect();
    let mut pause = settings.hub.until_begin();
    while !wait::until_readable([stop.as_fd()], pause) {
        if let Some(time) = settings.turns.as_deref().and_then(Turns::until_next) {
            pause = time;
            continue;
        }
        states = states
            .into_iter()
            .zip(processes)
            .map(|(state, process)| state.update(process, settings))
            .collect();
        pause = RETRY_PERIOD;
    }

    let mut connections = Vec::new();
    for state in states {
        if let ProbeState::Connected(connection) = state {
            connections.push(connection);
        }
    }
    connections
}
