-- Names the tables of ./fleet.parquet in Spark:
--   spark-sql -i spark.sql -f top_kernels.sql
SET TIME ZONE 'UTC';
CREATE TEMPORARY VIEW summary USING parquet OPTIONS (path 'fleet.parquet/summary', mergeSchema true);
CREATE TEMPORARY VIEW kernels USING parquet OPTIONS (path 'fleet.parquet/kernels', mergeSchema true);
CREATE TEMPORARY VIEW lines USING parquet OPTIONS (path 'fleet.parquet/lines', mergeSchema true);
CREATE TEMPORARY VIEW findings USING parquet OPTIONS (path 'fleet.parquet/findings', mergeSchema true);
CREATE TEMPORARY VIEW steps USING parquet OPTIONS (path 'fleet.parquet/steps', mergeSchema true);
CREATE TEMPORARY VIEW gaps USING parquet OPTIONS (path 'fleet.parquet/gaps', mergeSchema true);
CREATE TEMPORARY VIEW events USING parquet OPTIONS (path 'fleet.parquet/events', mergeSchema true);
CREATE TEMPORARY VIEW metrics USING parquet OPTIONS (path 'fleet.parquet/metrics', mergeSchema true);
