package main

import (
	"context"
	"database/sql"
	"errors"

	_ "github.com/jackc/pgx/v5/stdlib"
)

// key holds the tenant, because a key alone must determine its value and its tags.
type key struct {
	Tenant string `json:"tenant"`
	ID     int64  `json:"id"`
}

type product struct {
	Name  string `json:"name"`
	Cents int64  `json:"cents"`
}

type storefront struct {
	Title  string  `json:"title"`
	Offers []offer `json:"offers"`
}

type offer struct {
	ID    int64  `json:"id"`
	Name  string `json:"name"`
	Cents int64  `json:"cents"`
}

// newStorefront keeps the order of keys, and leaves out a product that has gone since they were listed.
func newStorefront(title string, keys []key, products map[key]product) storefront {
	front := storefront{title, []offer{}}
	for _, k := range keys {
		if p, ok := products[k]; ok {
			front.Offers = append(front.Offers, offer{k.ID, p.Name, p.Cents})
		}
	}
	return front
}

// The lock lets instances start together. The check keeps out what a key would escape,
// so that SQL can spell a key by joining its fields.
const tables = `select pg_advisory_xact_lock(hashtext('catalogue'));
	create table if not exists products (
		tenant text check (tenant ~ '^[a-z0-9-]+$'), id bigint, name text not null, cents bigint not null,
		primary key (tenant, id));
	create table if not exists storefronts (tenant text primary key, title text not null)`

// store is the source of truth, and knows nothing of the cache.
type store struct{ *sql.DB }

func openStore(ctx context.Context, url string) (store, error) {
	db, err := sql.Open("pgx", url)
	if err != nil {
		return store{}, err
	}
	const connections = 16
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	if _, err := db.ExecContext(ctx, tables); err != nil {
		return store{}, errors.Join(err, db.Close())
	}
	return store{db}, nil
}

// products reads any number of keys in one query. The cache takes those left out as not found.
func (s store) products(ctx context.Context, keys []key) (map[key]product, error) {
	tenants, ids := make([]string, len(keys)), make([]int64, len(keys))
	for i, k := range keys {
		tenants[i], ids[i] = k.Tenant, k.ID
	}
	rows, err := s.QueryContext(ctx, `select tenant, id, name, cents from products
		where (tenant, id) in (select * from unnest($1::text[], $2::bigint[]))`, tenants, ids)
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

func (s store) cheapest(ctx context.Context, tenant string) ([]key, error) {
	rows, err := s.QueryContext(ctx, `select id from products where tenant = $1 order by cents, id limit 10`, tenant)
	if err != nil {
		return nil, err
	}
	defer func() { _ = rows.Close() }()
	keys := []key{}
	for rows.Next() {
		k := key{Tenant: tenant}
		if err := rows.Scan(&k.ID); err != nil {
			return nil, err
		}
		keys = append(keys, k)
	}
	return keys, rows.Err()
}

// title is the tenant's own name until one is set.
func (s store) title(ctx context.Context, tenant string) (title string, err error) {
	err = s.QueryRowContext(ctx, `select coalesce((select title from storefronts where tenant = $1), $1)`, tenant).Scan(&title)
	return title, err
}

// transact commits what work does, unless it fails.
func (s store) transact(ctx context.Context, work func(tx) error) error {
	t, err := s.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = t.Rollback() }()
	if err := work(tx{t}); err != nil {
		return err
	}
	return t.Commit()
}

type tx struct{ *sql.Tx }

func (t tx) exec(ctx context.Context, query string, args ...any) error {
	_, err := t.ExecContext(ctx, query, args...)
	return err
}

func (t tx) put(ctx context.Context, k key, p product) error {
	return t.exec(ctx, `insert into products values ($1, $2, $3, $4)
		on conflict (tenant, id) do update set name = $3, cents = $4`, k.Tenant, k.ID, p.Name, p.Cents)
}

func (t tx) setTitle(ctx context.Context, tenant, title string) error {
	return t.exec(ctx, `insert into storefronts values ($1, $2) on conflict (tenant) do update set title = $2`, tenant, title)
}

// discount rounds down, and leaves no price under a cent.
func (t tx) discount(ctx context.Context, tenant string, percent int) error {
	return t.exec(ctx, `update products set cents = greatest(1, cents * (100 - $1) / 100) where tenant = $2`, percent, tenant)
}
