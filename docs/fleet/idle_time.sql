-- The fleet's idle time by cause, and the host's part of it by the line that caused it.
-- Unknown time is listed too, although the GPU may have worked in it. The time between turns is left out.
WITH parts AS (
    SELECT 'host' AS cause, file, line, function, idle_ns AS ns FROM lines WHERE function IS NOT NULL OR file IS NOT NULL
    -- What is left of the host's time has no line.
    UNION ALL SELECT 'host', NULL, NULL, NULL, host_ns FROM summary
    UNION ALL SELECT 'host', NULL, NULL, NULL, -idle_ns FROM lines WHERE function IS NOT NULL OR file IS NOT NULL
    UNION ALL SELECT 'launch', NULL, NULL, NULL, launch_ns FROM summary
    UNION ALL SELECT 'profiler', NULL, NULL, NULL, profiler_ns FROM summary
    UNION ALL SELECT 'unknown', NULL, NULL, NULL, unknown_ns - between_turns_ns FROM summary
)
SELECT
    cause,
    file,
    line,
    function,
    sum(ns) AS total_ns,
    round(100 * sum(ns) / (SELECT sum(recorded_ns) FROM summary WHERE device IS NOT NULL), 1) AS percent_of_gpu_time
FROM parts
GROUP BY cause, file, line, function
HAVING sum(ns) > 0
ORDER BY total_ns DESC, cause, file, line
LIMIT 50;
