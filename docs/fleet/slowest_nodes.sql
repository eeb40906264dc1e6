-- The GPUs whose kernels take longer than the same kernels do on others of the same model.
-- Steps cannot show that, since the ranks of a job wait for each other. Nor can the collective kernels in which they wait.
WITH gpus AS (
    SELECT DISTINCT recording, device, name AS model FROM summary
),
runs AS (
    SELECT host, device, model, raw_name, grid, block, count(*) AS launches, sum(end_ns - start_ns) AS total_ns
    FROM events JOIN gpus USING (recording, device)
    WHERE kind = 'kernel' AND collective = 0
    GROUP BY host, device, model, raw_name, grid, block
),
compared AS (
    SELECT *, median(total_ns / launches) OVER same AS usual_ns, count(*) OVER same AS gpu_count
    FROM runs
    WINDOW same AS (PARTITION BY model, raw_name, grid, block)
)
SELECT
    host,
    device,
    model,
    round(100 * (sum(total_ns) / nullif(sum(launches * usual_ns), 0) - 1), 1) AS slower_percent,
    sum(total_ns) AS compared_ns
FROM compared
WHERE gpu_count > 1
GROUP BY host, device, model
ORDER BY slower_percent DESC NULLS LAST, host, device
LIMIT 20;
