SELECT n.nspname AS schema, c.relname AS name, coalesce(d.deptype = 'i', false) AS identity,
       format_type(s.seqtypid, NULL) AS type_name, pg_describe_object(c.tableoid, c.oid, 0) AS description,
       format('START WITH %s INCREMENT BY %s MINVALUE %s MAXVALUE %s CACHE %s %sCYCLE', s.seqstart, s.seqincrement,
              s.seqmin, s.seqmax, s.seqcache, CASE WHEN NOT s.seqcycle THEN 'NO ' END) AS options,
       (SELECT json_build_array(attrelid::int8, attname) FROM pg_attribute
        WHERE attrelid = d.refobjid AND attnum = d.refobjsubid) AS owner
FROM pg_sequence s JOIN pg_class c ON c.oid = s.seqrelid JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_depend d ON d.classid = c.tableoid AND d.objid = c.oid AND d.refclassid = c.tableoid AND d.deptype IN ('a', 'i')
WHERE c.relpersistence <> 't' AND n.nspname <> '_sqlflow'
  AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')
ORDER BY c.oid
