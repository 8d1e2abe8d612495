CREATE EXTENSION IF NOT EXISTS fastnotify;

CREATE TABLE products (id integer PRIMARY KEY, price numeric NOT NULL);
INSERT INTO products VALUES (1, 9.50), (2, 20.00);

-- The payload is the id that has changed; an empty one means all of them.
CREATE FUNCTION announce_product() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        PERFORM fastnotify_notify('products');
    ELSE
        PERFORM fastnotify_notify('products', id::text)
        FROM unnest(ARRAY[OLD.id, NEW.id]) AS id WHERE id IS NOT NULL;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER announce_row AFTER INSERT OR UPDATE OR DELETE ON products
FOR EACH ROW EXECUTE FUNCTION announce_product();

CREATE TRIGGER announce_truncate AFTER TRUNCATE ON products
EXECUTE FUNCTION announce_product();
