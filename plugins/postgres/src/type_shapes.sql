-- For each type named in $1 that exists: all about it that decides how its values are spelt.
SELECT wanted.name, concat(t.typtype, ' ', CASE t.typtype
           WHEN 'e' THEN (SELECT json_agg(enumlabel ORDER BY enumsortorder)::text FROM pg_enum WHERE enumtypid = t.oid)
           WHEN 'c' THEN (SELECT json_agg(ARRAY[attname, format_type(atttypid, atttypmod)] ORDER BY attnum)::text
                          FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped)
           WHEN 'd' THEN format_type(t.typbasetype, t.typtypmod)
           WHEN 'r' THEN (SELECT format_type(rngsubtype, NULL) FROM pg_range WHERE rngtypid = t.oid)
       END) AS shape
FROM unnest($1::text[]) wanted (name)
JOIN pg_type t ON t.oid = ANY (ARRAY(SELECT oid FROM pg_type WHERE typname = (parse_ident(wanted.name))[2]))
 AND format_type(t.oid, NULL) = wanted.name
