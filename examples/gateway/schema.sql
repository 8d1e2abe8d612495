CREATE EXTENSION IF NOT EXISTS fastnotify;
CREATE ROLE gateway LOGIN;

CREATE TABLE products (id integer PRIMARY KEY, tenant text NOT NULL, name text, price numeric);
CREATE INDEX ON products (tenant);
INSERT INTO products VALUES (1, 'acme', 'anvil', 9.50), (2, 'acme', 'rope', 20), (3, 'globex', 'lamp', 7);

-- The gateway sees only the rows of the tenant that its transaction has named.
ALTER TABLE products ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_products ON products USING (tenant = current_setting('app.tenant', true));
GRANT SELECT ON products TO gateway;

-- Each tenant has a channel.  Only the table's owner notifies there, and only the gateway listens.
SELECT fastnotify_grant('notify', 'products.', quote_ident(current_user)::regrole, prefix => true);
SELECT fastnotify_grant('listen', 'products.', 'gateway', prefix => true);
SELECT fastnotify_watch('products', 'products.{tenant}', ARRAY['name', 'price']);

-- All instances share one subscription.  They call this function again after a gap.
CREATE FUNCTION subscribe_gateway() RETURNS void LANGUAGE sql AS $$
    SELECT fastnotify_subscribe('gateway', prefixes => '{products.}', durable => true);
    SELECT fastnotify_configure('gateway', retain => '1 hour', history_only => true);
$$;
GRANT EXECUTE ON FUNCTION fastnotify_subscribe_durable, fastnotify_listen_prefix TO gateway;

SET ROLE gateway;
SELECT subscribe_gateway();
RESET ROLE;
