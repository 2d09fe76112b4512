package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"net/url"

	_ "modernc.org/sqlite"
)

// key holds the tenant, because a key alone must determine its value and its tags.
type key struct {
	Tenant string
	ID     int64
}

type product struct {
	Name  string `json:"name"`
	Cents int64  `json:"cents"`
}

// store is the source of truth, and knows nothing of the cache. Its writes take no
// context: a cancelled one might commit yet report an error, and never be published.
type store struct{ *sql.DB }

func openStore(ctx context.Context, file string) (store, error) {
	// Instances share the file, so each must wait for the others' locks.
	db, err := sql.Open("sqlite", "file:"+url.PathEscape(file)+"?_pragma=busy_timeout(5000)")
	if err != nil {
		return store{}, err
	}
	if _, err := db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS products (
		tenant TEXT, id INTEGER, name TEXT NOT NULL, cents INTEGER NOT NULL,
		PRIMARY KEY (tenant, id)) STRICT`); err != nil {
		return store{}, errors.Join(err, db.Close())
	}
	return store{db}, nil
}

// load reads any number of keys in one query. The cache takes those left out as not found.
func (s store) load(ctx context.Context, keys []key) (map[key]product, error) {
	list, err := json.Marshal(keys)
	if err != nil {
		return nil, err
	}
	rows, err := s.QueryContext(ctx, `SELECT tenant, id, name, cents FROM products
		WHERE (tenant, id) IN (SELECT value ->> 'Tenant', value ->> 'ID' FROM json_each(?))`, string(list))
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	found := make(map[key]product, len(keys))
	for rows.Next() {
		var k key
		var p product
		if err := rows.Scan(&k.Tenant, &k.ID, &p.Name, &p.Cents); err != nil {
			return nil, err
		}
		found[k] = p
	}
	return found, rows.Err()
}

func (s store) put(k key, p product) error {
	_, err := s.Exec(`REPLACE INTO products VALUES (?, ?, ?, ?)`, k.Tenant, k.ID, p.Name, p.Cents)
	return err
}

// discount rounds down, and leaves no price under a cent.
func (s store) discount(tenant string, percent int) error {
	_, err := s.Exec(`UPDATE products SET cents = max(1, cents * (100 - ?) / 100) WHERE tenant = ?`, percent, tenant)
	return err
}
