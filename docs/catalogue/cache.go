package main

import (
	"context"
	"errors"
	"net/http"
	"time"

	tierpg "github.com/tiercache/tiercache/contrib/postgres"
	"github.com/tiercache/tiercache/tier"
)

type caches struct {
	client      *tier.Client
	products    *tier.Cache[key, product]
	cheapest    *tier.Cache[string, []key]      // a list, by tenant
	storefronts *tier.Cache[string, storefront] // a view: it is invalidated with what its loader reads
}

func newCaches(ctx context.Context, client *tier.Client, db store) (caches, error) {
	_, err := db.ExecContext(ctx, tierpg.Schema+`
		select tiercache_watch('products', 'catalogue', 'product', $$tenant || ':' || id$$);
		select tiercache_watch('products', 'catalogue', 'cheapest', 'tenant')`)
	products, err1 := tier.New(client, tier.Config[key, product]{Name: "product", TTL: time.Hour, LoadMany: db.products,
		Tags: func(k key) []string { return []string{tenantTag(k.Tenant)} }})
	cheapest, err2 := tier.New(client, tier.Config[string, []key]{Name: "cheapest", TTL: time.Hour, Load: db.cheapest})
	storefronts, err3 := tier.New(client, tier.Config[string, storefront]{Name: "storefront", TTL: time.Hour,
		Load: func(ctx context.Context, tenant string) (storefront, error) {
			title, err1 := db.title(ctx, tenant)
			keys, err2 := cheapest.Get(ctx, tenant)
			found, err3 := products.GetMany(ctx, keys)
			return newStorefront(title, keys, found), errors.Join(err1, err2, err3)
		}})
	return caches{client, products, cheapest, storefronts}, errors.Join(err, err1, err2, err3)
}

func tenantTag(tenant string) string { return "tenant:" + tenant }

// write commits a change together with what it publishes, and leaves a cookie for read.
func (c caches) write(w http.ResponseWriter, r *http.Request, db store, change func(context.Context, tx) error) error {
	err := c.client.InTx(r.Context(), func(ctx context.Context) error {
		return db.transact(ctx, func(t tx) error { return errors.Join(change(ctx, t), tierpg.Save(ctx, t.exec)) })
	})
	http.SetCookie(w, &http.Cookie{Name: "position", Value: c.client.Position(), Path: "/", MaxAge: 60, HttpOnly: true})
	return err
}

// read returns a context whose reads see the caller's own writes, on whichever instance it made them.
func (c caches) read(r *http.Request) context.Context {
	var behind error
	if position, err := r.Cookie("position"); err == nil {
		behind = c.client.CatchUp(r.Context(), position.Value)
	}
	if behind != nil || noCache(r) {
		return tier.Bypass(r.Context())
	}
	return r.Context()
}
