//! The text form of a recording.

use std::fs::File;
use std::io::BufReader;

/// The kind of CUPTI's record that a row was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    Kernel,
    Memcpy,
    Memset,
    Driver,
    Nvtx,
    Overhead,
}

/// One CUPTI record. Times are ns, with the earliest of the recording at 1 ms.
#[derive(Clone, Debug)]
pub struct Row {
    pub kind: RowKind,
    pub start: u64,
    pub end: u64,
    /// The stream of GPU work, or else the thread.
    pub lane: u32,
    pub correlation: u32,
    pub name: String,
    pub detail: String,
}

impl Row {
    /// The numbers of `key=1,2,3` in the detail column, padded with zeros.
    pub fn numbers<const N: usize>(&self, key: &str) -> [u64; N] {
        let field = self
            .detail
            .split(' ')
            .find_map(|field| field.strip_prefix(key)?.strip_prefix('='));
        let mut numbers = field
            .unwrap_or("0")
            .split(',')
            .map(|number| number.parse().expect("a number"));
        std::array::from_fn(|_| numbers.next().unwrap_or(0))
    }

    pub fn number(&self, key: &str) -> u64 {
        self.numbers::<1>(key)[0]
    }

    /// The N of a name such as `copy_kind_N`.
    pub fn name_number(&self) -> u32 {
        self.name
            .rsplit('_')
            .next()
            .and_then(|number| number.parse().ok())
            .expect("a name that ends in a number")
    }
}

/// The rows of the recording called `name`.
pub fn rows(name: &str) -> Vec<Row> {
    parse_rows(&text(name))
}

/// The fields of each line of any file in `data`, the titles first.
pub fn table(name: &str) -> Vec<Vec<String>> {
    text(name)
        .lines()
        .map(|line| line.split('\t').map(str::to_owned).collect())
        .collect()
}

/// Where a recording's earliest row is moved to.
pub(crate) const FIRST_NS: u64 = 1_000_000;

fn text(name: &str) -> String {
    let path = format!("{}/data/{name}.tsv.xz", env!("CARGO_MANIFEST_DIR"));
    let mut packed =
        BufReader::new(File::open(&path).unwrap_or_else(|error| panic!("{path}: {error}")));
    let mut text = Vec::new();
    lzma_rs::xz_decompress(&mut packed, &mut text).expect("an xz file");
    String::from_utf8(text).expect("UTF-8")
}

/// Parses the text of a recording, header line included.
pub fn parse_rows(text: &str) -> Vec<Row> {
    let mut rows: Vec<Row> = text.lines().skip(1).map(parse_row).collect();
    let earliest = rows.iter().map(|row| row.start).min().unwrap_or(0);
    for row in &mut rows {
        row.start = row.start - earliest + FIRST_NS;
        row.end = row.end - earliest + FIRST_NS;
    }
    rows
}

fn parse_row(line: &str) -> Row {
    let mut fields: Vec<&str> = line.split('\t').collect();
    // A line may leave out its last fields.
    fields.resize(7, "");
    let kind = match fields[0] {
        "kernel" => RowKind::Kernel,
        "memcpy" => RowKind::Memcpy,
        "memset" => RowKind::Memset,
        "driver" => RowKind::Driver,
        "nvtx" => RowKind::Nvtx,
        "overhead" => RowKind::Overhead,
        other => panic!("unknown kind {other:?}"),
    };
    Row {
        kind,
        start: fields[1].parse().expect("a start"),
        end: fields[2].parse().expect("an end"),
        lane: fields[3].parse::<u64>().expect("a lane") as u32,
        correlation: fields[4].parse::<u64>().expect("a correlation") as u32,
        name: fields[5].to_owned(),
        detail: fields[6].to_owned(),
    }
}
