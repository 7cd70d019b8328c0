-- The columns of the tables in $1, with domains resolved to their base types.
SELECT a.attrelid::int8 AS table_oid, a.attnum AS number, a.attname AS name,
       a.attnotnull AND n.convalidated IS NOT FALSE AS not_null, n.conname AS not_null_name,
       format_type(a.atttypid, a.atttypmod) AS type_name,
       base.oid::int8 AS base_oid, base.modifier AS base_modifier, base.typtype = 'e' AS is_enum,
       format_type(base.oid, -1) AS base_name,
       coalesce((SELECT min(o.oprnamespace::regnamespace::text) FROM pg_operator o
                 WHERE o.oprname = '=' AND o.oprleft = base.oid AND o.oprright = base.oid), 'pg_catalog') AS equality_schema,
       CASE WHEN a.attcollation <> t.typcollation THEN a.attcollation::regcollation::text END AS collation,
       CASE a.attgenerated WHEN 's' THEN 'stored' WHEN 'v' THEN 'virtual' END AS generated,
       CASE a.attidentity WHEN 'a' THEN 'always' WHEN 'd' THEN 'by_default' END AS identity,
       d.oid::int8 AS default_oid, pg_get_expr(d.adbin, d.adrelid) AS default_sql
FROM pg_attribute a
JOIN pg_type t ON t.oid = a.atttypid
LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
-- From version 18, NOT NULL has a name and may be NOT VALID.
LEFT JOIN pg_constraint n ON n.conrelid = a.attrelid AND n.contype = 'n' AND n.conkey[1] = a.attnum
CROSS JOIN LATERAL (
    WITH RECURSIVE chain (oid, modifier, typtype, typbasetype, typtypmod) AS (
        SELECT t.oid, a.atttypmod, t.typtype, t.typbasetype, t.typtypmod
        UNION ALL
        SELECT b.oid, chain.typtypmod, b.typtype, b.typbasetype, b.typtypmod
        FROM chain JOIN pg_type b ON b.oid = chain.typbasetype)
    SELECT * FROM chain WHERE typtype <> 'd') base
WHERE a.attrelid = ANY ($1::oid[]) AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attrelid, a.attnum
