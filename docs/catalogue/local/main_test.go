package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tiercache/tiercache/internal/testkit/pgtest"
	"github.com/tiercache/tiercache/internal/testkit/redistest"
)

func TestItStartsAndStopsEverything(t *testing.T) {
	addresses := []string{fmt.Sprint("127.0.0.1:", redistest.FreePort(t)), fmt.Sprint("127.0.0.1:", redistest.FreePort(t))}
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var database string
	insert := func() error {
		return exec.Command(pgtest.Program("psql"), "-X", "-c", `insert into products values ('north', 1, 'tea', 400) on conflict do nothing`, database).Run()
	}
	require.NoError(t, run(ctx, func(db string) {
		defer stop()
		database = db
		require.NoError(t, insert())
		for _, address := range addresses {
			response, err := http.Get("http://" + address + "/tenants/north/products/1")
			require.NoError(t, err)
			body, err := io.ReadAll(response.Body)
			require.NoError(t, err)
			require.NoError(t, response.Body.Close())
			assert.JSONEq(t, `{"name":"tea","cents":400}`, string(body))
		}
	}, addresses...))
	require.NotEmpty(t, database)
	assert.Error(t, insert(), "PostgreSQL has stopped")
}
