// A job worker.  Start several: a new job wakes only one of them.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A worker that dies takes its wakeup with it, so the others look now and then.
const sweepInterval = 5 * time.Minute

const claim = `
	DELETE FROM jobs
	WHERE id = (SELECT id FROM jobs ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
	RETURNING task`

// runNextJob returns pgx.ErrNoRows if there is none.  A job that fails stays in the table.
func runNextJob(ctx context.Context, conn *pgx.Conn) error {
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		var task string
		if err := tx.QueryRow(ctx, claim).Scan(&task); err != nil {
			return err
		}
		_, err := fmt.Println("running", task)
		return err
	})
}

func waitForJob(ctx context.Context, conn *pgx.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, sweepInterval)
	defer cancel()
	if _, err := conn.WaitForNotification(ctx); !pgconn.Timeout(err) {
		return err
	}
	return nil
}

func main() {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, "")
	if err != nil {
		log.Fatal(err)
	}

	// Listen before the first look: each job is then either seen or announced.
	_, err = conn.Exec(ctx, "SELECT fastnotify_listen('jobs', worker_group => 'workers')")
	for err == nil {
		if err = runNextJob(ctx, conn); errors.Is(err, pgx.ErrNoRows) {
			err = waitForJob(ctx, conn)
		}
	}
	log.Fatal(err)
}
