CREATE EXTENSION IF NOT EXISTS fastnotify;

CREATE TABLE jobs (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, task text NOT NULL);

-- One notification for each job, which wakes one worker.
CREATE FUNCTION announce_job() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM fastnotify_notify('jobs', NEW.id::text);
    RETURN NULL;
END $$;

CREATE TRIGGER announce AFTER INSERT ON jobs FOR EACH ROW EXECUTE FUNCTION announce_job();
