package tierpg_test

import (
	"context"
	"database/sql"
	"log"

	tierpg "github.com/tiercache/tiercache/contrib/postgres"
	"github.com/tiercache/tiercache/tier"
)

// The service's own.
var (
	db       *sql.DB
	client   *tier.Client
	products *tier.Cache[int, string]
)

func ExampleRelay() {
	if _, err := db.ExecContext(ctx, tierpg.Schema); err != nil {
		log.Fatal(err)
	}
	go func() {
		if err := tierpg.Relay(ctx, db, client); err != nil {
			log.Fatal(err)
		}
	}()
}

func ExampleSave() {
	err := client.InTx(ctx, func(ctx context.Context) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		exec := func(ctx context.Context, query string, args ...any) error {
			_, err := tx.ExecContext(ctx, query, args...)
			return err
		}
		if err := exec(ctx, `update products set name = 'tea' where id = 42`); err != nil {
			return err
		}
		if err := products.Publish(ctx, 42); err != nil { // held back until InTx ends
			return err
		}
		if err := tierpg.Save(ctx, exec); err != nil {
			return err
		}
		return tx.Commit()
	})
	if err != nil {
		log.Println("the write may not have committed:", err)
	}
}
