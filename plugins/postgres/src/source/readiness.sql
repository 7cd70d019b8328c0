-- What keeps this role from replicating the tables in $1 through a slot named $2, each with its cure.
WITH me AS (SELECT *, quote_ident(rolname) AS quoted FROM pg_roles WHERE rolname = current_user),
captured AS (SELECT * FROM pg_class WHERE oid = ANY ($1::oid[]))
SELECT 'The server is a standby. Connect to its primary.' WHERE pg_is_in_recovery()
UNION ALL
SELECT format(E'wal_level is %s. Run this, then restart the server:\nALTER SYSTEM SET wal_level = logical;',
              current_setting('wal_level'))
WHERE current_setting('wal_level') <> 'logical'
UNION ALL
SELECT format(E'No replication slot is free. Drop an unused one, or run this and restart the server:\n'
              'ALTER SYSTEM SET max_replication_slots = %s;', count(*) + 4)
FROM pg_replication_slots WHERE slot_name <> $2 HAVING count(*) >= current_setting('max_replication_slots')::int
UNION ALL
SELECT format(E'The role may not create a publication. Run:\nGRANT CREATE ON DATABASE %I TO %s;', current_database(), quoted)
FROM me WHERE NOT has_database_privilege(current_database(), 'CREATE')
UNION ALL
SELECT DISTINCT format(E'The role may not use schema %s. Run:\nGRANT USAGE ON SCHEMA %1$s TO %s;',
                       relnamespace::regnamespace, quoted)
FROM captured, me WHERE NOT has_schema_privilege(relnamespace, 'USAGE')
UNION ALL
SELECT E'Only the owner of a table, or a member of its role, may publish it. Run:\n' || string_agg(DISTINCT CASE
           WHEN owner.rolsuper THEN format('ALTER TABLE %s OWNER TO %s;', c.oid::regclass, me.quoted)
           ELSE format('GRANT %I TO %s;', owner.rolname, me.quoted) END, E'\n')
FROM captured c JOIN pg_roles owner ON owner.oid = c.relowner, me
WHERE NOT pg_has_role(c.relowner, 'USAGE') HAVING count(*) > 0
UNION ALL
SELECT format(E'The role may not read %s. Run:\nGRANT SELECT ON %1$s TO %s;', c.oid::regclass, quoted)
FROM captured c, me WHERE pg_has_role(c.relowner, 'USAGE') AND NOT has_table_privilege(c.oid, 'SELECT')
UNION ALL
SELECT format(E'Table %s has row-level security, which would hide rows from the load. Run:\nALTER ROLE %s BYPASSRLS;',
              string_agg(c.oid::regclass::text, ', '), quoted)
FROM captured c, me WHERE c.relforcerowsecurity AND row_security_active(c.oid) GROUP BY quoted
