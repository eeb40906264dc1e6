#!/usr/bin/env python3
"""Runs the SQL statements on standard input in DuckDB, and prints the last one's rows as JSON."""

import json
import sys

import duckdb


def main() -> None:
    # The tests need only what the package brings along.
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    result = connection.execute(sys.stdin.read())
    fields = [column[0] for column in result.description or []]
    json.dump([dict(zip(fields, row, strict=True)) for row in result.fetchall()], sys.stdout)


if __name__ == "__main__":
    main()
