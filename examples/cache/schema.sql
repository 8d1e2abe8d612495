CREATE EXTENSION IF NOT EXISTS fastnotify;

-- Each tenant has a role of its own, and sees only its own products.
CREATE ROLE acme;
CREATE ROLE globex;

CREATE TABLE products (id integer PRIMARY KEY, tenant text NOT NULL, price numeric NOT NULL);
INSERT INTO products VALUES (1, 'acme', 9.50), (2, 'acme', 20.00), (3, 'globex', 7.00);

ALTER TABLE products ENABLE ROW LEVEL SECURITY;
CREATE POLICY own_products ON products USING (tenant = current_user);
GRANT SELECT, UPDATE ON products TO acme, globex;

-- Only the table's owner notifies on these channels, and each tenant hears only its own.
SELECT fastnotify_grant('notify', 'products.', quote_ident(current_user)::regrole, prefix => true);
SELECT fastnotify_grant('listen', 'products.acme', 'acme');
SELECT fastnotify_grant('listen', 'products.globex', 'globex');

SELECT fastnotify_watch('products', 'products.{tenant}');
