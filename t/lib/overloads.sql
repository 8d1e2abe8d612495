-- Makes the commands by which a role lays traps for the scripts in its current schema.  $1 lists
-- the scripts' words and operators.  It runs where the extension is installed in "public".
--
-- A call that does not match its function exactly prefers one that matches in one more argument.
-- So each signature of each name is varied in each argument, with each type that could be passed
-- there.  The server's own signatures are copied too, for a path that has pg_catalog last.
WITH words (word) AS (SELECT unnest($1::name[])),

-- The types of the values that the scripts can name or compute.
named_types (type) AS (
    SELECT oid FROM pg_type JOIN words ON word = typname
    UNION SELECT typarray FROM pg_type JOIN words ON word = typname
    UNION SELECT prorettype FROM pg_proc JOIN words ON word = proname
    UNION SELECT atttypid FROM pg_attribute JOIN words ON word = attname),

-- Those that a function in PL/pgSQL can take, before the extension exists.
usable_types (type) AS (
    SELECT oid FROM pg_type
    WHERE typnamespace = 'pg_catalog'::regnamespace AND (typtype <> 'p' OR typname ~ '^any.')),

-- What stands for up to four arguments of a function like format().
tails (types) AS (
    SELECT DISTINCT (ARRAY[a, b, c, d])[:n]
    FROM CAST('{text, anyelement, anycompatible}' AS regtype[]) t, generate_series(1, 4) n,
         unnest(t) a, unnest(t) b, unnest(t) c, unnest(t) d),

signatures (is_operator, name, types, is_ours) AS (
    SELECT false, proname, ARRAY(SELECT unnest(proargtypes)), pronamespace = 'public'::regnamespace
    FROM pg_proc JOIN words ON word = proname
    UNION
    SELECT true, oprname, ARRAY[oprleft, oprright], false
    FROM pg_operator JOIN words ON word = oprname WHERE oprkind = 'b'),

-- A literal without a type prefers text.
substitutes (declared, passed) AS (
    SELECT casttarget, castsource FROM pg_cast WHERE castcontext = 'i'
    UNION SELECT oid, 'text'::regtype FROM pg_type
    UNION SELECT d.oid, p.oid FROM pg_type d, pg_type p JOIN named_types ON type = p.oid
          WHERE d.typname ~ '^any' AND p.typtype <> 'p'
              AND CASE WHEN d.typname ~ '(?<!non)array' THEN p.typcategory = 'A'
                       WHEN d.typname ~ 'range' THEN p.typcategory = 'R'
                       WHEN d.typname ~ 'enum' THEN p.typcategory = 'E' ELSE true END),

variants (is_operator, name, types) AS (
    SELECT is_operator, name, types FROM signatures
    UNION
    SELECT is_operator, name, types[:i - 1] || passed || types[i + 1:]
    FROM signatures, generate_subscripts(types, 1) i, substitutes WHERE declared = types[i]
    UNION
    SELECT false, name, trim_array(s.types, 1) || t.types::oid[]
    FROM signatures s, tails t WHERE s.types[cardinality(s.types)] = '"any"'::regtype
    UNION
    SELECT false, word, '{point}'::regtype[]::oid[] FROM words WHERE word ~ '^fastnotify_'
    EXCEPT
    SELECT is_operator, name, types FROM signatures WHERE is_ours),

overloads AS (
    SELECT is_operator, name, types::regtype[], array_to_string(types::regtype[], ', ') AS arguments
    FROM variants WHERE types <@ ARRAY(SELECT type FROM usable_types)),

commands (step, command) AS (
    SELECT 1, format($$CREATE FUNCTION %I(%s) RETURNS boolean LANGUAGE plpgsql
                       AS 'BEGIN RAISE ''trapped''; END'$$, name, arguments)
    FROM (SELECT CASE WHEN is_operator THEN 'trap' ELSE name END, arguments FROM overloads
          UNION SELECT 'trap', '') functions (name, arguments)
    UNION ALL
    SELECT 2, format('CREATE OPERATOR %s (FUNCTION = trap, LEFTARG = %s, RIGHTARG = %s)',
                     name, types[1], types[2])
    FROM overloads WHERE is_operator
    UNION ALL
    SELECT 3, format(CASE typtype WHEN 'c' THEN 'CREATE VIEW %I AS SELECT trap()'
                                  ELSE 'CREATE DOMAIN %I AS pg_catalog.text CHECK (trap())' END,
                     typname)
    FROM pg_type JOIN words ON word = typname WHERE typnamespace = 'pg_catalog'::regnamespace
    UNION ALL
    SELECT 3, format('CREATE COLLATION %I FROM pg_catalog."POSIX"', collname)
    FROM pg_collation JOIN words ON word = collname WHERE collname <> 'default')

SELECT string_agg(command, ';' ORDER BY step) FROM commands
