-- The kernels that cost the fleet most.
-- A short name depends on the other kernels of its recording, so kernels are matched by their raw name.
SELECT
    min(name) AS name,
    sum(total_ns) AS total_ns,
    round(100 * sum(total_ns) / sum(sum(total_ns)) OVER (), 1) AS share_percent,
    sum(count) AS launches,
    count(DISTINCT host) AS hosts,
    max_by(location, total_ns) AS location,
    raw_name
FROM kernels
GROUP BY raw_name
ORDER BY total_ns DESC, raw_name
LIMIT 20;
