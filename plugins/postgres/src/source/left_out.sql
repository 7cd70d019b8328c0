-- What the tables in $1 and their schemas have that is not replicated.
WITH captured AS (SELECT * FROM pg_class WHERE oid = ANY ($1::oid[])),
schemas AS (SELECT DISTINCT relnamespace AS oid FROM captured),
things (place, kind, class, oid, name) AS (
    SELECT 1, 'functions', tableoid, oid, oid::regprocedure::text FROM pg_proc p
    WHERE pronamespace IN (TABLE schemas)
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = p.tableoid AND objid = p.oid AND deptype = 'i')
    UNION ALL SELECT 2, 'views', tableoid, oid, oid::regclass::text FROM pg_class
    WHERE relkind IN ('v', 'm') AND relnamespace IN (TABLE schemas)
    UNION ALL SELECT 3, 'triggers', tableoid, oid, format('%I on %s', tgname, tgrelid::regclass) FROM pg_trigger
    WHERE NOT tgisinternal AND tgparentid = 0 AND tgrelid = ANY ($1::oid[])
    UNION ALL SELECT 4, 'rules', tableoid, oid, format('%I on %s', rulename, ev_class::regclass) FROM pg_rewrite
    WHERE ev_class = ANY ($1::oid[])
    UNION ALL SELECT 5, 'row-level security of', NULL, NULL, oid::regclass::text FROM captured WHERE relrowsecurity
    UNION ALL SELECT 6, 'grants on', NULL, NULL, oid::regclass::text FROM captured WHERE relacl IS NOT NULL
    UNION ALL SELECT 7, 'inheritance (the tables are copied each by itself) of', NULL, NULL, oid::regclass::text
    FROM captured WHERE NOT relispartition AND oid IN (SELECT inhrelid FROM pg_inherits)
    UNION ALL SELECT 8, 'unvalidated domain constraints', tableoid, oid, format('%I on %s', conname, contypid::regtype)
    FROM pg_constraint WHERE contypid <> 0 AND NOT convalidated AND connamespace IN (TABLE schemas)
    UNION ALL SELECT 9, 'comments on', NULL, NULL, oid::regclass::text FROM captured
    WHERE oid IN (SELECT objoid FROM pg_description WHERE classoid = 'pg_class'::regclass)
    UNION ALL SELECT 10, 'storage parameters of', NULL, NULL, oid::regclass::text FROM captured WHERE reloptions IS NOT NULL
    UNION ALL SELECT 11, 'extended statistics', tableoid, oid, stxname::text FROM pg_statistic_ext WHERE stxrelid = ANY ($1::oid[])
    UNION ALL SELECT 12, 'large objects', NULL, NULL, 'all of them' WHERE EXISTS (SELECT FROM pg_largeobject_metadata))
SELECT kind, array_agg(name ORDER BY name) AS names FROM things
WHERE NOT EXISTS (SELECT FROM pg_depend WHERE classid = things.class AND objid = things.oid AND deptype = 'e')
GROUP BY place, kind ORDER BY place
