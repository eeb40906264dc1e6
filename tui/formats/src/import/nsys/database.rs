//! Reads the tables of an export, whichever of them and of their columns this version of nsys
//! wrote.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::Path;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use crate::Error;

/// An export that is open for reading. Only our own constants are put into its queries unquoted.
pub struct Database {
    connection: Connection,
    /// The columns of each table. Views are left out, since one can run for ever.
    tables: BTreeMap<String, Vec<String>>,
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Error::Malformed(format!(
            "SQLite cannot read it ({error}). If it was cut short or is still being written, \
             export it again with `nsys export --type sqlite --force-overwrite true REPORT`"
        ))
    }
}

impl Database {
    pub fn open(path: &Path) -> Result<Self, Error> {
        // An absolute path cannot be taken for a `file:` address.
        let path = std::path::absolute(path).map_err(Error::Read)?;
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let tables = columns_by_table(&connection)?;
        let database = Database { connection, tables };
        if database.has_table("StringIds") {
            // Nothing makes the file's ids unique, and a join would repeat an event for each of its
            // strings.
            database.connection.execute_batch(
                "CREATE TEMP TABLE strings (id INTEGER PRIMARY KEY, value); \
                 INSERT OR IGNORE INTO temp.strings \
                 SELECT id, value FROM main.StringIds WHERE typeof(id) = 'integer'",
            )?;
        }
        Ok(database)
    }

    pub fn tables(&self) -> impl Iterator<Item = &str> {
        self.tables.keys().map(String::as_str)
    }

    pub fn has_table(&self, table: &str) -> bool {
        self.tables.contains_key(table)
    }

    pub fn has_column(&self, table: &str, column: &str) -> bool {
        self.tables
            .get(table)
            .is_some_and(|columns| columns.iter().any(|known| known == column))
    }

    /// The number of rows in `table`, which is 0 if it does not exist.
    pub fn count_rows(&self, table: &str) -> Result<u64, Error> {
        if !self.has_table(table) {
            return Ok(0);
        }
        let sql = format!(
            "SELECT count(*) FROM main.\"{}\"",
            table.replace('"', "\"\"")
        );
        Ok(self
            .connection
            .query_row(&sql, [], |row| row.get::<_, i64>(0))? as u64)
    }

    /// Visits every row of `table`, if it exists, with the values of the columns `numbers` and
    /// `texts`.
    ///
    /// A value that is absent or null is 0 or empty. A number in a text column is looked up in
    /// `StringIds`.
    pub fn for_each_row<const N: usize, const T: usize>(
        &self,
        table: &'static str,
        numbers: [&'static str; N],
        texts: [&'static str; T],
        mut visit: impl FnMut([i64; N], [Cow<str>; T]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if !self.has_table(table) {
            return Ok(());
        }
        let mut statement = self
            .connection
            .prepare(&self.query(table, &numbers, &texts))?;
        let mut rows = statement.query([])?;
        while let Some(row) = rows.next()? {
            let numbers =
                std::array::from_fn(|index| row.get_ref_unwrap(index).as_i64().unwrap_or(0));
            let texts = std::array::from_fn(|index| text_of(row.get_ref_unwrap(N + index)));
            visit(numbers, texts)?;
        }
        Ok(())
    }

    /// The SQL that selects these columns, with null in place of those that the table lacks.
    fn query(&self, table: &str, numbers: &[&str], texts: &[&str]) -> String {
        let mut selected: Vec<String> = numbers
            .iter()
            .map(|name| self.column_or_null(table, name))
            .collect();
        let mut joins = String::new();
        for (index, name) in texts.iter().enumerate() {
            let column = self.column_or_null(table, name);
            if self.has_table("StringIds") && self.has_column(table, name) {
                selected.push(format!(
                    "iif(typeof({column}) = 'integer', s{index}.value, {column})"
                ));
                joins += &format!(" LEFT JOIN temp.strings s{index} ON s{index}.id = {column}");
            } else {
                selected.push(column);
            }
        }
        format!("SELECT {} FROM {table} t{joins}", selected.join(", "))
    }

    fn column_or_null(&self, table: &str, column: &str) -> String {
        if self.has_column(table, column) {
            format!("t.\"{column}\"")
        } else {
            "NULL".to_owned()
        }
    }
}

fn columns_by_table(connection: &Connection) -> rusqlite::Result<BTreeMap<String, Vec<String>>> {
    let mut statement = connection.prepare(
        "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c \
         WHERE t.type = 'table' AND t.rootpage > 0",
    )?;
    let mut rows = statement.query([])?;
    let mut tables: BTreeMap<String, Vec<String>> = BTreeMap::new();
    while let Some(row) = rows.next()? {
        let table = row.get(0)?;
        let column = row.get(1)?;
        tables.entry(table).or_default().push(column);
    }
    Ok(tables)
}

fn text_of(value: ValueRef<'_>) -> Cow<'_, str> {
    match value {
        ValueRef::Text(bytes) => String::from_utf8_lossy(bytes),
        ValueRef::Null | ValueRef::Integer(_) | ValueRef::Real(_) | ValueRef::Blob(_) => {
            Cow::Borrowed("")
        }
    }
}
