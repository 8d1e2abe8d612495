CREATE EXTENSION IF NOT EXISTS fastnotify;

CREATE TABLE jobs (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, task text NOT NULL);

-- One notification for each job, which wakes one worker.  pg_notify() is found under any
-- search_path, also the empty one of a restore or a logical subscriber.
CREATE FUNCTION announce_job() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('jobs', NEW.id::text);
    RETURN NULL;
END $$;

CREATE TRIGGER announce AFTER INSERT ON jobs FOR EACH ROW EXECUTE FUNCTION announce_job();
