package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/tiercache/tiercache/tier"
)

const (
	maxBody  = 4096
	maxBatch = 100
	maxCents = 1_000_000_000
)

var (
	errBadRequest = errors.New("bad request")
	validTenant   = regexp.MustCompile(`^[a-z0-9-]{1,64}$`)
)

type api struct {
	db store
	caches
}

func (a api) routes() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /tenants/{tenant}/products/{id}", handler(a.get))
	mux.Handle("GET /tenants/{tenant}/products", handler(a.getMany))
	mux.Handle("GET /tenants/{tenant}/cheapest", handler(a.getCheapest))
	mux.Handle("GET /tenants/{tenant}/storefront", handler(a.getStorefront))
	mux.Handle("PUT /tenants/{tenant}/storefront", handler(a.putStorefront))
	mux.Handle("PUT /tenants/{tenant}/products/{id}", handler(a.put))
	mux.Handle("POST /tenants/{tenant}/discount", handler(a.discount))
	mux.Handle("GET /metrics", promhttp.Handler())
	return http.MaxBytesHandler(mux, maxBody)
}

func (a api) get(w http.ResponseWriter, r *http.Request, tenant string) error {
	k, err := parseKey(tenant, r.PathValue("id"))
	if err != nil {
		return err
	}
	return serve(a.read(r), w, a.products, k)
}

func (a api) getCheapest(w http.ResponseWriter, r *http.Request, tenant string) error {
	return serve(a.read(r), w, a.cheapest, tenant)
}

func (a api) getStorefront(w http.ResponseWriter, r *http.Request, tenant string) error {
	return serve(a.read(r), w, a.storefronts, tenant)
}

func serve[K comparable, V any](ctx context.Context, w http.ResponseWriter, cache *tier.Cache[K, V], k K) error {
	item, err := cache.GetItem(ctx, k)
	if err != nil {
		return err
	}
	w.Header().Set("X-Cache", item.Source.String())
	return writeJSON(w, item.Value)
}

func (a api) getMany(w http.ResponseWriter, r *http.Request, tenant string) (err error) {
	ids := strings.Split(r.URL.Query().Get("ids"), ",")
	if len(ids) > maxBatch {
		return fmt.Errorf("%w: at most %d ids", errBadRequest, maxBatch)
	}
	keys := make([]key, len(ids))
	for i, id := range ids {
		keys[i], err = parseKey(tenant, id)
		if err != nil {
			return err
		}
	}
	found, err := a.products.GetMany(a.read(r), keys)
	if err != nil {
		return err // a partial answer would pass off failed keys as missing
	}
	byID := make(map[int64]product, len(found))
	for k, p := range found {
		byID[k.ID] = p
	}
	return writeJSON(w, byID)
}

func (a api) put(w http.ResponseWriter, r *http.Request, tenant string) error {
	k, err := parseKey(tenant, r.PathValue("id"))
	if err != nil {
		return err
	}
	var p product
	if err := readJSON(r, &p); err != nil {
		return err
	}
	if !validText(p.Name) || p.Cents < 1 || p.Cents > maxCents {
		return fmt.Errorf("%w: a product needs a name, and cents from 1 to %d", errBadRequest, maxCents)
	}
	// The table is watched, but a trigger's invalidation comes too late for the writer's next read.
	return a.commit(w, r, func(ctx context.Context, t tx) error {
		return errors.Join(t.put(ctx, k, p), a.products.Publish(ctx, k), a.cheapest.Publish(ctx, tenant))
	})
}

func (a api) putStorefront(w http.ResponseWriter, r *http.Request, tenant string) error {
	var body struct{ Title string }
	if err := readJSON(r, &body); err != nil {
		return err
	}
	if !validText(body.Title) {
		return fmt.Errorf("%w: a storefront needs a title", errBadRequest)
	}
	return a.commit(w, r, func(ctx context.Context, t tx) error {
		return errors.Join(t.setTitle(ctx, tenant, body.Title), a.storefronts.Publish(ctx, tenant))
	})
}

func (a api) discount(w http.ResponseWriter, r *http.Request, tenant string) error {
	var body struct{ Percent int }
	if err := readJSON(r, &body); err != nil {
		return err
	}
	if body.Percent < 1 || body.Percent > 99 {
		return fmt.Errorf("%w: percent must be from 1 to 99", errBadRequest)
	}
	return a.commit(w, r, func(ctx context.Context, t tx) error {
		return errors.Join(t.discount(ctx, tenant, body.Percent),
			a.client.PublishTags(ctx, tenantTag(tenant)), a.cheapest.Publish(ctx, tenant))
	})
}

func (a api) commit(w http.ResponseWriter, r *http.Request, change func(context.Context, tx) error) error {
	if err := a.write(w, r, a.db, change); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// handler is an endpoint of one tenant, whose error becomes the status.
type handler func(w http.ResponseWriter, r *http.Request, tenant string) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var err error
	if tenant := r.PathValue("tenant"); validTenant.MatchString(tenant) {
		err = h(w, r, tenant)
	} else {
		err = fmt.Errorf("%w: tenant must match %s", errBadRequest, validTenant)
	}
	switch {
	case errors.Is(err, errBadRequest):
		http.Error(w, err.Error(), http.StatusBadRequest)
	case errors.Is(err, tier.ErrNotFound):
		http.Error(w, "no such product", http.StatusNotFound)
	case err != nil:
		log.Println(r.Pattern, "failed:", err)
		http.Error(w, "internal error", http.StatusInternalServerError)
	}
}

func parseKey(tenant, id string) (key, error) {
	n, err := strconv.ParseInt(id, 10, 64)
	if err != nil || n < 1 {
		return key{}, fmt.Errorf("%w: id %q is not a positive integer", errBadRequest, id)
	}
	return key{tenant, n}, nil
}

// validText refuses NUL, which PostgreSQL cannot store.
func validText(text string) bool { return text != "" && !strings.Contains(text, "\x00") }

func noCache(r *http.Request) bool {
	directives := strings.Join(r.Header.Values("Cache-Control"), ",")
	return strings.Contains(strings.ToLower(directives), "no-cache")
}

func readJSON(r *http.Request, into any) error {
	body, err := io.ReadAll(r.Body)
	if err == nil {
		err = json.Unmarshal(body, into)
	}
	if err != nil {
		return fmt.Errorf("%w: the body must be JSON of at most %d bytes: %w", errBadRequest, maxBody, err)
	}
	return nil
}

func writeJSON(w http.ResponseWriter, value any) error {
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(value)
}
