-- What the objects in $1 need, apart from built-in things. An array or a multirange stands for its element type,
-- and a member of an extension for the extension.
SELECT DISTINCT d.classid::regclass::text AS class, d.objid::int8 AS oid, d.objsubid AS part,
       jsonb_build_object('kind', address.type, 'names', address.object_names, 'arguments', address.object_args,
                          'description', pg_describe_object(needed.class, needed.oid, 0)) AS address
FROM pg_depend d
LEFT JOIN pg_type array_type ON d.refclassid = 'pg_type'::regclass AND array_type.oid = d.refobjid
      AND array_type.typtype = 'b' AND array_type.typcategory = 'A' AND array_type.typelem <> 0
LEFT JOIN pg_range r ON d.refclassid = 'pg_type'::regclass AND r.rngmultitypid = coalesce(array_type.typelem, d.refobjid)
CROSS JOIN LATERAL (SELECT coalesce(r.rngtypid, array_type.typelem, d.refobjid) AS oid) element
LEFT JOIN pg_depend member ON member.classid = d.refclassid AND member.objid = element.oid AND member.deptype = 'e'
CROSS JOIN LATERAL (
    SELECT coalesce(member.refclassid, d.refclassid) AS class, coalesce(member.refobjid, element.oid) AS oid) needed
CROSS JOIN LATERAL pg_identify_object_as_address(needed.class, needed.oid, 0) address
WHERE d.objid = ANY ($1::oid[]) AND d.deptype = 'n' AND d.refobjid >= 16384 AND d.refobjsubid = 0
  AND d.refclassid <> 'pg_namespace'::regclass AND address.object_names IS NOT NULL
  -- Inheritance is not carried over.
  AND NOT (d.classid = 'pg_class'::regclass AND d.refclassid = 'pg_class'::regclass AND address.type = 'table')
