-- Names the tables of ./fleet.parquet in DuckDB:
--   cat duckdb.sql top_kernels.sql | duckdb
SET TimeZone = 'UTC';
CREATE VIEW summary AS FROM read_parquet('fleet.parquet/summary/*.parquet', union_by_name = true);
CREATE VIEW kernels AS FROM read_parquet('fleet.parquet/kernels/*.parquet', union_by_name = true);
CREATE VIEW lines AS FROM read_parquet('fleet.parquet/lines/*.parquet', union_by_name = true);
CREATE VIEW findings AS FROM read_parquet('fleet.parquet/findings/*.parquet', union_by_name = true);
CREATE VIEW steps AS FROM read_parquet('fleet.parquet/steps/*.parquet', union_by_name = true);
CREATE VIEW gaps AS FROM read_parquet('fleet.parquet/gaps/*.parquet', union_by_name = true);
CREATE VIEW events AS FROM read_parquet('fleet.parquet/events/*.parquet', union_by_name = true);
CREATE VIEW metrics AS FROM read_parquet('fleet.parquet/metrics/*.parquet', union_by_name = true);
