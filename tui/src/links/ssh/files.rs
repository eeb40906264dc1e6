//! Takes the pieces of files that `read.sh` sends out of their envelopes, and remembers how far
//! they have come.

/// No line that announces a piece is longer.
const MAX_LINE_BYTES: usize = 256;

/// How far the reading of a node's files has come. A new connection goes on from there.
#[derive(Default)]
pub struct Files {
    /// The id of the file that is being read.
    pub current: String,
    /// How many bytes of that file have come.
    pub offset: u64,
    /// What is left of the piece that was announced last.
    remaining: u64,
    /// The start of the line that announces the next piece.
    line: Vec<u8>,
}

impl Files {
    /// Forgets the piece that a broken connection was in the middle of.
    pub fn restart(&mut self) {
        self.remaining = 0;
        self.line.clear();
    }

    /// The files' own bytes among those that have arrived.
    pub fn extract(&mut self, mut arrived: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(arrived.len());
        while !arrived.is_empty() {
            let (data, rest) = arrived.split_at(self.remaining.min(arrived.len() as u64) as usize);
            bytes.extend_from_slice(data);
            self.remaining -= data.len() as u64;
            self.offset = self.offset.saturating_add(data.len() as u64);
            let line_end = rest.iter().position(|&byte| byte == b'\n');
            self.line
                .extend_from_slice(&rest[..line_end.unwrap_or(rest.len())]);
            self.line.truncate(MAX_LINE_BYTES);
            let Some(line_end) = line_end else { break };
            let line = std::mem::take(&mut self.line);
            self.begin_piece(&String::from_utf8_lossy(&line));
            arrived = &rest[line_end + 1..];
        }
        bytes
    }

    fn begin_piece(&mut self, line: &str) {
        if let ["gptui-link", "data", id, offset, length] = line.split(' ').collect::<Vec<_>>()[..]
            && let Ok(offset) = offset.parse()
            && let Ok(length) = length.parse()
        {
            self.current = id.to_owned();
            self.offset = offset;
            self.remaining = length;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_come_out_whole_however_they_arrive() {
        let sent =
            b"gptui-link data aa 0 4\n1\n3\ngptui-link data aa 4 0\ngptui-link data bb 10 3\nxy";
        for chunk_bytes in 1..=sent.len() {
            let mut files = Files::default();
            let bytes: Vec<u8> = sent
                .chunks(chunk_bytes)
                .flat_map(|chunk| files.extract(chunk))
                .collect();
            assert_eq!(bytes, b"1\n3\nxy");
            assert_eq!(files.current, "bb");
            assert_eq!(files.offset, 12);
        }
    }
}
