-- Takes no lock on the tables in $1, so it can be polled beside any statement.
SELECT c.oid::int8, n.nspname AS schema, c.relname AS name, c.relfilenode::int8 AS filenode,
       c.relpersistence = 'p' AS logged, c.relreplident = 'f' AS full_identity, c.relnatts AS column_count,
       (SELECT concat(inhparent, ' ', xmin, ' ', inhdetachpending) FROM pg_inherits
        WHERE inhrelid = c.oid AND c.relispartition) AS attachment,
       ARRAY(SELECT json_build_object(
                 'number', a.attnum, 'name', a.attname, 'type_oid', a.atttypid::int8, 'modifier', a.atttypmod,
                 'generated', CASE WHEN a.attgenerated <> '' THEN hashtextextended(d.adbin::text, 0) END,
                 'row_version', a.xmin::text, 'default_oid', d.oid::int8, 'not_null', a.attnotnull)
             FROM pg_attribute a LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
             WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum) AS columns,
       ARRAY(SELECT json_build_object('columns', key.numbers, 'primary', i.indisprimary, 'identity', key.identity)
             FROM pg_index i, LATERAL (
                 SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] AS numbers,
                        c.relreplident = 'd' AND i.indisprimary OR c.relreplident = 'i' AND i.indisreplident AS identity) key
             WHERE i.indrelid = c.oid AND i.indisunique AND i.indisvalid AND i.indimmediate AND NOT i.indisexclusion
               AND i.indpred IS NULL AND i.indexprs IS NULL
               AND NOT EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum = ANY (key.numbers)
                                 AND (NOT a.attnotnull OR a.attgenerated <> ''))
               AND NOT EXISTS (SELECT FROM pg_constraint k WHERE k.conrelid = c.oid AND k.contype = 'n'
                                 AND NOT k.convalidated AND k.conkey && key.numbers)
             ORDER BY key.identity DESC, i.indisprimary DESC, i.indexrelid) AS keys
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = ANY ($1::oid[])
