-- What has become slower between two days: each command's median step, and the mean of each of its kernels.
-- Only the same command on the same model of GPU is compared.
WITH days AS (
    -- Put your two days here, in UTC.
    SELECT DATE '2026-03-01' AS first_day, DATE '2026-03-08' AS second_day
),
recordings AS (
    SELECT recording, command, min(name) AS model, CAST(recorded_at AS DATE) = second_day AS is_later
    FROM summary CROSS JOIN days
    WHERE CAST(recorded_at AS DATE) IN (first_day, second_day)
    GROUP BY recording, command, recorded_at, second_day
),
changes AS (
    SELECT
        'step' AS kind, command, model, 'median' AS name,
        median(duration_ns) FILTER (WHERE NOT is_later) AS before_ns,
        median(duration_ns) FILTER (WHERE is_later) AS after_ns,
        count(*) FILTER (WHERE is_later) AS later_count
    FROM steps JOIN recordings USING (recording)
    WHERE kind = 'main' AND phase = 'steady'
    GROUP BY command, model
    UNION ALL
    SELECT
        'kernel', command, model, min(name),
        sum(total_ns) FILTER (WHERE NOT is_later) / sum(count) FILTER (WHERE NOT is_later),
        sum(total_ns) FILTER (WHERE is_later) / sum(count) FILTER (WHERE is_later),
        sum(count) FILTER (WHERE is_later)
    FROM kernels JOIN recordings USING (recording)
    GROUP BY command, model, raw_name
)
SELECT
    kind,
    name,
    CAST(round(before_ns) AS BIGINT) AS before_ns,
    CAST(round(after_ns) AS BIGINT) AS after_ns,
    round(100 * (after_ns / before_ns - 1), 1) AS change_percent,
    CAST(round((after_ns - before_ns) * later_count) AS BIGINT) AS added_ns,
    model,
    command
FROM changes
WHERE before_ns > 0 AND after_ns > 0
ORDER BY kind DESC, added_ns DESC, name
LIMIT 50;
