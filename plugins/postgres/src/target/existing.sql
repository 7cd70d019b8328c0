-- The target's relations that are named by the schemas in $1 and the names in $2, by their place in those lists.
SELECT wanted.place - 1 AS place, c.oid::int8, c.relkind AS kind, c.relpersistence = 'p' AS logged,
       c.relispartition AS attached,
       CASE WHEN NOT has_schema_privilege(n.oid, 'USAGE')
            THEN format('GRANT USAGE ON SCHEMA %I TO %I;', n.nspname, current_user) END AS usage_grant,
       CASE WHEN pg_has_role(c.relowner, 'USAGE') THEN NULL
            WHEN owner.rolsuper THEN format('ALTER TABLE %s OWNER TO %I;', c.oid::regclass, current_user)
            ELSE format('GRANT %I TO %I;', owner.rolname, current_user) END AS ownership_grant,
       CASE WHEN c.relforcerowsecurity AND row_security_active(c.oid)
            THEN format('ALTER ROLE %I BYPASSRLS;', current_user) END AS row_security_grant
FROM unnest($1::text[], $2::text[]) WITH ORDINALITY wanted (schema, name, place)
JOIN pg_namespace n ON n.nspname = wanted.schema::name
JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = wanted.name::name
JOIN pg_roles owner ON owner.oid = c.relowner
