-- The definitions of the tables in $1, apart from their columns.
SELECT c.oid::int8,
       CASE WHEN c.reltuples > 0 THEN c.reltuples::int8 ELSE pg_stat_get_live_tuples(c.oid) END AS estimated_rows,
       pg_get_partkeydef(c.oid) AS partition_key, pg_get_expr(c.relpartbound, c.oid) AS partition_bound,
       ARRAY(SELECT json_build_object(
                 'oid', k.oid::int8, 'name', k.conname, 'valid', k.convalidated,
                 -- Before version 18, only a check can be NOT VALID.
                 'definition', CASE WHEN k.contype = 'c' THEN pg_get_constraintdef(k.oid) ELSE (
                     SELECT format('CHECK (num_nulls(%I) = 0) NOT VALID', attname) FROM pg_attribute
                     WHERE attrelid = c.oid AND attnum = k.conkey[1]) END)
             FROM pg_constraint k WHERE k.conrelid = c.oid AND (k.contype = 'c' OR k.contype = 'n' AND NOT k.convalidated)
             ORDER BY k.conname) AS checks,
       ARRAY(SELECT json_build_object(
                 'oid', i.indexrelid::int8, 'name', x.relname, 'unique', i.indisunique AND i.indimmediate,
                 'primary', i.indisprimary,
                 'columns', CASE WHEN i.indexprs IS NULL AND i.indpred IS NULL AND NOT i.indisexclusion
                                  AND x.relam IN (SELECT oid FROM pg_am WHERE amname = 'btree')
                                 THEN (i.indkey::int2[])[0:i.indnkeyatts - 1] END,
                 -- Without ONLY, a partitioned table's index takes in those of its partitions.
                 'definition', replace(pg_get_indexdef(i.indexrelid),
                                       format(' %I ON ONLY ', x.relname), format(' %I ON ', x.relname)),
                 'constraint', pg_get_constraintdef(k.oid),
                 'adoption', CASE WHEN c.relkind = 'r' AND k.contype IN ('p', 'u') AND NOT i.indisexclusion THEN concat(
                     CASE k.contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END, format(' USING INDEX %I', x.relname),
                     CASE WHEN k.condeferrable THEN ' DEFERRABLE' END,
                     CASE WHEN k.condeferred THEN ' INITIALLY DEFERRED' END) END)
             FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
             LEFT JOIN pg_constraint k ON k.conrelid = c.oid AND k.conindid = i.indexrelid AND k.contype IN ('p', 'u', 'x')
             WHERE i.indrelid = c.oid AND i.indisvalid ORDER BY i.indisprimary DESC, x.relname) AS indexes,
       ARRAY(SELECT json_build_object(
                 'name', k.conname, 'definition', pg_get_constraintdef(k.oid), 'columns', k.conkey,
                 'references', k.confrelid::int8,
                 'referenced_columns', ARRAY(SELECT a.attname FROM unnest(k.confkey) WITH ORDINALITY key (number, place)
                                             JOIN pg_attribute a ON a.attrelid = k.confrelid AND a.attnum = key.number
                                             ORDER BY key.place))
             FROM pg_constraint k WHERE k.conrelid = c.oid AND k.contype = 'f' AND k.conparentid = 0
             ORDER BY k.conname) AS foreign_keys
FROM pg_class c WHERE c.oid = ANY ($1::oid[])
