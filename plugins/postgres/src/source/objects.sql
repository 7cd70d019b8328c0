-- The extensions, and the types that are part of none, with the statements that create them.
WITH objects (class, oid, namespace, name, relation_oid, create_sql, constraints) AS (
    SELECT tableoid, oid, extnamespace, extname, 0::oid,
           format('CREATE EXTENSION %I WITH SCHEMA %s', extname, extnamespace::regnamespace), '{}'::json[]
    FROM pg_extension WHERE oid >= 16384
    UNION ALL
    SELECT t.tableoid, t.oid, t.typnamespace, t.typname, t.typrelid, CASE t.typtype
        WHEN 'e' THEN format('CREATE TYPE %s AS ENUM (%s)', t.oid::regtype,
            (SELECT string_agg(quote_literal(enumlabel), ', ' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid))
        WHEN 'c' THEN format('CREATE TYPE %s AS (%s)', t.oid::regtype,
            (SELECT string_agg(concat(quote_ident(attname), ' ', format_type(atttypid, atttypmod),
                                      ' COLLATE ' || nullif(nullif(attcollation, 0), 100)::regcollation), ', ' ORDER BY attnum)
             FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped))
        WHEN 'd' THEN concat('CREATE DOMAIN ', t.oid::regtype, ' AS ', format_type(t.typbasetype, t.typtypmod),
            ' COLLATE ' || nullif(nullif(t.typcollation, 0), 100)::regcollation,
            ' DEFAULT ' || pg_get_expr(t.typdefaultbin, 0), CASE WHEN t.typnotnull THEN ' NOT NULL' END)
        WHEN 'r' THEN (SELECT concat('CREATE TYPE ', t.oid::regtype, ' AS RANGE (subtype = ', rngsubtype::regtype,
                ', multirange_type_name = ', rngmultitypid::regtype,
                ', collation = ' || nullif(nullif(rngcollation, 0), 100)::regcollation,
                ', subtype_diff = ' || nullif(rngsubdiff::oid, 0)::regproc,
                (SELECT format(', subtype_opclass = %s.%I', opcnamespace::regnamespace, opcname)
                 FROM pg_opclass WHERE oid = rngsubopc AND NOT opcdefault), ')')
            FROM pg_range WHERE rngtypid = t.oid) END,
        ARRAY(SELECT json_build_array(k.oid::int8, format(
                  'ALTER DOMAIN %s ADD CONSTRAINT %I %s', t.oid::regtype, k.conname, pg_get_constraintdef(k.oid)))
              FROM pg_constraint k WHERE k.contypid = t.oid AND k.contype = 'c' AND k.convalidated ORDER BY k.conname)
    FROM pg_type t LEFT JOIN pg_class c ON c.oid = t.typrelid
    WHERE t.oid >= 16384 AND (t.typtype IN ('e', 'd', 'r') OR c.relkind = 'c')
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = t.tableoid AND objid = t.oid AND deptype = 'e'))
SELECT o.class::regclass::text, o.oid::int8, n.nspname AS schema, o.name, o.relation_oid::int8, o.create_sql, o.constraints,
       json_build_object('kind', address.type, 'names', address.object_names, 'arguments', address.object_args,
                         'description', pg_describe_object(o.class, o.oid, 0)) AS address
FROM objects o JOIN pg_namespace n ON n.oid = o.namespace, pg_identify_object_as_address(o.class, o.oid, 0) address
WHERE n.nspname !~ '^pg_temp_'
ORDER BY o.oid
